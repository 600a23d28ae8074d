// Denials over time, as stacked bars.
import { h, svg } from "../dom.js";
import { number, sum, timeOfDay } from "../format.js";
import { choice } from "./controls.js";
import { card } from "./layout.js";

/** @type {{field: "denied" | "warned" | "audited", label: string, tone: import("../states.js").Tone}[]} */
const series = [
  { field: "denied", label: "Denied", tone: "bad" },
  { field: "warned", label: "Warned", tone: "warn" },
  { field: "audited", label: "Audited", tone: "busy" },
];

/** @param {API.DenialPeriod[]} periods */
export function denialChart(periods) {
  const highest = Math.max(...periods.map((period) => sum(series, ({ field }) => period[field])));
  const top = roundUp(highest);
  const ticks = [0, 15, 30, 45].map((i) => timeOfDay(periods[i].start ?? ""));
  return card("Denials over time", choice("hours", [["", "1 hour"], ["6", "6 hours"], ["24", "24 hours"]]),
    h("div.body", {},
      h("div.chart", {},
        h("div.y-axis", {}, [top, top / 2, 0].map((value) => h("span", {}, number(value)))),
        svg("svg", { role: "img", "aria-label": "Denials over time; the totals follow" },
          ["0", "50%", "100%"].map((y) => svg("line", { x2: "100%", y1: y, y2: y })),
          periods.map((period, i) => bar(period, i, periods.length, top)),
          highest === 0 && svg("text", { x: "50%", y: "32%" }, "Nothing was denied in this period")),
        h("div.x-axis", {}, [...ticks, "now"].map((tick) => h("span", {}, tick)))),
      h("div.legend", {}, series.map(({ field, label, tone }) =>
        h(`span.${tone}`, {}, h("i.dot"), label, h("b", {}, number(sum(periods, (period) => period[field]))))))));
}

/** The top of the axis, whose half is a round number too. @param {number} value */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(4, Math.ceil(value / (2 * magnitude)) * 2 * magnitude);
}

/** @param {API.DenialPeriod} period @param {number} index @param {number} bars @param {number} top */
function bar(period, index, bars, top) {
  const slot = 100 / bars;
  let y = 100;
  return svg("g", {},
    svg("title", {}, `${timeOfDay(period.start ?? "")}  ${series.map(({ field }) => `${number(period[field])} ${field}`).join(", ")}`),
    svg("rect.slot", { x: `${index * slot}%`, width: `${slot}%`, height: "100%" }),
    series.filter(({ field }) => Number(period[field])).map(({ field, tone }) => {
      const height = Math.max(0.75, (Number(period[field]) / top) * 100);
      y -= height;
      return svg(`rect.${tone}`, { x: `${(index + 0.16) * slot}%`, width: `${slot * 0.68}%`, y: `${y}%`, height: `${height}%`, rx: 1.5 });
    }));
}
