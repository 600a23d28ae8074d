// One kind of report across the fleet.
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { stat } from "./layout.js";

/** @param {API.ReportSummary | undefined} summary @param {string} problems what they are called in this report */
export const reportSummary = (summary, problems) =>
  summary && h("div.stats", {},
    stat(problems, number(summary.problems), "in the latest reports"),
    stat("Clusters affected", number(summary.clustersWithProblems), `of ${count(summary.clusters, "cluster")}`),
    stat("Partly examined", number(summary.clustersIncomplete), "may hold more"),
    stat("Not examined", number(summary.clustersWithoutReport), "have sent no report"));
