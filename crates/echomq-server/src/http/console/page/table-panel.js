// The latest event for each value of a field, as of an instant.

import { ask } from "./api.js";
import { boundBox, lastIdAt, msOfBound } from "./bounds.js";
import { eventGrid, gridMenus } from "./event-grid.js";
import { whereBox } from "./events-panel.js";
import { counted, instant } from "./format.js";
import { go, placeIn } from "./route.js";
import { keep, redraw } from "./screen.js";
import { conditionsIn } from "./search.js";
import { html } from "./vendor/lit-html.js";
import { PAGE_ROWS, answered, empty, gapAlert, notices, pager, textBox } from "./widgets.js";

/**
 * @import { Answers, Entry } from "./answers.js"
 * @import { Route } from "./route.js"
 * @import { Scene } from "./stream.js"
 */

const SLIDER_STEPS = 500;

/** @param {string | number | null} at */
const chooseInstant = (at) => go({ at, follow: null, offset: null });

/** @param {Scene} scene */
export function tablePanel({ route, pinned, startMs, endMs }) {
  const by = route.by ?? pinned.policy?.key_field ?? "";
  const lastMs = endMs - 1;
  // With no instant chosen, the table is as of the end of the window.
  const atEnd = route.to || !pinned.top ? lastIdAt(String(Math.max(lastMs, 0))) : pinned.top;
  const asked = {
    stream: pinned.name,
    by,
    as_of: lastIdAt(route.at) ?? atEnd,
    key: route.key,
    where: conditionsIn(route.where),
    offset: placeIn(route.offset),
    limit: PAGE_ROWS,
  };
  const advice = empty("Name a field", "The table has the latest event for each of its values.");
  return html`<div class="bar">
      ${textBox("Latest event by", by, (by) => go({ by, offset: null }), { placeholder: "field or path" })}
      ${boundBox("as of", "as_of", { bound: route.at, defaultMs: lastMs }, chooseInstant)}
      ${slider(startMs, lastMs, msOfBound(route.at) ?? lastMs)}
    </div>
    <div class="bar">${whereBox(route)}</div>
    ${by ? answered(ask("table", asked), (table) => rows(table, route)) : advice}`;
}

/**
 * @param {number} firstMs
 * @param {number} lastMs
 * @param {number} atMs
 */
function slider(firstMs, lastMs, atMs) {
  const span = lastMs - firstMs;
  const dragged = keep("slider", atMs, () => ({ ms: atMs }));
  const onInput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    dragged.ms = Math.round(firstMs + (span * target.valueAsNumber) / SLIDER_STEPS);
    redraw();
  };
  const step = span > 0 ? Math.round((SLIDER_STEPS * (dragged.ms - firstMs)) / span) : SLIDER_STEPS;
  return html`<input class="grow" type="range" max=${SLIDER_STEPS} aria-label="Instant" aria-valuetext=${instant(dragged.ms)}
      .value=${step} @input=${onInput} @change=${() => chooseInstant(dragged.ms)} />
    <output class="mono muted">${instant(dragged.ms).slice(0, 19)}</output>`;
}

/**
 * @param {Answers["table"]} table
 * @param {Route} route
 */
function rows({ events, keys, by, gaps, warnings }, route) {
  const sorted = events.map((event) => withFieldFirst(event, by));
  const table = html`<div class="bar"><span class="muted">${counted(keys, "key")}</span>${gridMenus(sorted, route)}</div>
    ${eventGrid(sorted, route)}`;
  return html`${notices(warnings)} ${gapAlert(gaps)}
    ${keys > 0 ? table : empty("No rows", html`No event up to this instant matches and has a field <code>${by}</code>.`)}
    ${pager(route, "offset", events.length, keys)}`;
}

/**
 * @param {Entry} event
 * @param {string} name
 * @returns {Entry}
 */
function withFieldFirst(event, name) {
  const isNamed = (/** @type {number} */ place) => Number(event.fields[place][0] === name);
  const places = [...event.fields.keys()].sort((a, b) => isNamed(b) - isNamed(a));
  return { ...event, fields: places.map((place) => event.fields[place]), json: event.json.map((place) => places.indexOf(place)) };
}
