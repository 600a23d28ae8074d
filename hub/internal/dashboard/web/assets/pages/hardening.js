// Settings of the control plane and the nodes, against the policies' hardening sections.
import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { activeFilters, choice, pager, toolbar } from "../parts/controls.js";
import { card, empty, lines, nothingMatches, notice, pageHeader, prose, table } from "../parts/layout.js";
import { reportSummary } from "../parts/report-summary.js";
import { badge, meter, when } from "../parts/values.js";
import { hrefWith } from "../route.js";

/** The worst first. @type {Map<string, import("../states.js").Look>} */
const statuses = new Map([
  ["FAIL", { label: "Fail", tone: "bad" }],
  ["UNKNOWN", { label: "Unknown", tone: "idle" }],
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
    cluster && list.clusters.map(({ report }) => report && [report.drift.length > 0 && driftCard(report.drift), resultsCard(report, status)]),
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
    h(`span.${report.drift.length ? "toned.warn" : ""}`, {}, number(report.drift.length)), when(report.checked),
  ];
}

/** Opens on the worst status that some check has. @param {API.HardeningReport} report @param {string | undefined} chosen */
function resultsCard({ results, incomplete }, chosen) {
  const byStatus = Map.groupBy(results, ({ status }) => status);
  const present = [...new Set([...statuses.keys(), ...byStatus.keys()])].filter((status) => byStatus.has(status));
  const status = chosen || present[0];
  const shown = byStatus.get(status) ?? [];
  return card("Checks",
    choice("status", present.map((each) => [each, [statuses.get(each)?.label ?? each, " ", h("b", {}, byStatus.get(each)?.length)]]), present[0]),
    incomplete && h("div.body", {}, notice("warn", "The report is not complete", sentence(incomplete))),
    shown.length === 0 ? empty("search", "No such result", "No check came out this way.")
      : status === "UNKNOWN" ? table(["Why it could not be read.wide", "Checks.wide"], [...Map.groupBy(shown, ({ source }) => source)].map(unknownRow))
      : status === "FAIL" ? table(["Check", "Value", "Nodes", "Remedy.wide"], shown.map((result) => [...resultRow(result), prose(sentence(result.remedy))]))
      : table(["Check.wide", "Value.wide", "Nodes"], shown.map(resultRow)));
}

/** Dozens of checks are unknown for one reason, and the reason is what can be fixed. @param {[string, API.HardeningResult[]]} group */
const unknownRow = ([reason, results]) => [
  lines(prose(sentence(reason)), count(results.length, "check")),
  h("span.chips", {}, results.map((result) =>
    h("span.chip", { title: [result.component, result.setting, nodeList(result)].filter(Boolean).join(" · ") }, result.id))),
];

/** @param {API.HardeningResult} result */
const resultRow = (result) => [checkName(result), lines(settingValue(result.value), result.source), nodeList(result)];

/** @param {API.HardeningResult | API.HardeningDrift} check */
const checkName = ({ id, component, setting }) => lines(h("b", {}, setting.replaceAll(",", ", ")), `${id} · ${component}`);

/** @param {string} value */
const settingValue = (value) => (value ? h("code", {}, value) : "No value");

/** @param {API.HardeningResult} result */
const nodeList = ({ nodes, nodeCount }) => nodes.join(", ") + (nodeCount > nodes.length ? ` and ${number(nodeCount - nodes.length)} more` : "");

/** @param {API.HardeningDrift[]} drift */
const driftCard = (drift) =>
  card("Settings that stopped passing", count(drift.length, "change"),
    h("div.scrolling", { tabindex: 0 }, table(["Check", "Node", "Change.wide", "When"], drift.map((change) => [
      checkName(change), change.node, [settingValue(change.oldValue), " → ", settingValue(change.newValue)], when(change.time),
    ]))));
