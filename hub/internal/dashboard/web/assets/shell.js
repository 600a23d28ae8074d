// What surrounds every page, and what stands in for one that is loading or failed.
import { request } from "./api.js";
import { h } from "./dom.js";
import { count, number, sentence } from "./format.js";
import { sections } from "./pages.js";
import { icon } from "./parts/icons.js";
import { empty, notice } from "./parts/layout.js";
import { href } from "./route.js";
import { toggleTheme } from "./theme.js";

/**
 * @typedef {object} ShellState
 * @property {"connecting" | "live" | "lost"} connection
 * @property {string} error why the page on screen could not be read again
 * @property {API.GetOverviewResponse} [overview]
 * @property {string} [user]
 */

/** @type {Record<ShellState["connection"], import("./states.js").Look>} */
const connections = {
  connecting: { label: "Connecting", tone: "idle" },
  live: { label: "Live", tone: "good" },
  lost: { label: "Disconnected", tone: "bad" },
};

export const brand = () => h("a.brand", { href: href("") }, h("img", { src: "/assets/logo.svg", alt: "" }), "Hookfleet");

export function frame() {
  const main = h("main", { id: "main", tabindex: -1 }, h("div", { id: "banners" }), h("div", { id: "page" }));
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to content");
  return h("div.frame", {}, skip, h("aside", { id: "sidebar" }), main);
}

/** @param {ShellState} state @param {import("./route.js").Route} route */
export function sidebar({ connection, overview, user }, route) {
  const { label, tone } = connections[connection];
  /** @type {Record<string, number | undefined>} */
  const counts = { clusters: overview?.clusters, policies: overview?.policies };
  const links = sections.map(({ path, title, key, icon: name }) =>
    h("a", { href: href(path), "aria-current": path === route.section && "page", title: `Shortcut: g, then ${key}` },
      icon(name), title,
      path === "" && !!overview?.attentionTotal &&
        h(`span.count.alert.${overview.attention[0]?.urgent ? "bad" : "warn"}`, {}, number(overview.attentionTotal)),
      !!counts[path] && h("span.count", {}, number(counts[path]))));
  return h("aside", { id: "sidebar" },
    brand(),
    h("nav", { "aria-label": "Sections" }, links),
    h("footer", {},
      h(`span.connection.${tone}`, { role: "status" }, h("i.dot"), label),
      h("button.quiet", { onclick: toggleTheme, title: "Light or dark", "aria-label": "Light or dark" }, icon("theme")),
      user && h("button.quiet", { onclick: endSession, title: `Sign out (${user})`, "aria-label": "Sign out" }, icon("exit"))));
}

async function endSession() {
  await request("/auth/sign-out", { method: "POST" }).catch((error) => alert(`The hub could not end the session: ${error.message}`));
  location.reload();
}

/** @param {ShellState} state */
export function banners({ connection, error, overview }) {
  const lost = connection === "lost";
  const suspended = overview?.states.find(({ state }) => state === "STATE_BREAK_GLASS")?.clusters;
  return h(`div.banners.${lost || error ? "outdated" : ""}`, { id: "banners", role: "alert" },
    lost && notice("bad", "The hub is not answering", "This page may be out of date. Clusters keep enforcing without the hub. Reconnecting…"),
    !lost && error && notice("bad", "This page could not be refreshed", sentence(error)),
    overview?.stale && notice("warn", "This hub's view may be out of date", sentence(overview.stale)),
    overview?.suspended && notice("held", "The hub was restored and pushes nothing", "Review the differences with `hubctl resume --dry-run`, then resume."),
    !!suspended && notice("bad", `Break-glass suspends enforcement on ${count(suspended, "cluster")}`, "",
      h("a", { href: href("clusters", "", { state: "STATE_BREAK_GLASS" }) }, "Show which")));
}

export const skeleton = () => h("div.skeleton", { role: "status", "aria-label": "Loading" }, h("div"), h("div"), h("div"));

/** @param {Error & {status?: number}} error @param {() => unknown} retry */
export function failure(error, retry) {
  return h("section.card", { role: "alert" },
    empty("warning", error.status === 404 ? "Not found" : "This page could not be loaded", sentence(error.message),
      h("button", { onclick: retry }, "Try again")));
}
