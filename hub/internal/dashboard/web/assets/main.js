// Loads the page that the address names, and loads it again when the fleet changes.
import { APIError, adoptLinkSession, api, isSignedOut } from "./api.js";
import { h, patch } from "./dom.js";
import { listenForShortcuts } from "./keys.js";
import { follow } from "./live.js";
import { sectionOf } from "./pages.js";
import { currentRoute } from "./route.js";
import { banners, failure, frame, sidebar, skeleton } from "./shell.js";
import { readSignInInfo, signInPage } from "./sign-in.js";
import { restoreTheme } from "./theme.js";

/** Relative times and expiry warnings age even when nothing changes. */
const ageingInterval = 30_000;
const restAfterRefresh = 750;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
/** @type {import("./shell.js").ShellState} */
const state = { connection: "connecting", error: "" };
let signedOut = false;
/** The address whose data is on screen. @type {string | undefined} */
let shown;
/** Numbers the loads, so that a slow answer never replaces a later one. */
let latestLoad = 0;
let refreshing = false;
/** What has changed since it was last read. */
const due = { page: true, frame: false };

/** Updates the element that has the same ID. @param {HTMLElement} element */
function update(element) {
  const current = document.getElementById(element.id);
  if (current) patch(current, element);
}

function draw() {
  update(sidebar(state, currentRoute()));
  update(banners(state));
}

async function signOut() {
  if (signedOut) return;
  signedOut = true;
  app.replaceChildren(signInPage(await readSignInInfo()));
}

async function readPage() {
  const route = currentRoute();
  const section = sectionOf(route);
  const page = route.name ? section?.item : section?.list;
  if (!page) throw new APIError(404, "there is no such page");
  document.title = `${route.name || section?.title} · Hookfleet`;
  return page(route);
}

async function load() {
  const thisLoad = ++latestLoad;
  const address = location.hash;
  const [page, overview] = await Promise.allSettled([readPage(), api.overview()]);
  if (thisLoad !== latestLoad || signedOut) return;

  if (overview.status === "fulfilled") state.overview = overview.value;
  if (page.status === "fulfilled") {
    setContent(page.value, address);
  } else if (isSignedOut(page.reason)) {
    return signOut();
  } else if (shown === address && page.reason.status !== 404) {
    state.error = page.reason.message;
    draw();
  } else {
    setContent(failure(page.reason, load), undefined);
  }
}

/** @param {import("./dom.js").Child} content @param {string | undefined} address */
function setContent(content, address) {
  const arrived = shown !== address;
  shown = address;
  state.error = "";
  draw();
  update(h("div.page", { id: "page" }, content));
  if (arrived) document.querySelector(".target")?.scrollIntoView({ block: "start" });
}

/** Reads again at once, or after the rest that follows each reading, so that a busy fleet does not flood the hub. */
async function refresh() {
  if (refreshing || signedOut || document.hidden) return;
  refreshing = true;
  while (due.page || due.frame) {
    const reading = due.page ? load() : loadFrame();
    due.page = due.frame = false;
    await reading;
    await new Promise((resolve) => setTimeout(resolve, restAfterRefresh));
  }
  refreshing = false;
}

async function loadFrame() {
  state.overview = await api.overview().catch(() => state.overview);
  draw();
}

/** @param {HashChangeEvent} event */
function navigate({ oldURL, newURL }) {
  if (signedOut) return;
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) {
    setContent(skeleton(), undefined);
    scrollTo(0, 0);
    document.getElementById("main")?.focus({ preventScroll: true });
  }
  load();
}

adoptLinkSession();
restoreTheme();
listenForShortcuts();
addEventListener("hashchange", navigate);
setInterval(() => {
  due.page = true;
  refresh();
}, ageingInterval);
app.append(frame());
setContent(skeleton(), undefined);
refresh();
readSignInInfo().then((info) => {
  state.user = info.user;
  draw();
});
follow({
  changed(change) {
    if (state.connection !== "live") {
      state.connection = "live";
      draw();
    }
    due.page ||= !!state.error || !!sectionOf(currentRoute())?.follows.some((topic) => change[topic]);
    due.frame ||= change.clusters || change.policies;
    refresh();
  },
  lost(error) {
    state.connection = "lost";
    if (isSignedOut(error)) signOut();
    else draw();
  },
});
