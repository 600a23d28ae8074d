// What each cluster's webhook serves, and what handshakes showed of its other webhooks.
import { api } from "../api.js";
import { h } from "../dom.js";
import { count, sentence } from "../format.js";
import { activeFilters, choice, isFiltered, pager, toolbar } from "../parts/controls.js";
import { card, empty, lines, nothingMatches, notice, pageHeader, prose, table } from "../parts/layout.js";
import { reportSummary } from "../parts/report-summary.js";
import { clientAuthMode, minimumVersion, tlsSettingsTable, versionName } from "../parts/tls-settings.js";
import { badge, chips, expiry, when } from "../parts/values.js";
import { hrefWith } from "../route.js";

/** @type {import("../pages.js").Page} */
export async function tlsPage({ query: { cluster, page, show } }) {
  const list = await api.tlsReports({ cluster, onlyProblems: show === "problems", pageToken: page, pageSize: 50 });
  const columns = ["Cluster", "TLS policy.wide", "Minimum", "Client certificates", "Certificate expires", "Other webhooks"];
  return [
    pageHeader("TLS", "What each cluster's webhook serves, and how its other webhooks compare with the policy."),
    !cluster && reportSummary(list.summary, "Other webhooks with problems"),
    toolbar(cluster ? activeFilters("cluster") : choice("show", [["", "All clusters"], ["problems", "With problems"]])),
    h("section.card", {}, list.clusters.length > 0
      ? [table(columns, list.clusters.map(row)), (page || list.nextPageToken) && pager("", list.nextPageToken)]
      : isFiltered() ? nothingMatches() : empty("clusters", "No cluster has joined yet", "Each reports its TLS settings once it has.")),
    cluster && list.clusters.map(({ status, report }) => [webhooksCard(report), status && card("Effective TLS", "", tlsSettingsTable(status.effective))]),
  ];
}

/** @param {API.ClusterTLS} entry */
function row({ cluster, status, report, stale }) {
  const settings = status?.effective?.settings;
  const link = h("a.name", { href: hrefWith({ cluster }) }, cluster);
  const others = h("a", { href: hrefWith({ cluster }) }, badge(webhooksOutcome(report)));
  if (!status) return [link, badge({ label: "Not reported", tone: "idle" }), "", "", "", others];
  const standing = status.blockedReason
    ? lines(badge({ label: "Blocked", tone: "warn" }), [h("p", {}, sentence(status.blockedReason)), h("p", {}, prose(sentence(status.remedy)))])
    : badge(stale ? { label: "In force when last seen", tone: "idle" } : { label: "In force", tone: "good" });
  return [link, standing, minimumVersion(settings), clientAuthMode(settings), expiry(status.certificateExpires), others];
}

/** @param {API.TLSReport | undefined} report @returns {import("../states.js").Look} */
function webhooksOutcome(report) {
  if (!report) return { label: "Not scanned", tone: "idle" };
  const failing = report.webhooks.filter(({ problems }) => problems.length > 0).length;
  if (failing) return { label: `${failing} of ${report.webhooks.length} with problems`, tone: "bad" };
  if (report.incomplete || report.webhooks.some(({ notScanned }) => notScanned)) return { label: "Partly scanned", tone: "warn" };
  if (report.webhooks.length === 0) return { label: "None found", tone: "good" };
  return { label: `${count(report.webhooks.length, "webhook")}, no problem`, tone: "good" };
}

/** @param {API.TLSReport | undefined} report */
function webhooksCard(report) {
  if (!report) return card("Other webhooks", "", empty("lock", "Not scanned", "Set `tls.scan.enabled: true` in a policy to examine them."));
  return card("Other webhooks", h("span", {}, "Scanned ", when(report.scanned)),
    report.incomplete && h("div.body", {}, notice("warn", "The list is not complete", sentence(report.incomplete))),
    report.webhooks.length > 0
      ? table(["Webhook.wide", "Lowest version", "Certificate expires", "Result.wide"], report.webhooks.map(webhookRow))
      : empty("check", "None found", "The scan saw no other admission or conversion webhook."));
}

/** @param {API.WebhookTLS} webhook */
const webhookRow = ({ kind, name, target, lowestVersion, certificateExpires, problems, weakSuites, notScanned }) => [
  lines(h("b", {}, name), `${kind} · ${target}`),
  versionName(lowestVersion),
  expiry(certificateExpires),
  problems.length > 0
    ? lines(problems.map((problem) => h("p.toned.bad", {}, sentence(problem))), notScanned ? `Not scanned: ${notScanned}` : chips(weakSuites))
    : notScanned ? lines(badge({ label: "Not scanned", tone: "idle" }), notScanned) : badge({ label: "No problem", tone: "good" }),
];
