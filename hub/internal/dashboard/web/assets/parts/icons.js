import { svg } from "../dom.js";

const ring = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

const paths = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  clusters: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  policies: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h4",
  denials: `${ring}M5.7 5.7l12.6 12.6`,
  warning: "M12 4l9.5 16h-19zM12 10.5v4M12 17.2v.1",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4M12 15v2",
  shield: "M12 3l8 3v6c0 4.4-3.2 7.7-8 9-4.8-1.3-8-4.6-8-9V6zM8.8 12l2.3 2.3 4.2-4.5",
  check: `${ring}M8.3 12.2l2.6 2.6 4.8-5.2`,
  clock: `${ring}M12 7.5V12l3 2`,
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16.2 16.2L21 21",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  exit: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  close: "M7 7l10 10M17 7L7 17",
};

/** @typedef {keyof typeof paths} IconName */

/** @param {IconName} name */
export const icon = (name) => svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: paths[name] }));
