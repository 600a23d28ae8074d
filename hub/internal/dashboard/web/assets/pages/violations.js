// Objects that already exist and break a rule.
import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { activeFilters, choice, isFiltered, pager, searchBox, toolbar } from "../parts/controls.js";
import { empty, lines, nothingMatches, pageHeader, table } from "../parts/layout.js";
import { reportSummary } from "../parts/report-summary.js";
import { badge, clusterLink, policyLink, when } from "../parts/values.js";
import { hrefWith } from "../route.js";
import { actionLook } from "../states.js";

const briefGroups = 5;

/** @type {import("../pages.js").Page} */
export async function violationsPage({ query: { search, cluster, policy, namespace, page, show } }) {
  const list = await api.violations({ search, cluster, policy, namespace, onlyProblems: !cluster && show !== "all", pageToken: page, pageSize: 20 });
  return [
    pageHeader("Violations", "Existing objects that break a rule, from each cluster's latest scan."),
    reportSummary(list.summary, "Violations"),
    toolbar(
      searchBox("Search clusters, rules, namespaces and objects"),
      !cluster && choice("show", [["", "With violations"], ["all", "All clusters"]]),
      activeFilters("cluster", "policy", "namespace")),
    list.clusters.map((each) => clusterCard(each, cluster ? Infinity : briefGroups)),
    list.clusters.length === 0 && h("section.card", {}, isFiltered() ? nothingMatches() : empty("search", "No violations reported", "Only what was scanned counts. “All clusters” shows how far each scan got.")),
    (page || list.nextPageToken) && pager("", list.nextPageToken),
  ];
}

/** @param {API.ViolationReport | undefined} report @returns {import("../states.js").Look} */
function outcome(report) {
  if (!report) return { label: "Not scanned", tone: "idle" };
  const found = count(report.violations, "violation");
  if (report.gaps.length > 0) return { label: `${found}, incomplete`, tone: "warn" };
  return { label: found, tone: Number(report.violations) ? "bad" : "good" };
}

/** @param {API.ClusterViolations} entry @param {number} mostGroups */
function clusterCard({ cluster, report }, mostGroups) {
  const groups = report?.groups ?? [];
  return h("section.card", {},
    h("header", {}, h("h2.subject", {}, clusterLink(cluster), badge(outcome(report))),
      h("div.aside", {}, report && h("span", {}, `${count(report.objects, "object")} scanned `, when(report.scanned)))),
    groups.length > 0 && table(["Rule", "Action", "Namespace", "Objects.number", "Examples.wide"], groups.slice(0, mostGroups).map(groupRow)),
    !!report?.gaps.length && h("ul.attention", {}, report.gaps.slice(0, mostGroups).map(({ subject, reason }) =>
      h("li", {}, lines(["Not scanned: ", h("b", {}, subject)], reason)))),
    Math.max(groups.length, report?.gaps.length ?? 0) > mostGroups &&
      h("footer.pager", {}, h("span"), h("a.button", { href: hrefWith({ cluster }) }, "Show all")),
    report?.truncated && h("footer.pager", {}, "The list was cut to fit its size limit."));
}

/** @param {API.ViolationGroup} group */
const groupRow = ({ policy, rule, action, namespace, count, examples }) => [
  lines(policyLink(policy, 0, rule), rule),
  badge(actionLook(action)),
  namespace && h("a.plain", { href: hrefWith({ namespace }) }, namespace),
  number(count),
  h("div.examples", {}, examples.map(({ kind, name, message }) => lines([kind, " ", h("b", {}, name)], message))),
];
