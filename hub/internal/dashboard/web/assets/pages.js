// Which page answers which address.
import { clusterPage } from "./pages/cluster.js";
import { clustersPage } from "./pages/clusters.js";
import { denialsPage } from "./pages/denials.js";
import { hardeningPage } from "./pages/hardening.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { policyPage } from "./pages/policy.js";
import { tlsPage } from "./pages/tls.js";
import { violationsPage } from "./pages/violations.js";

/** @typedef {(route: import("./route.js").Route) => Promise<import("./dom.js").Child>} Page */

/**
 * @typedef {object} Section
 * @property {string} path
 * @property {string} title
 * @property {string} key pressed after g, goes here
 * @property {import("./parts/icons.js").IconName} icon
 * @property {(keyof API.WatchResponse)[]} follows the changes after which its pages are read again
 * @property {Page} list
 * @property {Page} [item]
 */

/** @type {Section[]} */
export const sections = [
  { path: "", title: "Overview", key: "o", icon: "overview", follows: ["clusters", "policies", "denials"], list: overviewPage },
  { path: "clusters", title: "Clusters", key: "c", icon: "clusters", follows: ["clusters", "policies", "denials"], list: clustersPage, item: clusterPage },
  { path: "policies", title: "Policies", key: "p", icon: "policies", follows: ["clusters", "policies"], list: policiesPage, item: policyPage },
  { path: "denials", title: "Denials", key: "d", icon: "denials", follows: ["denials"], list: denialsPage },
  { path: "violations", title: "Violations", key: "v", icon: "warning", follows: ["clusters", "findings"], list: violationsPage },
  { path: "tls", title: "TLS", key: "t", icon: "lock", follows: ["clusters", "findings"], list: tlsPage },
  { path: "hardening", title: "Hardening", key: "h", icon: "shield", follows: ["clusters", "findings"], list: hardeningPage },
];

/** @param {import("./route.js").Route} route */
export const sectionOf = (route) => sections.find((section) => section.path === route.section);
