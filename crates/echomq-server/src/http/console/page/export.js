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
  const members = event.fields.flatMap(([name, text], place) => {
    if (names && !names.includes(name)) return [];
    // JSON has line breaks only as spacing, and an event must stay on one line.
    const value = event.json.includes(place) ? text.replace(/[\r\n]/g, " ") : JSON.stringify(text);
    return [`${JSON.stringify(name)}:${value}`];
  });
  const { id, entry, attempts, error } = event;
  const head = JSON.stringify({ id, entry, time: timeOf(event), attempts, error });
  return `${head.slice(0, -1)},"fields":{${members.join(",")}}}`;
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
  const header = ["_id", "_time", ...(areDeadLetters ? ["_attempts", "_error"] : []), ...names];
  const rows = events.map((event) => {
    const failure = areDeadLetters ? [String(event.attempts), event.error ?? ""] : [];
    return [event.id, timeOf(event) ?? "", ...failure, ...names.map((name) => valueIn(event, name))];
  });
  return [header, ...rows].map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
}

/**
 * A stock client may repeat a field, and then each value is on a line of its own.
 * @param {Entry} event
 * @param {string} name
 */
export function valueIn({ fields }, name) {
  return fields.flatMap(([given, text]) => (given === name ? [text] : [])).join("\n");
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
