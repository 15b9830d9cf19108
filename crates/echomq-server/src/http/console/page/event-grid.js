// Events as rows, with a choice of columns and a way to save them.

import { save, toCsv, toJsonLines, valuesIn } from "./export.js";
import { counted, instant } from "./format.js";
import { go, link, packList, unpackList } from "./route.js";
import { keep } from "./screen.js";
import { html, nothing } from "./vendor/lit-html.js";
import { button, grid } from "./widgets.js";

/**
 * @import { Entry } from "./answers.js"
 * @import { Route } from "./route.js"
 */

const DEFAULT_COLUMNS = 6;
const MOST_CHOICES = 300;
/** A cell shows one line, and the event's own view has the rest. */
const CELL_CHARACTERS = 200;

/** @param {Entry[]} events */
function fieldNames(events) {
  const names = new Set(/** @type {string[]} */ ([]));
  for (const { fields } of events) {
    for (const [name] of fields) names.add(name);
  }
  return [...names];
}

/**
 * @param {Entry[]} events
 * @param {Route} route
 */
function shownNames(events, { columns, stream, tab, by }) {
  if (columns) return unpackList(columns);
  // Columns keep the order in which they were first seen, so that they do not swap places as events come and go.
  const order = keep("column order", [stream, tab, by], () => ({ names: /** @type {string[]} */ ([]) }));
  const present = new Set(fieldNames(events));
  order.names = [...new Set([...order.names.slice(0, MOST_CHOICES), ...present])];
  return order.names.filter((name) => present.has(name)).slice(0, DEFAULT_COLUMNS);
}

/** @param {{id: string}} event */
export const eventLink = ({ id }) => html`<a href=${link({ event: id })}>${id}</a>`;

/**
 * @template {Entry} Row
 * @param {Row[]} events
 * @param {Route} route
 * @param {import("./widgets.js").Column<Row>[]} leadingColumns
 */
export function eventGrid(events, route, leadingColumns = []) {
  const names = shownNames(events, route);
  const hiddenIn = (/** @type {Row} */ event) => event.fields.filter(([name]) => !names.includes(name)).length;
  const rest = (/** @type {Row} */ event) =>
    hiddenIn(event) > 0 ? html`<a href=${link({ event: event.id })}>+${counted(hiddenIn(event), "field")}</a>` : nothing;

  /** @type {typeof leadingColumns} */
  const columns = [...leadingColumns, ["Id", eventLink, "mono"], ["Time", (event) => instant(event.ms), "mono muted"]];
  for (const name of names) {
    columns.push([name, (event) => html`<div class="value">${valuesIn(event, name).join(" · ").slice(0, CELL_CHARACTERS)}</div>`]);
  }
  if (events.some(hiddenIn)) columns.push(["", rest, "number"]);
  return grid(events, columns);
}

/**
 * @param {Entry[]} events
 * @param {Route} route
 * @param {{count: number, rows: () => Entry[]}} exported These may be more than the rows on screen.
 */
export function gridMenus(events, route, exported = { count: events.length, rows: () => events }) {
  const shown = shownNames(events, route);
  const choice = (/** @type {string} */ name) => {
    const isShown = shown.includes(name);
    const toggle = () => go({ columns: packList(isShown ? shown.filter((other) => other !== name) : [...shown, name]) });
    const isLast = isShown && shown.length === 1;
    return html`<label><input type="checkbox" .checked=${isShown} ?disabled=${isLast} @change=${toggle} />${name}</label>`;
  };
  const choices = [...new Set([...fieldNames(events), ...shown])].slice(0, MOST_CHOICES);

  /**
   * @param {string} extension
   * @param {typeof toCsv} toLines
   */
  const saveAs = (extension, toLines) => () => {
    const rows = exported.rows();
    // Fields are left out only if the visitor has chosen so.
    save(`${route.stream}.${extension}`, toLines(rows, route.columns ? shown : fieldNames(rows)));
  };
  return html`<details class="menu push" name="menu">
      <summary>Columns</summary>
      <div>${choices.map(choice)} ${button("Reset", Boolean(route.columns) && (() => go({ columns: null })))}</div>
    </details>
    <details class="menu" name="menu">
      <summary>Export</summary>
      <div>
        <span class="muted">Save ${counted(exported.count, "row")} as</span>
        ${button("JSON Lines", saveAs("jsonl", toJsonLines))} ${button("CSV", saveAs("csv", toCsv))}
      </div>
    </details>`;
}
