// A rollout, wave by wave.
import { h } from "../dom.js";
import { count, fromNow, number, sentence } from "../format.js";
import { href } from "../route.js";
import { rolloutLook } from "../states.js";
import { card, notice } from "./layout.js";
import { badge, meter } from "./values.js";

/** @param {API.PolicyStatus} policy */
export const revisionSummary = ({ stable, candidate }) =>
  candidate ? `${stable ? stable.number : "none"} → ${candidate.number}` : String(stable?.number ?? "");

/** @param {API.PolicyStatus} policy */
export function rolloutCard({ name, candidate, rollout }) {
  if (!candidate || !rollout) return undefined;
  const look = rolloutLook(rollout);
  const counts = rollout.counts;
  return card(`Rollout of ${name}, revision ${candidate.number}`, badge(look),
    h("div.body", {},
      rollout.reason && notice(look.tone, look.label, sentence(rollout.reason)),
      h("ol.waves", {}, rollout.waves.map((wave, i) => waveStep(wave, i, rollout))),
      counts && h("p.second", {},
        `In this stage it reviewed ${count(counts.reviewed, "request")}: `,
        h("a", { href: href("denials", "", { policy: name, revisionId: candidate.id }) }, `${number(counts.denied)} denied`),
        `, ${number(counts.warned)} warned, ${count(counts.errors, "error")}.`)));
}

/** @param {API.WaveStatus} wave @param {number} index @param {API.RolloutStatus} rollout */
function waveStep({ description, clusters, enforced, failed, offline }, index, rollout) {
  const current = index === rollout.wave && rollout.state !== "ROLLOUT_STATE_SHADOW";
  const passed = index < rollout.wave && rollout.state !== "ROLLOUT_STATE_ROLLED_BACK";
  const details = [
    `${number(enforced)} of ${number(clusters)} enforced`,
    failed && `${number(failed)} failed`,
    offline && `${number(offline)} offline`,
    current && rollout.soakEnds && `soak ends ${fromNow(rollout.soakEnds)}`,
  ];
  return h(`li.${current ? rolloutLook(rollout).tone : passed ? "good" : "idle"}`, { "aria-current": current && "step" },
    h("div.step", {}, h("span", {}, passed ? "✓" : index + 1), h("b", {}, sentence(description))),
    meter([
      { label: "Enforced", tone: "good", value: enforced },
      { label: "Failed", tone: "bad", value: failed },
      { label: "Offline", tone: "warn", value: offline },
    ], clusters),
    h("span.second", {}, details.filter(Boolean).join(" · ")));
}
