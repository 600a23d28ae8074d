// Filters and paging. Each changes only the address.
import { h } from "../dom.js";
import { currentRoute, hrefWith } from "../route.js";
import { icon } from "./icons.js";

/** @typedef {import("../dom.js").Child} Child */

const typingPause = 150;
let typing = 0;

/** @param {Child[]} controls */
export const toolbar = (...controls) => h("div.toolbar", { role: "search" }, controls);

/** @param {string} placeholder */
export function searchBox(placeholder) {
  const { section, query } = currentRoute();
  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (currentRoute().section === section) location.replace(hrefWith({ search: target.value.trim() }));
    }, typingPause);
  }
  return h("label.search", {}, icon("search"),
    h("input", { type: "search", placeholder, "aria-label": placeholder, value: query.search ?? "", spellcheck: "false", oninput }),
    h("kbd", { "aria-hidden": "true" }, "/"));
}

/** One of several values of a parameter. @param {string} parameter @param {[string, Child][]} options @param {string} byDefault */
export function choice(parameter, options, byDefault = "") {
  const chosen = currentRoute().query[parameter] || byDefault;
  return h("div.choice", { role: "group", "aria-label": parameter }, options.map(([value, label]) =>
    h("a", { href: hrefWith({ [parameter]: value }), "aria-current": value === chosen && "true" }, label)));
}

/** The filters that came with a link, each removable. @param {string[]} parameters */
export function activeFilters(...parameters) {
  const { query } = currentRoute();
  return parameters.filter((name) => query[name]).map((name) =>
    h("a.filter", { href: hrefWith({ [name]: "" }), title: "Remove this filter" }, h("span.muted", {}, name), query[name], icon("close")));
}

export const isFiltered = () => Object.keys(currentRoute().query).length > 0;

/** @param {Child} summary @param {string} nextPageToken */
export function pager(summary, nextPageToken) {
  const onclick = () => scrollTo(0, 0);
  return h("footer.pager", {}, h("span", {}, summary),
    currentRoute().query.page && h("a.button", { href: hrefWith({}), onclick }, "First page"),
    nextPageToken && h("a.button", { href: hrefWith({ page: nextPageToken }), onclick }, "Next page"));
}
