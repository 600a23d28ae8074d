// The blocks that pages are made of.
import { h } from "../dom.js";
import { icon } from "./icons.js";

/** @typedef {import("../dom.js").Child} Child */

/** @param {Child} title @param {Child} subtitle @param {Child} [above] */
export const pageHeader = (title, subtitle, above) =>
  h("header.page-header", {}, above && h("div.crumb", {}, above), h("h1", {}, title), h("div.subtitle", {}, subtitle));

/** @param {string} title @param {Child} aside shown opposite the title @param {Child[]} body */
export const card = (title, aside, ...body) =>
  h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.aside", {}, aside)), body);

/** Shows `quoted` parts, which are commands, as code. @param {string} text @returns {Child} */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", {}, part) : part));

/** @param {import("../states.js").Tone} tone @param {string} title @param {string} text @param {Child} [action] */
export const notice = (tone, title, text, action) =>
  h(`div.notice.${tone}`, {}, icon("warning"), h("div", {}, h("strong", {}, title), text && h("p", {}, prose(text))), action);

/** @param {import("./icons.js").IconName} name @param {string} title @param {string} text @param {Child} [action] */
export const empty = (name, title, text, action) =>
  h("div.empty", {}, icon(name), h("strong", {}, title), h("p", {}, prose(text)), action);

export const nothingMatches = () => empty("search", "Nothing matches", "Try other words, or remove a filter.");

/** @param {string} label @param {Child} value @param {Child} detail */
export const stat = (label, value, detail) =>
  h("div.card.stat", {}, h("span.label", {}, label), h("strong", {}, value), h("span.detail", {}, detail));

/** @param {[string, Child][]} entries */
export const facts = (entries) =>
  h("dl.facts", {}, entries.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value || "–"))));

/** Two lines in one cell. @param {Child} first @param {Child} second */
export const lines = (first, second) => h("div", {}, h("div", {}, first), second && h("div.second", {}, second));

/** A column's name may end in a class, as in "Pods.number". @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const parsed = columns.map((column) => column.split("."));
  /** @param {Child} content @param {number} i */
  const cell = (content, i) => h(`td.${parsed[i][1] ?? ""}`, { "data-label": parsed[i][0] }, h("div", {}, content || h("span.muted", {}, "–")));
  return h("div.table", {}, h("table", {},
    h("thead", {}, h("tr", {}, parsed.map(([name, kind = ""]) => h(`th.${kind}`, { scope: "col" }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map(cell))))));
}
