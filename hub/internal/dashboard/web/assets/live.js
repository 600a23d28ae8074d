// Follows the watch stream, and says honestly when it cannot.
import { isSignedOut, request } from "./api.js";

/** The hub speaks every 15 seconds, so a longer silence is a dead connection. */
const silenceLimit = 40_000;
const retryDelay = 1500;

/** @typedef {{changed: (change: API.WatchResponse) => void, lost: (error: unknown) => void}} Listener */

/** Runs until the session ends. @param {Listener} listener */
export async function follow(listener) {
  for (;;) {
    await untilVisible();
    try {
      await readStream(listener);
    } catch (error) {
      if (document.hidden) continue;
      listener.lost(error);
      if (isSignedOut(error)) return;
      await new Promise((resolve) => setTimeout(resolve, retryDelay));
    }
  }
}

async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** @param {Listener} listener */
async function readStream(listener) {
  const stream = new AbortController();
  const stop = () => stream.abort();
  // A hidden tab gives its connection back: browsers allow only six to one HTTP/1.1 server.
  document.addEventListener("visibilitychange", stop, { signal: stream.signal });
  let silence = setTimeout(stop, silenceLimit);
  try {
    const response = await request("/api/v1/watch", { signal: stream.signal });
    for await (const line of lines(response)) {
      clearTimeout(silence);
      silence = setTimeout(stop, silenceLimit);
      const { result, error } = JSON.parse(line);
      if (error) throw new Error(error.message);
      listener.changed(result);
    }
    throw new Error("the hub ended the stream");
  } finally {
    clearTimeout(silence);
    stop();
  }
}

/** @param {Response} response */
async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const complete = (rest + value).split("\n");
    rest = complete.pop() ?? "";
    yield* complete;
  }
}
