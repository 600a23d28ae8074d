// Who was refused what, and why.
import { h } from "../dom.js";
import { href } from "../route.js";
import { actionLook } from "../states.js";
import { lines, table } from "./layout.js";
import { badge, chips, clusterLink, ruleLink, when } from "./values.js";

/** @param {API.Denial[]} denials */
export const denialTable = (denials) =>
  table(["Request.wide", "Action", "Rule", "User", "Cluster"], denials.map((denial) => [
    lines(request(denial), h("span.message", {}, denial.message)),
    lines(badge(actionLook(denial.action)), chips(qualifiers(denial))),
    lines(ruleLink(denial.policy, denial.rule, denial.revisionNumber), `${denial.policy} · revision ${denial.revisionNumber}`),
    user(denial.user),
    lines(clusterLink(denial.cluster), when(denial.time)),
  ]));

/** @param {string} name */
function user(name) {
  const [, namespace, account] = /^system:serviceaccount:([^:]+):(.+)$/.exec(name) ?? [];
  return lines(h("a.plain", { href: href("denials", "", { user: name }), title: name }, account ?? name), account && `service account in ${namespace}`);
}

/** @param {API.Denial} denial */
const request = ({ operation, kind, namespace, name }) =>
  [h("span.verb", {}, operation), " ", kind, " ", h("b", {}, namespace && `${namespace}/`, name)];

/** @param {API.Denial} denial */
const qualifiers = ({ shadow, dryRun, error }) => [shadow && "shadow", dryRun && "dry run", error && "rule error"].filter((word) => word !== false);
