// Turns events into the text of a file, and hands that to the browser to save.

import { LAST_MS } from "./format.js";

/** @typedef {import("./answers.js").Entry & {attempts?: number, error?: string}} Entry A dead letter has the last two. */

/** @param {Entry} event */
const timeOf = ({ ms }) => (ms <= LAST_MS ? new Date(ms).toISOString() : null);

/**
 * The members are put together as text, so that numbers keep their digits.
 * @param {Entry} event
 * @param {string[]} [names] If these are given, other fields are left out.
 */
export function toJson(event, names) {
  const pairs = event.fields.flatMap(([name, text], place) => {
    if (names && !names.includes(name)) return [];
    // JSON has line breaks only as spacing, and an event must stay on one line.
    const value = event.json.includes(place) ? text.replace(/[\r\n]/g, " ") : JSON.stringify(text);
    return [[JSON.stringify(name), value]];
  });
  // A parser would keep only one value of a name that is repeated, so then the fields are a list, as in `emq read`.
  const hasRepeats = new Set(pairs.map(([name]) => name)).size < pairs.length;
  const fields = hasRepeats ? `[${pairs.map((pair) => `[${pair.join(",")}]`)}]` : `{${pairs.map((pair) => pair.join(":"))}}`;
  const { id, entry, attempts, error } = event;
  const head = JSON.stringify({ id, entry, time: timeOf(event), attempts, error });
  return `${head.slice(0, -1)},"fields":${fields}}`;
}

/**
 * @param {Entry[]} events
 * @param {string[]} names
 */
export function toJsonLines(events, names) {
  return events.map((event) => `${toJson(event, names)}\n`);
}

/**
 * @param {Entry[]} events
 * @param {string[]} names
 */
export function toCsv(events, names) {
  const areDeadLetters = events.some((event) => event.error !== undefined);
  const header = ["_id", "_time", ...(areDeadLetters ? ["_attempts", "_error"] : [])];
  // A stock client may repeat a field, and then each of its values has a column.
  const columns = names.flatMap((name) => {
    const repeats = events.reduce((most, event) => Math.max(most, valuesIn(event, name).length), 1);
    return Array.from({ length: repeats }, (_, place) => ({ name, place }));
  });
  for (const { name } of columns) header.push(unusedTitle(name, header));

  const rows = events.map((event) => {
    const failure = areDeadLetters ? [String(event.attempts), event.error ?? ""] : [];
    const values = columns.map(({ name, place }) => valuesIn(event, name)[place] ?? "");
    return [event.id, timeOf(event) ?? "", ...failure, ...values];
  });
  return [header, ...rows].map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
}

/**
 * @param {string} name
 * @param {string[]} titles
 */
function unusedTitle(name, titles) {
  let title = name;
  for (let number = 2; titles.includes(title); number += 1) title = `${name} (${number})`;
  return title;
}

/**
 * @param {Entry} event
 * @param {string} name
 */
export function valuesIn({ fields }, name) {
  return fields.filter(([given]) => given === name).map(([, text]) => text);
}

/** @param {string} text */
function csvCell(text) {
  const isNumber = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(text);
  // A spreadsheet would run such a cell as a formula, unless it has an apostrophe before it.
  const safe = /^([\t\r]|\s*[=+\-@])/.test(text) && !isNumber ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * @param {string} fileName
 * @param {string[]} lines
 */
export function save(fileName, lines) {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob(lines, { type: "application/octet-stream" }));
  anchor.download = fileName.replace(/[^\p{L}\p{N}._-]/gu, "_");
  anchor.click();
  // The browser starts to save a moment after the click.
  setTimeout(() => URL.revokeObjectURL(anchor.href), 10_000);
}
