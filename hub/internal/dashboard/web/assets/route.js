// Everything that chooses what a page shows is in the address, so that any view can be shared.
import { queryString } from "./api.js";

/** @typedef {{section: string, name: string, query: Record<string, string | undefined>}} Route */

/** @returns {Route} */
export function currentRoute() {
  const [, path = "", search = ""] = /^#\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [section, name = ""] = path.split("/");
  return { section, name, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** @param {string} section @param {string} name @param {import("./api.js").Query} query */
export function href(section, name = "", query = {}) {
  return `#/${section}${name && "/" + encodeURIComponent(name)}${queryString(query)}`;
}

/** The current view with some parameters changed, from its first page. @param {import("./api.js").Query} changes */
export function hrefWith(changes) {
  const { section, name, query } = currentRoute();
  return href(section, name, { ...query, page: "", ...changes });
}
