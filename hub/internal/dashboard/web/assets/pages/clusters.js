import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { activeFilters, choice, isFiltered, pager, searchBox, toolbar } from "../parts/controls.js";
import { empty, lines, nothingMatches, pageHeader, table } from "../parts/layout.js";
import { clusterLink, labelChips, stateBadge } from "../parts/values.js";
import { clusterLook, worstFirst } from "../states.js";

/** @type {import("../pages.js").Page} */
export async function clustersPage({ query: { search, selector, policy, state, page } }) {
  const [list, counts] = await Promise.all([
    api.clusters({ search, selector, policy, states: state, pageToken: page, pageSize: 50 }),
    policy ? api.policy(policy).then((response) => response.policy.states) : api.overview().then((overview) => overview.states),
  ]);
  const states = worstFirst(counts).map((entry) => entry.state);
  const chosen = /** @type {API.State | undefined} */ (state);
  if (chosen && !states.includes(chosen)) states.push(chosen);
  return [
    pageHeader("Clusters", policy ? `The clusters that should run ${policy}, and their state with it.` : "Every member of the fleet, as its agent last reported."),
    toolbar(
      searchBox("Search names and labels"),
      choice("state", [["", "All"], ...states.map((value) => /** @type {[string, string]} */ ([value, clusterLook(value).label]))]),
      activeFilters("selector", "policy")),
    h("section.card", {}, list.clusters.length > 0
      ? [table(["Cluster", "State.wide", "Labels", "Policies.number", "Pods.number", "Kubernetes"], list.clusters.map(row)), pager(count(list.total, "cluster"), list.nextPageToken)]
      : isFiltered() ? nothingMatches() : empty("clusters", "No cluster has joined yet", "Begin with `hubctl token create --cluster NAME`.")),
  ];
}

/** @param {API.ClusterStatus} cluster */
const row = ({ name, state, policies, problem, labels, policyCount, report, kubernetesVersion, agentVersion }) => [
  clusterLink(name),
  lines(stateBadge(worstFirst(policies)[0]?.state ?? state), problem && h("span.clamp", {}, sentence(problem.message))),
  labelChips(labels),
  number(policyCount),
  report && `${number(report.podsServing)}/${number(report.podsTotal)}`,
  h("span", { title: agentVersion && `Agent ${agentVersion}` }, kubernetesVersion || "–"),
];
