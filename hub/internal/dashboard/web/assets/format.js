// Words for numbers and times. The API sends 64-bit numbers as strings.

const numbers = new Intl.NumberFormat("en");
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** @param {number | string} value */
export const number = (value) => numbers.format(Number(value));

/** @param {number | string} value @param {string} one @param {string} many */
export const count = (value, one, many = `${one}s`) => `${number(value)} ${Number(value) === 1 ? one : many}`;

/** @template T @param {T[]} items @param {(item: T) => number | string} value */
export const sum = (items, value) => items.reduce((total, item) => total + Number(value(item)), 0);

/** @param {string} time */
export const timeOfDay = (time) => clock.format(new Date(time));

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const units = [["day", 86400], ["hour", 3600], ["minute", 60]];

/** Such as "5m ago" or "in 2d". @param {string} time */
export function fromNow(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit && size) return relative.format(Math.trunc(seconds / size), unit);
  return seconds > 5 ? "in under a minute" : "just now";
}

/** Capitalises a first word, but not a name such as kube-system or env=prod. @param {string} text */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
