// One policy: where it is enforced, its rollout, its history and its exceptions.
import { APIError, api } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { choice } from "../parts/controls.js";
import { card, lines, pageHeader, table } from "../parts/layout.js";
import { rolloutCard } from "../parts/rollout.js";
import { badge, chips, expiry, selection, stateLegend, stateMeter, when } from "../parts/values.js";
import { href, hrefWith } from "../route.js";
import { clustersWithTone, rolloutLook } from "../states.js";

const mostLines = 3000;

/** A revision never changes, so live updates need not fetch it again. @type {{id: string, content: API.Policy, yaml: string, diff: string} | undefined} */
let opened;

/** @param {string} policy @param {API.Revision} revision */
async function open(policy, { id, number }) {
  if (opened?.id === id) return opened;
  const [{ content, yaml }, { diff }] = await Promise.all([api.revision(policy, number), api.diff(policy, number)]);
  return (opened = { id, content, yaml, diff });
}

/** A deleted policy still has its history, to which old denials lead. @param {string} name @returns {Promise<API.PolicyStatus>} */
async function readPolicy(name) {
  try {
    return (await api.policy(name)).policy;
  } catch (error) {
    if (error instanceof APIError && error.status === 404) return { name, selector: "", clusters: 0, states: [], withdrawing: 0 };
    throw error;
  }
}

/** @type {import("../pages.js").Page} */
export async function policyPage({ name, query }) {
  const [policy, { revisions }] = await Promise.all([readPolicy(name), api.revisions(name)]);
  const deleted = !policy.stable && !policy.candidate;
  const inForce = policy.rollout?.state === "ROLLOUT_STATE_ROLLED_BACK" ? policy.stable : policy.candidate ?? policy.stable;
  const revision = revisions.find(({ number }) => number === Number(query.revision)) ?? inForce ?? revisions[0];
  const { content, yaml, diff } = await open(name, revision);
  const exceptions = content.spec?.exceptions ?? [];
  /** @param {string} section @param {string} text */
  const more = (section, text) => h("a", { href: href(section, "", { policy: name }) }, text);
  return [
    pageHeader([name, badge(deleted ? { label: "Deleted", tone: "idle" } : rolloutLook(policy.rollout))],
      !deleted && ["Selects ", selection(policy.selector)], h("a", { href: href("policies") }, "Policies")),
    card(`Enforced on ${number(clustersWithTone(policy.states, "good"))} of ${count(policy.clusters, "cluster")}`,
      [more("clusters", "Clusters"), more("denials", "Denials"), more("violations", "Violations")],
      h("div.body", {}, stateMeter(policy.states), stateLegend(policy.states, name),
        policy.withdrawing > 0 && h("p.second", {}, `Still being withdrawn from ${count(policy.withdrawing, "cluster")}.`))),
    rolloutCard(policy),
    h("div.columns.master", {},
      card("Revisions", "", h("div.revisions", {}, revisions.map((each) => revisionEntry(each, each.id === revision.id, policy)))),
      card(`Revision ${revision.number}`, choice("view", [["", "Content"], ["changes", "Changes"]]),
        query.view === "changes" ? listing(diff || "The same as the revision before.", diffClass) : listing(yaml, ruleMarker(query.rule)))),
    exceptions.length > 0 && card(`Exceptions in revision ${revision.number}`, "",
      table(["Guard rail", "Excuses", "Reason.wide", "Expires"], exceptions.map(exceptionRow))),
  ];
}

/** @param {API.Revision} revision @param {boolean} chosen @param {API.PolicyStatus} policy */
function revisionEntry({ id, number, message, author, created }, chosen, { stable, candidate, rollout }) {
  return h("a", { href: hrefWith({ revision: number }), "aria-current": chosen && "true" },
    h("div.subject", {}, h("b", {}, `Revision ${number}`),
      id === stable?.id && badge({ label: "Stable", tone: "good" }),
      id === candidate?.id && badge(rolloutLook(rollout))),
    lines(message, [author, " · ", when(created)]));
}

/** Returns a function that, given each line in turn, marks those of a rule. @param {string | undefined} rule */
function ruleMarker(rule) {
  let depth = Infinity;
  return (/** @type {string} */ line) => {
    const indent = line.search(/\S|$/);
    if (rule && line.replace(/^[ -]*/, "") === `name: ${rule}`) depth = indent;
    else if (line && indent <= depth) depth = Infinity;
    return depth < Infinity ? "target" : "";
  };
}

/** @param {string} line */
function diffClass(line) {
  if (/^(@@|\+\+\+ |--- )/.test(line)) return "muted";
  return line.startsWith("+") ? "good" : line.startsWith("-") ? "bad" : "";
}

/** @param {string} text @param {(line: string) => string} classOf */
function listing(text, classOf) {
  const all = text.trimEnd().split("\n");
  return h("pre.listing", { tabindex: 0 },
    all.slice(0, mostLines).map((line) => h(`span.${classOf(line)}`, {}, `${line}\n`)),
    all.length > mostLines && h("span.muted", {}, `… and ${count(all.length - mostLines, "more line")}; hubctl prints them all.`));
}

/** @param {API.Exception} exception */
function exceptionRow({ guardRail, namespaces, objects, subjects, clusters, owner, reason, expires }) {
  const scope = [
    ...namespaces.map((namespace) => `namespace ${namespace}`),
    ...objects.map(({ kind, name }) => `${kind} ${name}`),
    ...(subjects?.users ?? []).map((user) => `user ${user}`),
    ...(subjects?.groups ?? []).map((group) => `group ${group}`),
    ...(subjects?.serviceAccounts ?? []).map((account) => `service account ${account}`),
  ];
  // A date lasts through its end, UTC.
  const end = expires.length === 10 ? `${expires}T23:59:59Z` : expires;
  return [guardRail, lines(chips(scope), clusters && !clusters.all && "on some clusters"), lines(reason, owner), expires ? lines(expiry(end), expires) : "Never"];
}
