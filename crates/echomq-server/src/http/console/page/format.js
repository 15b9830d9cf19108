// Numbers, sizes and times as people read them.

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US");

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} perSecond */
export const rate = (perSecond) =>
  perSecond ? `${perSecond.toLocaleString("en-US", { maximumSignificantDigits: 2 })}/s` : "idle";

/**
 * @param {number} amount
 * @param {[number, string][]} units From the smallest.
 */
function scaled(amount, units) {
  const [size, name] = units.findLast(([size]) => amount >= size) ?? units[0];
  return `${(amount / size).toLocaleString("en-US", { maximumFractionDigits: amount < 10 * size ? 1 : 0 })} ${name}`;
}

/** @param {number} size */
export const bytes = (size) => scaled(size, ["B", "KiB", "MiB", "GiB", "TiB"].map((name, n) => [1024 ** n, name]));

/** @param {number} ms */
export const duration = (ms) => scaled(Math.max(ms, 0), [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);

/** The end of the year 9998. A writer may choose ids that are no time at all. */
export const LAST_MS = Date.UTC(9999, 0);

/** @param {number} ms */
export const instant = (ms) => (ms <= LAST_MS ? new Date(ms).toISOString().slice(0, -1).replace("T", " ") : "–");

/** @param {string} entry An id as the server has it, which starts with its milliseconds. */
export const msOf = (entry) => parseInt(entry);

/** @param {string} entry */
export const withTime = (entry) => `${entry} (${instant(msOf(entry))})`;

/** @param {number | null} number */
export const countIfKnown = (number) => (number === null ? "unknown" : count(number));

/**
 * An instant with only the digits that differ across an axis.
 * @param {number} ms
 * @param {number} span
 */
export function tick(ms, span) {
  const [start, end] = span > 20 * 864e5 ? [0, 10] : span > 36e5 ? [5, 16] : span > 2e4 ? [11, 19] : [11, 23];
  return instant(ms).slice(start, end);
}
