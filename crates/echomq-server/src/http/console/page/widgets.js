// The pieces that the pages are made of.

import { count, counted, duration, withTime } from "./format.js";
import { watchForOutage } from "./outage.js";
import { go, placeIn } from "./route.js";
import { keep } from "./screen.js";
import { html, nothing } from "./vendor/lit-html.js";

/**
 * @import { Gap, Policy } from "./answers.js"
 * @import { Answer, ApiError } from "./api.js"
 * @import { Route } from "./route.js"
 */

/**
 * @template Row
 * @typedef {[title: unknown, cell: (row: Row) => unknown, style?: string]} Column
 */

export const PAGE_ROWS = 50;

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function grid(rows, columns) {
  const titles = columns.map(([title, , style]) => html`<th class=${style === "number" ? style : ""}>${title}</th>`);
  const cells = (/** @type {Row} */ row) => columns.map(([, cell, style = ""]) => html`<td class=${style}>${cell(row)}</td>`);
  return html`<div class="scroll" tabindex="0">
    <table>
      <thead><tr>${titles}</tr></thead>
      <tbody>${rows.map((row) => html`<tr>${cells(row)}</tr>`)}</tbody>
    </table>
  </div>`;
}

/**
 * Shows an answer once it is there, or else why it is not.
 * @template Value
 * @param {Answer<Value>} answer
 * @param {(value: Value) => unknown} show
 */
export function answered({ value, error, isLoading }, show) {
  const waiting = error ? nothing : html`<p class="empty">Loading…</p>`;
  return html`${errorAlert(error)}<div aria-busy=${isLoading}>${value ? show(value) : waiting}</div>`;
}

/** @param {ApiError | undefined} error An outage that the whole page tells of is not told again. */
export function errorAlert(error) {
  return !error || (error.isOutage && watchForOutage().cause) ? nothing : alert(error.message);
}

/** @param {[label: string, figure: string, note: string, isTrouble?: boolean][]} figures */
export function stats(figures) {
  const cells = figures.map(
    ([label, figure, note, isTrouble]) =>
      html`<div><dt>${label}</dt><dd><b class=${isTrouble ? "bad" : ""}>${figure}</b><small>${note}</small></dd></div>`,
  );
  return html`<dl class="stats card">${cells}</dl>`;
}

/**
 * A text box with a label. What it shows comes from the URL, and what is typed is kept until that changes.
 * @param {string} label
 * @param {string} value
 * @param {(text: string) => void} onChange
 * @param {{placeholder?: string, style?: string, isDisabled?: boolean}} [options]
 */
export function textBox(label, value, onChange, { placeholder, style = "", isDisabled } = {}) {
  const changed = (/** @type {{target: HTMLInputElement}} */ { target }) => onChange(target.value.trim());
  return html`<label class=${style}>
    <span>${label}</span>
    <input spellcheck="false" placeholder=${placeholder ?? ""} ?disabled=${isDisabled} .value=${value} @change=${changed} />
  </label>`;
}

/**
 * @param {string} label
 * @param {(() => void) | false} action With none, the button is disabled.
 */
export const button = (label, action) => html`<button ?disabled=${!action} @click=${action || nothing}>${label}</button>`;

/**
 * Moves through a list whose place the URL holds under `name`.
 * @param {Route} route
 * @param {string} name
 * @param {number} shown
 * @param {number} total
 */
export function pager(route, name, shown, total) {
  const place = placeIn(route[name]);
  if (place === 0 && shown >= total) return nothing;
  // A page of large rows is short, so the way back is remembered.
  const earlierPlaces = keep(`pager ${name}`, null, () => /** @type {Map<number, number>} */ (new Map()));
  const previous = () => go({ [name]: (earlierPlaces.get(place) ?? Math.max(Math.min(place, total) - PAGE_ROWS, 0)) || null });
  const next = () => {
    earlierPlaces.set(place + shown, place);
    go({ [name]: place + shown });
  };
  const range = shown > 0 ? `${count(place + 1)}–${count(place + shown)} of ${count(total)}` : "Past the end of the list";
  return html`<div class="bar pager">
    <span class="muted push">${range}</span>
    ${button("← Previous", place > 0 && previous)} ${button("Next →", shown > 0 && place + shown < total && next)}
  </div>`;
}

/** @param {[title: string, href: string, isCurrent: boolean][]} views */
export function tabs(views) {
  const links = views.map(([title, href, isCurrent]) => html`<a href=${href} aria-current=${isCurrent}>${title}</a>`);
  return html`<nav class="tabs" aria-label="Views">${links}</nav>`;
}

export const legend = () =>
  html`<span class="legend push"><i class="archived"></i>Archive only<i class="live"></i>In memory</span>`;

/**
 * @param {string} title
 * @param {unknown} [advice]
 */
export const empty = (title, advice) => html`<div class="empty"><strong>${title}</strong><p>${advice}</p></div>`;

/** @param {string} message */
export const alert = (message) => html`<p class="alert" role="alert">${message}</p>`;

/** @param {string[] | undefined} warnings */
export const notices = (warnings = []) => warnings.map((warning) => html`<p class="alert warning">${warning}</p>`);

/** @param {number} number Of things that should not be. */
export const trouble = (number) => html`<span class=${number ? "bad" : "muted"}>${count(number)}</span>`;

/** @param {string | null} error */
export const errorText = (error) => html`<div class="error">${error}</div>`;

/**
 * @param {Gap[]} gaps
 * @param {string} [heading]
 */
export function gapAlert(gaps, heading = "History is missing") {
  if (gaps.length === 0) return nothing;
  const [{ count, after, through, cause }, ...rest] = gaps;
  const first = `${count === null ? "events" : counted(count, "event")} after ${withTime(after)} through ${withTime(through)}`;
  const more = rest.length ? `, and ${counted(rest.length, "more gap")}` : "";
  return alert(`${heading}: ${first}, ${cause.replace("_", " ")}${more}.`);
}

/**
 * @param {{policy: Policy | null, oldest_unarchived_ms: number | null}} stream
 * @param {number} nowMs
 */
export function unarchivedAge({ policy, oldest_unarchived_ms }, nowMs) {
  if (!policy || policy.discard) return "–";
  return oldest_unarchived_ms === null ? "none" : duration(nowMs - oldest_unarchived_ms);
}

/** @param {string} word Returns it as a shell would need it, for a command that someone may paste. */
export const shellWord = (word) => (/^[\w:/.@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
