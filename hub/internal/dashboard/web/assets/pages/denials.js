import { api } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { activeFilters, choice, isFiltered, pager, searchBox, toolbar } from "../parts/controls.js";
import { denialTable } from "../parts/denial-table.js";
import { empty, nothingMatches, pageHeader, stat } from "../parts/layout.js";

/** @type {import("../pages.js").Page} */
export async function denialsPage({ query: { search, action, cluster, policy, rule, namespace, user, revisionId, page } }) {
  const list = await api.denials({ search, action, cluster, policy, rule, namespace, user, revisionId, pageToken: page, pageSize: 50 });
  const scope = `all time, ${policy ? `by ${policy} ` : ""}in ${cluster || "the fleet"}`;
  return [
    pageHeader("Denials", "Recent requests that a rule denied, warned about or audited, the newest first."),
    h("div.stats", {},
      stat("Denied", number(list.denied), scope),
      stat("Warned", number(list.warned), scope),
      stat("Audited", number(list.audited), scope),
      stat("Records dropped", number(list.dropped), "counted, but too many to keep")),
    toolbar(
      searchBox("Search objects, users, rules and messages"),
      choice("action", [["", "All"], ["Deny", "Denied"], ["Warn", "Warned"], ["Audit", "Audited"]]),
      activeFilters("cluster", "policy", "rule", "namespace", "user", "revisionId")),
    h("section.card", {}, list.denials.length > 0
      ? [denialTable(list.denials), pager(`${count(list.denials.length, "record")} on this page`, list.nextPageToken)]
      : isFiltered() ? nothingMatches() : empty("denials", "No denials yet", "A request that a guard rail objects to appears here within seconds.")),
  ];
}
