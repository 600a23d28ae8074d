// The status API, which is all that the dashboard reads.

const sessionKey = "hookfleet.session";

export class APIError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const isSignedOut = (error) => error instanceof APIError && error.status === 401;

/** Takes the secret that hubctl's one-time link left in the address, and the link itself, out of sight. */
export function adoptLinkSession() {
  const secret = /^#session=(\w+)$/.exec(location.hash)?.[1];
  if (secret) localStorage.setItem(sessionKey, secret);
  if (secret || location.pathname !== "/") history.replaceState(null, "", "/");
}

/** @param {string} url @param {RequestInit} [options] */
export async function request(url, options) {
  const secret = localStorage.getItem(sessionKey);
  const response = await fetch(url, { ...options, headers: secret ? { Authorization: `Bearer ${secret}` } : {} });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new APIError(response.status, body.message ?? body.error?.message ?? `HTTP status ${response.status}`);
}

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

/** Leaves out empty values. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string[]} path @param {Query} query */
async function get(path, query = {}) {
  const url = `/api/v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
  return (await request(url, { signal: AbortSignal.timeout(20_000) })).json();
}

export const api = {
  /** @returns {Promise<API.GetOverviewResponse>} */
  overview: () => get(["overview"]),
  /** @returns {Promise<API.GetClusterMapResponse>} */
  clusterMap: () => get(["cluster-map"]),
  /** @param {Query} query @returns {Promise<API.ListClustersResponse>} */
  clusters: (query) => get(["clusters"], { ...query, brief: true }),
  /** @param {string} name @returns {Promise<Required<API.GetClusterResponse>>} */
  cluster: (name) => get(["clusters", name]),
  /** @param {Query} query @returns {Promise<API.ListPoliciesResponse>} */
  policies: (query) => get(["policies"], query),
  /** @param {string} name @returns {Promise<Required<API.GetPolicyResponse>>} */
  policy: (name) => get(["policies", name]),
  /** @param {string} name @returns {Promise<API.ListRevisionsResponse>} */
  revisions: (name) => get(["policies", name, "revisions"]),
  /** @param {string} name @param {number} number @returns {Promise<Required<API.GetRevisionResponse>>} */
  revision: (name, number) => get(["policies", name, "revisions", String(number)]),
  /** @param {string} name @param {number} to @returns {Promise<API.DiffRevisionsResponse>} */
  diff: (name, to) => get(["policies", name, "diff"], { to }),
  /** @param {Query} query @returns {Promise<API.ListDenialsResponse>} */
  denials: (query) => get(["denials"], query),
  /** @param {number} hours @returns {Promise<API.GetDenialSeriesResponse>} */
  denialSeries: (hours) => get(["denial-series"], { hours }),
  /** @param {Query} query @returns {Promise<API.ListViolationsResponse>} */
  violations: (query) => get(["violations"], query),
  /** @param {Query} query @returns {Promise<API.ListTLSReportsResponse>} */
  tlsReports: (query) => get(["tls-reports"], query),
  /** @param {Query} query @returns {Promise<API.ListHardeningReportsResponse>} */
  hardeningReports: (query) => get(["hardening-reports"], query),
};
