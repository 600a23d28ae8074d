// Settings of the control plane and the nodes, against the policies' hardening sections.
import { api } from "../api.js";
import { h } from "../dom.js";
import { number, sentence } from "../format.js";
import { activeFilters, choice, pager, toolbar } from "../parts/controls.js";
import { card, empty, lines, nothingMatches, notice, pageHeader, prose, table } from "../parts/layout.js";
import { reportSummary } from "../parts/report-summary.js";
import { badge, meter, when } from "../parts/values.js";
import { hrefWith } from "../route.js";

/** The worst first. @type {Map<string, import("../states.js").Look>} */
const statuses = new Map([
  ["FAIL", { label: "Fail", tone: "bad" }],
  ["UNKNOWN", { label: "Unknown", tone: "warn" }],
  ["PASS", { label: "Pass", tone: "good" }],
  ["NOT_APPLICABLE", { label: "Not applicable", tone: "idle" }],
]);

/** @type {import("../pages.js").Page} */
export async function hardeningPage({ query: { cluster, status, page, show } }) {
  const list = await api.hardeningReports({ cluster, onlyProblems: show === "problems", pageToken: page, pageSize: 25 });
  const anyReport = list.summary?.clustersWithoutReport !== list.summary?.clusters;
  const columns = ["Cluster", "Results.wide", "Fail.number", "Unknown.number", "Pass.number", "Drift.number", "Checked"];
  return [
    pageHeader("Hardening", "Control plane and node settings against your policies. What cannot be read is unknown, never passed."),
    !cluster && anyReport && reportSummary(list.summary, "Failed checks"),
    toolbar(cluster ? activeFilters("cluster") : anyReport && choice("show", [["", "All clusters"], ["problems", "With failures"]])),
    h("section.card", {}, anyReport && list.clusters.length > 0
      ? [table(columns, list.clusters.map(row)), (page || list.nextPageToken) && pager("", list.nextPageToken)]
      : anyReport ? nothingMatches() : empty("shield", "No hardening report yet", "Add `hardening: {profile: cis-1.12}` to a policy, and its clusters report here.")),
    cluster && list.clusters.map(({ report }) => report && [resultsCard(report, status), report.drift.length > 0 && driftCard(report.drift)]),
  ];
}

/** @param {API.ClusterHardening} entry */
function row({ cluster, report }) {
  const link = h("a.name", { href: hrefWith({ cluster }) }, cluster);
  if (!report) return [link, badge({ label: "Not checked", tone: "idle" }), "", "", "", "", ""];
  const parts = [...statuses].map(([status, look]) => ({ ...look, value: report.results.filter((result) => result.status === status).length }));
  const [fail, unknown, pass] = parts;
  return [
    link, lines(meter([fail, unknown, pass]), report.incomplete && "Incomplete"),
    h(`span.${fail.value ? "toned.bad" : ""}`, {}, number(fail.value)), number(unknown.value), number(pass.value),
    number(report.drift.length), when(report.checked),
  ];
}

/** @param {API.HardeningReport} report @param {string | undefined} only */
function resultsCard({ results, incomplete }, only) {
  const order = [...statuses.keys()];
  const shown = results.filter(({ status }) => !only || status === only).toSorted((a, b) => order.indexOf(a.status) - order.indexOf(b.status));
  return card("Checks", choice("status", [["", "All"], ["FAIL", "Fail"], ["UNKNOWN", "Unknown"], ["PASS", "Pass"]]),
    incomplete && h("div.body", {}, notice("warn", "The report is not complete", sentence(incomplete))),
    shown.length > 0
      ? table(["Check", "Result", "Value", "Nodes", "Remedy.wide"], shown.map(resultRow))
      : empty("search", "No such result", "No check came out this way."));
}

/** @param {API.HardeningResult} result */
const resultRow = ({ id, component, setting, status, value, source, remedy, nodes, nodeCount }) => [
  lines(h("b", {}, setting), `${id} · ${component}`),
  badge(statuses.get(status) ?? { label: status, tone: "idle" }),
  lines(value && h("code", {}, value), source),
  nodes.join(", ") + (nodeCount > nodes.length ? ` and ${number(nodeCount - nodes.length)} more` : ""),
  remedy && prose(sentence(remedy)),
];

/** @param {API.HardeningDrift[]} drift */
const driftCard = (drift) =>
  card("Settings that stopped passing", "", table(["Check", "Node", "Change.wide", "When"], drift.map(({ id, component, setting, node, oldValue, newValue, time }) => [
    lines(h("b", {}, setting), `${id} · ${component}`), node, [h("code", {}, oldValue), " → ", h("code", {}, newValue)], when(time),
  ])));
