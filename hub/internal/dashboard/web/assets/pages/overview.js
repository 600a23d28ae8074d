// Is the fleet protected, and if not, where to look first.
import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { clusterMap } from "../parts/cluster-map.js";
import { denialChart } from "../parts/denial-chart.js";
import { denialTable } from "../parts/denial-table.js";
import { icon } from "../parts/icons.js";
import { card, empty, prose } from "../parts/layout.js";
import { rolloutCard } from "../parts/rollout.js";
import { badge, clusterLink, policyLink, stateLegend, stateMeter } from "../parts/values.js";
import { href, hrefWith } from "../route.js";
import { clustersWithTone, worstFirst } from "../states.js";

const briefAttention = 5;
const mostRollouts = 3;

/** Whether a cluster that needs attention is still protected. @type {Partial<Record<API.State, string>>} */
const troubleMeanings = {
  STATE_NOT_ENFORCED: "Where a cluster is not enforced, requests may pass unchecked or fail.",
  STATE_BREAK_GLASS: "Under break-glass, nothing is denied.",
  STATE_REJECTED: "A cluster that rejected a revision keeps the one before, if it had one.",
  STATE_STALE: "A stale cluster keeps its saved policies, but nobody confirms it.",
  STATE_TLS_BLOCKED: "Where TLS is blocked, guard rails are still enforced.",
  STATE_HELD: "A held cluster keeps its saved policies, and gets no others.",
};

/** @type {import("../pages.js").Page} */
export async function overviewPage({ query }) {
  const [overview, map, series, recent] = await Promise.all([
    api.overview(), api.clusterMap(), api.denialSeries(Number(query.hours)), api.denials({ action: "Deny", pageSize: 5 }),
  ]);
  if (overview.clusters === 0) {
    return h("section.card", {}, empty("clusters", "No cluster has joined yet",
      "Make a token with `hubctl token create --cluster NAME` and start the agent with it. The cluster appears here as it joins."));
  }
  return [
    hero(overview),
    h("div.columns", {},
      attentionCard(overview, query.attention === "all"),
      h("div.stack", {},
        card("Clusters by state", h("a", { href: href("clusters") }, "All clusters"), h("div.body", {}, clusterMap(map.groups))),
        denialChart(series.periods))),
    overview.rollouts.slice(0, mostRollouts).map(rolloutCard),
    recent.denials.length > 0 && card("Latest denials", h("a", { href: href("denials") }, "All denials"), denialTable(recent.denials)),
  ];
}

/** @param {API.GetOverviewResponse} overview @returns {import("../states.js").Look} */
function verdict({ states, clusters, policies, clustersWithoutPolicy }) {
  const members = clusters - clustersWithTone(states, "idle");
  const troubled = clustersWithTone(states, "bad", "warn", "held");
  const converging = clustersWithTone(states, "busy");
  /** @param {number} some @param {string} one @param {string} many */
  const share = (some, one, many) => `${number(some)} of ${count(members, "cluster")} ${some === 1 ? one : many}`;
  if (members === 0) return { tone: "warn", label: "Every cluster is revoked" };
  if (troubled) return { tone: clustersWithTone(states, "bad") ? "bad" : "warn", label: `${share(troubled, "needs", "need")} attention` };
  if (policies === 0) return { tone: "warn", label: "No policy is set" };
  if (clustersWithoutPolicy) return { tone: "warn", label: `${share(clustersWithoutPolicy, "has", "have")} no policy` };
  if (converging) return { tone: "busy", label: `${share(converging, "is", "are")} applying a change` };
  return { tone: "good", label: members === 1 ? "The cluster is protected" : `All ${number(members)} clusters are protected` };
}

/** @param {API.GetOverviewResponse} overview */
function hero(overview) {
  const { label, tone } = verdict(overview);
  const meanings = worstFirst(overview.states).flatMap(({ state }) => troubleMeanings[state] ?? []);
  const proof = meanings.slice(0, 2).join(" ") || (overview.policies
    ? `${count(overview.policies, "policy", "policies")}. A cluster counts as enforced only when a probe through its API server proves it.`
    : "Nothing is enforced until you run `hubctl set-policy`.");
  return h("section.card.hero", {},
    h("div.verdict", {},
      h(`span.emblem.${tone}`, {}, icon(tone === "good" ? "shield" : tone === "busy" ? "clock" : "warning")),
      h("div", {}, h("h1", {}, label), h("p", {}, prose(proof)))),
    stateMeter(overview.states),
    stateLegend(overview.states));
}

/** @param {API.GetOverviewResponse} overview @param {boolean} expanded */
function attentionCard({ attention, attentionCounts, attentionTotal }, expanded) {
  if (attentionTotal === 0) {
    return card("Needs attention", "", empty("check", "All clear", "Failing clusters, stopped rollouts, and certificates or exceptions near expiry appear here."));
  }
  const items = expanded ? attention : attention.slice(0, briefAttention);
  return card("Needs attention", count(attentionTotal, "item"),
    h("ul.attention", {}, items.map(attentionItem)),
    attentionTotal > briefAttention && h("footer.pager", {},
      h("span", {}, attentionCounts.map(({ kind, count }) => `${kindLabel(kind)} ${number(count)}`).join(" · ")),
      h("a.button", { href: hrefWith({ attention: expanded ? "" : "all" }) }, expanded ? "Show fewer" : "Show more")));
}

/** @param {API.Attention} item */
const attentionItem = ({ kind, urgent, cluster, policy, message, remedy }) =>
  h("li", {},
    h("div.subject", {}, cluster && clusterLink(cluster), policy && policyLink(policy), badge({ label: kindLabel(kind), tone: urgent ? "bad" : "warn" })),
    h("p", {}, sentence(message)),
    remedy && h("p.second", {}, prose(sentence(remedy))));

/** NotEnforced becomes "Not enforced", and TLSBlocked "TLS blocked". @param {string} kind */
const kindLabel = (kind) => kind.replace(/(?<=.)[A-Z](?=[a-z])/g, (letter) => `${kind === "BreakGlass" ? "-" : " "}${letter.toLowerCase()}`);
