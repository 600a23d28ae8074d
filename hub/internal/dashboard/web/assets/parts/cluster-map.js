// Every cluster at a glance, the worst first.
import { h, svg } from "../dom.js";
import { count } from "../format.js";
import { href } from "../route.js";
import { clusterLook, worstFirst } from "../states.js";

/** Above this, names no longer fit. */
const mostTiles = 24;
/** Above this, round corners are too small to see and slow to draw. */
const mostRounded = 1000;

/** @param {API.ClusterGroup[]} groups */
export function clusterMap(groups) {
  const clusters = worstFirst(groups).flatMap(({ state, clusters }) => clusters.map((name) => ({ name, ...clusterLook(state) })));
  if (clusters.length > mostTiles) return grid(clusters);
  return h("div.tiles", {}, clusters.map(({ name, label, tone }) =>
    h(`a.tile.${tone}`, { href: href("clusters", name), title: name }, h("b", {}, name), h("span", {}, h("i.dot"), label))));
}

/** Draws one path for each colour, since ten thousand elements would be slow. @param {({name: string} & import("../states.js").Look)[]} clusters */
function grid(clusters) {
  const columns = Math.max(16, Math.ceil(Math.sqrt(clusters.length * 2.6)));
  const rows = Math.ceil(clusters.length / columns);
  const rounded = clusters.length <= mostRounded;
  const square = rounded ? "m2 2h6v6h-6z" : "m1 1h8v8h-8z";
  /** @type {Record<string, string>} */
  const paths = {};
  clusters.forEach(({ tone }, i) => {
    paths[tone] = `${paths[tone] ?? ""}M${(i % columns) * 10} ${Math.floor(i / columns) * 10}${square}`;
  });

  /** @param {MouseEvent & {currentTarget: Element}} event */
  function clusterAt({ currentTarget, clientX, clientY }) {
    const { left, top, width } = currentTarget.getBoundingClientRect();
    const size = width / columns;
    return clusters.at(Math.floor((clientY - top) / size) * columns + Math.floor((clientX - left) / size));
  }
  /** @param {MouseEvent & {currentTarget: Element}} event */
  function onmousemove(event) {
    const cluster = clusterAt(event);
    event.currentTarget.nextSibling?.firstChild?.replaceWith(cluster ? `${cluster.name}: ${cluster.label}` : hint);
  }
  /** @param {MouseEvent & {currentTarget: Element}} event */
  function onclick(event) {
    const cluster = clusterAt(event);
    if (cluster) location.hash = href("clusters", cluster.name);
  }
  const hint = "One square is one cluster. Point at it for its name.";
  return h(`div.grid-map.${rounded ? "rounded" : ""}`, {},
    svg("svg", { viewBox: `0 0 ${columns * 10} ${rows * 10}`, role: "img", "aria-label": `${count(clusters.length, "cluster")} by state`, onmousemove, onclick },
      Object.entries(paths).map(([tone, d]) => svg(`path.${tone}`, { d }))),
    h("p.second", {}, hint));
}
