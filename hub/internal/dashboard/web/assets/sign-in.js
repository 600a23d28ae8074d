// The page for a browser without a session.
import { queryString, request } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { notice, prose } from "./parts/layout.js";
import { currentRoute, hrefWith } from "./route.js";
import { brand } from "./shell.js";

/** @typedef {{local?: boolean, oidc?: boolean, user?: string}} SignInInfo */

const refusals = new Map([
  ["unavailable", "The hub cannot reach the identity provider. Its log says why."],
  ["failed", "The sign-in did not complete. Try again; the hub's log says what went wrong."],
  ["not-allowed", "Your account may not view this fleet. An administrator can add it with `--oidc-allow`."],
]);

/** @returns {Promise<SignInInfo>} */
export const readSignInInfo = () => request("/auth/info").then((response) => response.json(), () => ({}));

/** @param {SignInInfo} info */
export function signInPage({ local, oidc }) {
  document.title = "Sign in · Hookfleet";
  const refusal = refusals.get(currentRoute().query["sign-in"] ?? "");
  const route = hrefWith({ "sign-in": "" }).slice(1);
  const ways = local
    ? h("p", {}, prose("Each link lets one browser in, once. Run `hubctl dashboard` for a new one."))
    : [oidc && [h("a.button.primary", { href: `/auth/oidc${queryString({ route })}` }, "Continue with single sign-on"), h("p.or", {}, "or")], tokenForm(!oidc)];
  return h("main.sign-in", {},
    brand(),
    h("section.card", {}, h("h1", {}, local ? "You need a new link" : "Sign in"), refusal && notice("bad", "Not signed in", refusal), ways));
}

/** @param {boolean} onlyWay */
function tokenForm(onlyWay) {
  const input = /** @type {HTMLInputElement} */ (h("input", { id: "token", type: "password", required: true, autocomplete: "off" }));
  const outcome = h("div", { role: "alert" });
  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    try {
      await request("/auth/token", { method: "POST", body: new URLSearchParams({ token: input.value }) });
      location.reload();
    } catch (error) {
      outcome.replaceChildren(notice("bad", "Not signed in", sentence(/** @type {Error} */ (error).message)));
    }
  }
  return h("form", { onsubmit: submit },
    h("label", { for: "token" }, "Viewer token"), input,
    h("p.second", {}, prose("An administrator makes one with `hubctl user create NAME --role viewer --token`.")),
    outcome, h(`button.${onlyWay ? "primary" : ""}`, {}, "Sign in with the token"));
}
