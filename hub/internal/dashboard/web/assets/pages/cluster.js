// One cluster: what it should enforce, what it proved, and what to do when it did not.
import { api } from "../api.js";
import { h } from "../dom.js";
import { count, fromNow, number, sentence } from "../format.js";
import { denialTable } from "../parts/denial-table.js";
import { card, empty, facts, lines, notice, pageHeader, stat, table } from "../parts/layout.js";
import { tlsSettingsTable } from "../parts/tls-settings.js";
import { chips, expiry, labelChips, policyLink, stateBadge, when } from "../parts/values.js";
import { href } from "../route.js";
import { clusterLook } from "../states.js";

/** @type {import("../pages.js").Page} */
export async function clusterPage({ name }) {
  const [{ cluster }, recent] = await Promise.all([api.cluster(name), api.denials({ cluster: name, action: "Deny", pageSize: 5 })]);
  const { report } = cluster;
  /** @param {string} section @param {string} text */
  const more = (section, text) => h("a", { href: href(section, "", { cluster: name }) }, text);
  return [
    pageHeader([name, stateBadge(cluster.state)], labelChips(cluster.labels), h("a", { href: href("clusters") }, "Clusters")),
    h("div.stack", {}, notices(cluster)),
    h("div.stats", {},
      probeStat(cluster),
      stat("Webhook pods", report ? `${number(report.podsServing)} of ${number(report.podsTotal)}` : "–",
        cluster.connected ? "serve the saved policies" : "when last heard from"),
      stat("Agent", cluster.connected ? "Connected" : "Offline", cluster.connectionChanged && [cluster.connected ? "stream opened " : "last seen ", when(cluster.connectionChanged)]),
      stat("Denied", number(recent.denied), `${number(recent.warned)} warned, ${number(recent.audited)} audited`)),
    h("div.columns.even", {},
      card("Effective policies", count(cluster.policyCount, "policy", "policies"), policyTable(cluster)),
      card("Details", [more("violations", "Violations"), more("hardening", "Hardening")], facts([
        ["Kubernetes", cluster.kubernetesVersion],
        ["Agent", cluster.agentVersion],
        ["Webhook address", report?.tls?.webhookAddress],
        ["Serving certificate expires", expiry(report?.tls?.certificateExpires)],
        ["Agent certificate (renews itself) expires", when(cluster.identityExpires)],
      ]))),
    recent.denials.length > 0 && card("Latest denials", more("denials", "All denials"), denialTable(recent.denials)),
    card("Effective TLS", more("tls", "TLS report"),
      report?.tls ? tlsSettingsTable(report.tls.effective) : empty("lock", "Not reported", "The agent has not said what its webhook serves.")),
    !!report?.reducedCoverage.length &&
      card("Where rules are weaker", "", h("ul.attention", {}, report.reducedCoverage.map((note) => h("li", {}, sentence(note))))),
  ];
}

/** @param {API.ClusterStatus} cluster */
function notices({ state, problem, report, breakGlass }) {
  const glass = breakGlass ?? report?.breakGlass;
  const tls = report?.tls;
  const reported = report?.problem;
  return [
    problem && notice(clusterLook(state).tone, sentence(problem.message), sentence(problem.remedy)),
    reported && reported.message !== problem?.message && notice("warn", `Last error: ${reported.message}`, sentence(reported.remedy)),
    // In that state the problem says it.
    state !== "STATE_BREAK_GLASS" && glass?.until && Date.parse(glass.until) > Date.now() &&
      notice("bad", `Break-glass is set, and ends ${fromNow(glass.until)}`, `${glass.user}: ${glass.reason}`),
    state !== "STATE_TLS_BLOCKED" && tls?.blockedReason && notice("warn", `TLS blocked: ${tls.blockedReason}`, sentence(tls.remedy)),
    report?.truncated && notice("idle", "The agent cut this report to fit its size limit", ""),
  ];
}

/** @param {API.ClusterStatus} cluster */
function probeStat({ connected, report, state, breakGlass }) {
  if (!connected || !report) return stat("Probe", "Unknown", "no current report");
  const until = (report.breakGlass ?? breakGlass)?.until;
  if (state === "STATE_BREAK_GLASS") return stat("Probe", "Suspended", until && ["enforcement resumes ", when(until)]);
  if (report.phase === "PHASE_ENFORCED") return stat("Probe", "Passing", report.enforcedSince && ["first proved ", when(report.enforcedSince)]);
  return stat("Probe", report.problem ? "Not passing" : "Waiting", report.problem?.reason ?? "for the change to be served");
}

/** @param {API.ClusterStatus} cluster */
function policyTable({ policies, report }) {
  if (policies.length === 0) return empty("policies", "No policy selects this cluster", "Nothing is enforced here.");
  const rejections = new Map(report?.rejections.map(({ revisionId, reason }) => [revisionId, reason]));
  return table(["Policy", "Revision", "State"], policies.map(({ policy, revisionId, revisionNumber, shadow, state }) => [
    policyLink(policy, revisionNumber),
    [`${revisionNumber} `, shadow && chips(["shadow"])],
    lines(stateBadge(state), rejections.get(revisionId)),
  ]));
}
