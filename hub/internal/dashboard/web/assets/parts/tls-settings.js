// A cluster's TLS settings, each with the policies that decided it.
import { h } from "../dom.js";
import { table } from "./layout.js";
import { chips, policyLink } from "./values.js";

/** @param {string} version */
export const versionName = (version) => version.replace(/^VersionTLS1(\d)$/, "TLS 1.$1");

/** @param {API.TLS | undefined} settings */
export const minimumVersion = (settings) => versionName(settings?.minVersion || "VersionTLS12");

/** @param {API.TLS | undefined} settings */
export const clientAuthMode = (settings) => settings?.clientAuth?.mode || "None";

/** @param {API.EffectiveTLS | undefined} effective */
export function tlsSettingsTable(effective) {
  const settings = effective?.settings;
  const { caConfigMap, caBundle, allowedNames = [] } = settings?.clientAuth ?? {};
  /** @type {[string, string[], import("../dom.js").Child][]} */
  const rows = [
    ["Minimum version", ["minVersion"], minimumVersion(settings)],
    ["TLS 1.2 cipher suites", ["cipherSuites"], settings?.minVersion !== "VersionTLS13" && (chips(settings?.cipherSuites ?? []) || "AEAD suites with forward secrecy")],
    ["Key exchanges", ["curvePreferences"], chips(settings?.curvePreferences ?? []) || "Go's defaults"],
    ["Client certificates", ["clientAuth", "clientAuth.mode"], clientAuthMode(settings)],
    ["Client CA", ["clientAuth", "clientAuth.caConfigMap", "clientAuth.caBundle"],
      caConfigMap ? `ConfigMap ${caConfigMap.namespace}/${caConfigMap.name}, key ${caConfigMap.key}` : caBundle && "Given in the policy"],
    ["Allowed client names", ["clientAuth", "clientAuth.allowedNames"], chips(allowedNames)],
    ["Certificate key", ["certificate", "certificate.keyType"], settings?.certificate?.keyType || "ECDSA-P256"],
    ["Certificate lifetime", ["certificate", "certificate.lifetime"], settings?.certificate?.lifetime],
    ["Insecure settings", ["allowInsecure"], settings?.allowInsecure && "Allowed"],
  ];
  return table(["Setting", "Value.wide", "Set by"], rows.filter(([, , value]) => value).map(([name, fields, value]) => {
    const policies = fields.flatMap((field) => effective?.sources[field]?.split(",") ?? []);
    return [name, value, policies.length ? policies.map((policy, i) => [i > 0 && ", ", policyLink(policy.trim())]) : h("span.muted", {}, "Default")];
  }));
}
