import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { isFiltered, pager, searchBox, toolbar } from "../parts/controls.js";
import { empty, lines, nothingMatches, pageHeader, table } from "../parts/layout.js";
import { revisionSummary } from "../parts/rollout.js";
import { badge, policyLink, selection, stateMeter, when } from "../parts/values.js";
import { clustersWithTone, rolloutLook } from "../states.js";

/** @type {import("../pages.js").Page} */
export async function policiesPage({ query: { search, page } }) {
  const list = await api.policies({ search, pageToken: page, pageSize: 50 });
  return [
    pageHeader("Policies", "What the fleet should enforce, and how far each policy has come."),
    toolbar(searchBox("Search names")),
    h("section.card", {}, list.policies.length > 0
      ? [table(["Policy", "Clusters", "Enforcement", "Revision", "Rollout", "Changed"], list.policies.map(row)), pager(count(list.total, "policy", "policies"), list.nextPageToken)]
      : isFiltered() ? nothingMatches() : empty("policies", "No policy is set", "Set one with `hubctl set-policy -f policy.yaml --wait`.")),
  ];
}

/** @param {API.PolicyStatus} policy */
function row(policy) {
  const newest = policy.candidate ?? policy.stable;
  return [
    policyLink(policy.name),
    selection(policy.selector),
    lines(`${number(clustersWithTone(policy.states, "good"))} of ${number(policy.clusters)} enforced`, stateMeter(policy.states)),
    revisionSummary(policy),
    badge(newest ? rolloutLook(policy.rollout) : { label: "Being withdrawn", tone: "idle" }),
    lines(when(newest?.created), newest?.author),
  ];
}
