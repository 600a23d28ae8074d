// Small pieces that show one value.
import { h, svg } from "../dom.js";
import { fromNow, number, sum } from "../format.js";
import { href } from "../route.js";
import { clusterLook, worstFirst } from "../states.js";

/** @param {import("../states.js").Look} look */
export const badge = ({ label, tone }) => h(`span.badge.${tone}`, {}, h("i.dot"), label);

/** @param {API.State} state */
export const stateBadge = (state) => badge(clusterLook(state));

/** @param {string} name */
export const clusterLink = (name) => h("a.name", { href: href("clusters", name) }, name);

/** @param {string} name @param {number} [revision] */
export const policyLink = (name, revision) => h("a.name", { href: href("policies", name, { revision }) }, name);

/** @param {string} policy @param {string} rule @param {number} [revision] */
export const ruleLink = (policy, rule, revision) => h("a.name", { href: href("policies", policy, { revision, rule }) }, rule || policy);

/** @param {string} selector */
export const selection = (selector) => (selector === "all" ? "every cluster" : selector && chips([selector]));

/** @param {string | undefined} time */
export const when = (time) => time && h("time", { datetime: time, title: new Date(time).toLocaleString() }, fromNow(time));

/** A time that turns amber in its last week, and red once past. @param {string | undefined} time */
export function expiry(time) {
  if (!time) return undefined;
  const days = (Date.parse(time) - Date.now()) / 86_400_000;
  return h(`span.${days < 0 ? "toned.bad" : days < 7 ? "toned.warn" : ""}`, {}, when(time));
}

/** @param {string[]} items */
export const chips = (items) => items.length > 0 && h("span.chips", {}, items.map((item) => h("span.chip", {}, item)));

/** Each leads to the clusters that share it. @param {Record<string, string>} labels */
export const labelChips = (labels) =>
  h("span.chips", {}, Object.entries(labels).map(([key, value]) =>
    h("a.chip", { href: href("clusters", "", { selector: `${key}=${value}` }) }, `${key}=${value}`)));

/** A bar of shares. @param {(import("../states.js").Look & {value: number})[]} parts @param {number} total */
export function meter(parts, total = sum(parts, (part) => part.value)) {
  const present = parts.filter((part) => part.value > 0);
  const description = present.map(({ label, value }) => `${label}: ${number(value)}`).join(", ") || "None";
  // One failure among thousands must still be seen.
  const widths = present.map(({ value }) => Math.max(value, total / 100));
  const scale = 100 / Math.max(total, sum(widths, (width) => width));
  return svg("svg.meter", { role: "img", "aria-label": description }, svg("title", {}, description),
    present.map(({ tone }, i) =>
      svg(`rect.${tone}`, { x: `${sum(widths.slice(0, i), (width) => width) * scale}%`, width: `${widths[i] * scale}%`, height: "100%" })));
}

/** @param {API.StateCount[]} counts */
export const stateMeter = (counts) =>
  meter(worstFirst(counts).map(({ state, clusters }) => ({ ...clusterLook(state), value: clusters })));

/** Each entry leads to its clusters. @param {API.StateCount[]} counts @param {string} [policy] */
export const stateLegend = (counts, policy) =>
  h("div.legend", {}, worstFirst(counts).filter(({ clusters }) => clusters).map(({ state, clusters }) =>
    h(`a.${clusterLook(state).tone}`, { href: href("clusters", "", { state, policy }) },
      h("i.dot"), clusterLook(state).label, h("b", {}, number(clusters)))));
