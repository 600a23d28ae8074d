// How each state is worded and coloured.

/** @typedef {"good" | "busy" | "warn" | "bad" | "held" | "idle"} Tone */
/** @typedef {{label: string, tone: Tone}} Look */

/** The worst first, which is the order in which they are shown. @type {Record<API.State, Look>} */
export const clusterStates = {
  STATE_NOT_ENFORCED: { label: "Not enforced", tone: "bad" },
  STATE_BREAK_GLASS: { label: "Break-glass", tone: "bad" },
  STATE_REJECTED: { label: "Rejected", tone: "bad" },
  STATE_STALE: { label: "Stale", tone: "warn" },
  STATE_TLS_BLOCKED: { label: "TLS blocked", tone: "warn" },
  STATE_HELD: { label: "Held", tone: "held" },
  STATE_PENDING: { label: "Pending", tone: "busy" },
  STATE_STORED: { label: "Stored", tone: "busy" },
  STATE_SERVING: { label: "Serving", tone: "busy" },
  STATE_ENFORCED: { label: "Enforced", tone: "good" },
  STATE_REVOKED: { label: "Revoked", tone: "idle" },
  STATE_UNSPECIFIED: { label: "Unknown", tone: "idle" },
};

/** @type {Record<API.RolloutState, Look>} */
const rolloutStates = {
  ROLLOUT_STATE_UNSPECIFIED: { label: "Unknown", tone: "idle" },
  ROLLOUT_STATE_COMPLETE: { label: "Rolled out", tone: "idle" },
  ROLLOUT_STATE_SHADOW: { label: "Shadow", tone: "held" },
  ROLLOUT_STATE_PROGRESSING: { label: "Progressing", tone: "busy" },
  ROLLOUT_STATE_SOAKING: { label: "Soaking", tone: "busy" },
  ROLLOUT_STATE_WAITING: { label: "Waiting", tone: "warn" },
  ROLLOUT_STATE_PAUSED: { label: "Paused", tone: "warn" },
  ROLLOUT_STATE_ROLLED_BACK: { label: "Rolled back", tone: "bad" },
};

/** A newer hub may know more states than this page. @param {API.State} state */
export const clusterLook = (state) => clusterStates[state] ?? clusterStates.STATE_UNSPECIFIED;

/** @param {API.RolloutStatus | undefined} rollout */
export const rolloutLook = (rollout) =>
  rolloutStates[rollout?.state ?? "ROLLOUT_STATE_COMPLETE"] ?? rolloutStates.ROLLOUT_STATE_UNSPECIFIED;

/** @param {string} action @returns {Look} */
export const actionLook = (action) => ({ label: action, tone: action === "Deny" ? "bad" : action === "Warn" ? "warn" : "busy" });

/** @template {{state: API.State}} T @param {T[]} items */
export function worstFirst(items) {
  const order = Object.keys(clusterStates);
  return items.toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
}

/** @param {API.StateCount[]} counts @param {Tone[]} tones */
export const clustersWithTone = (counts, ...tones) =>
  counts.reduce((total, { state, clusters }) => total + (tones.includes(clusterLook(state).tone) ? clusters : 0), 0);
