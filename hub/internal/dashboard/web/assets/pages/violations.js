// Objects that already exist and break a rule.
import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { activeFilters, choice, isFiltered, pager, searchBox, toolbar } from "../parts/controls.js";
import { empty, lines, nothingMatches, pageHeader, prose, table } from "../parts/layout.js";
import { reportSummary } from "../parts/report-summary.js";
import { badge, clusterLink, ruleLink, when } from "../parts/values.js";
import { hrefWith } from "../route.js";
import { actionLook } from "../states.js";

const briefGroups = 5;
const strictestFirst = ["Deny", "Warn", "Audit"];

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
    list.clusters.map((each) => clusterCard(each, !cluster, !cluster && !search)),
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

/** @param {API.ClusterViolations} entry @param {boolean} brief @param {boolean} oneExample */
function clusterCard({ cluster, report }, brief, oneExample) {
  const mostGroups = brief ? briefGroups : Infinity;
  const groups = (report?.groups ?? []).toSorted((a, b) => strictestFirst.indexOf(a.action) - strictestFirst.indexOf(b.action));
  const shortened = Math.max(groups.length, report?.gaps.length ?? 0) > mostGroups || oneExample && groups.some(({ examples }) => examples.length > 1);
  return h("section.card", {},
    h("header", {}, h("h2.subject", {}, clusterLink(cluster), badge(outcome(report))),
      h("div.aside", {}, report && h("span", {}, `${count(report.objects, "object")} scanned `, when(report.scanned)))),
    groups.length > 0 && table(["Rule", "Action", "Namespace", "Objects.number", "Examples.wide"], groups.slice(0, mostGroups).map((group) => groupRow(group, oneExample))),
    !!report?.gaps.length && h("ul.attention", {}, report.gaps.slice(0, mostGroups).map(({ subject, reason }) =>
      h("li", {}, lines(["Not scanned: ", h("b", {}, subject)], prose(sentence(reason.replace(/^not scanned: /, ""))))))),
    shortened &&
      h("footer.pager", {}, h("span", {}, groups.length > mostGroups && count(groups.length - mostGroups, "more row")), h("a.button", { href: hrefWith({ cluster }) }, "Show all")),
    report?.truncated && h("footer.pager", {}, "The list was cut to fit its size limit."));
}

/** @param {API.ViolationGroup} group @param {boolean} oneExample */
const groupRow = ({ policy, rule, action, namespace, count, examples }, oneExample) => [
  lines(ruleLink(policy, rule), policy),
  badge(actionLook(action)),
  namespace && h("a.plain", { href: hrefWith({ namespace }) }, namespace),
  number(count),
  h("div.examples", {}, examples.slice(0, oneExample ? 1 : Infinity).map(({ kind, name, message }) => lines([kind, " ", h("b", {}, name)], message))),
];
