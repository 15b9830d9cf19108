// A stream's page: its figures, its chart and window, and one of three panels.

import { REFRESH_MS, ask } from "./api.js";
import { boundBox, msOfBound } from "./bounds.js";
import { Chart } from "./chart.js";
import { eventsPanel } from "./events-panel.js";
import { LAST_MS, bytes, count, counted, duration, instant, rate, withTime } from "./format.js";
import { groupList } from "./group.js";
import { FIRST_PAGE, current, go, link } from "./route.js";
import { keep, redraw } from "./screen.js";
import { conditionsIn } from "./search.js";
import { tablePanel } from "./table-panel.js";
import { Tail } from "./tail.js";
import { html, nothing } from "./vendor/lit-html.js";
import { alert, answered, button, errorAlert, gapAlert, legend, stats, tabs, textBox, unarchivedAge } from "./widgets.js";

/**
 * @import { Policy, Stream } from "./answers.js"
 * @import { Route, Values } from "./route.js"
 *
 * @typedef {object} Scene What the panels are drawn from.
 * @property {Route} route
 * @property {Stream} now The stream's latest figures.
 * @property {Stream} pinned Its figures as of the view, which holds still while it is being read.
 * @property {() => void} showNewest Brings the view up to now.
 * @property {Tail | undefined} tail It is there while the stream is being followed.
 * @property {number} startMs
 * @property {number} endMs
 */

const BUCKETS = 96;
/** Counting a long stream costs far more than a page of it, so a followed chart is redrawn less often. */
const REDRAW_MS = 5000;

const PANELS = [
  { id: "events", title: "Events", draw: eventsPanel },
  { id: "table", title: "Table", draw: tablePanel },
  { id: "groups", title: "Groups", draw: (/** @type {Scene} */ { now }) => groupList(now) },
];

/** @param {Values} bounds */
function chooseWindow(bounds) {
  const { from, to, at } = { ...current(), ...bounds };
  const [fromMs, toMs, atMs] = [from, to, at].map((bound) => msOfBound(String(bound)));
  // The table's instant stays only if it lies within the new window.
  const isInside = atMs !== undefined && (fromMs ?? 0) <= atMs && atMs < (toMs ?? Infinity);
  go({ ...bounds, follow: null, at: isInside ? at : null, ...FIRST_PAGE });
}

/**
 * @param {string} name
 * @param {Route} route
 */
export function streamPage(name, route) {
  const stream = ask("stream", { stream: name }, { everyMs: REFRESH_MS });
  // The tail is kept here, so that it outlasts a look at another panel, and a time when the stream cannot be shown.
  const followed = { stream: name, key: route.key, where: conditionsIn(route.where) };
  // It starts at the last top that the page saw, so that it misses nothing while it is still connecting.
  const after = stream.value && (stream.value.top ?? "0-0");
  const tail = route.follow ? keep("tail", followed, (signal) => new Tail({ ...followed, after }, signal)) : undefined;
  return html`<div>
      <a href="#">← Overview</a>
      <h1>${name}</h1>
      <p class="muted">${stream.value && describe(stream.value.policy)}</p>
    </div>
    ${answered(stream, (now) => body(sceneOf(now, route, tail)))}`;
}

/**
 * @param {Stream} now
 * @param {Route} route
 * @param {Tail | undefined} tail
 * @returns {Scene}
 */
function sceneOf(now, route, tail) {
  // A new question is about the stream as it is then.
  const question = [now.name, route.follow, route.from, route.to, route.key, route.where, route.tab];
  const pin = keep("pin", question, () => ({ stream: now }));
  const isOld = now.now_ms - pin.stream.now_ms >= REDRAW_MS;
  if (pin.stream.total === 0 || (route.follow && isOld)) pin.stream = now;

  const pinned = pin.stream;
  const startMs = Math.min(msOfBound(route.from) ?? pinned.first_ms ?? pinned.top_ms ?? 0, LAST_MS - 1);
  const endMs = Math.min(msOfBound(route.to) ?? Math.max(pinned.top_ms ?? 0, startMs) + 1, LAST_MS);
  const showNewest = () => {
    pin.stream = now;
    go(FIRST_PAGE);
    redraw();
  };
  return { route, now, pinned, showNewest, tail, startMs, endMs };
}

/** @param {Scene} scene */
function body(scene) {
  const { now, route } = scene;
  const panel = PANELS.find(({ id }) => id === route.tab) ?? PANELS[0];
  const lostAfter = now.maybe_lost_after && withTime(now.maybe_lost_after);
  return html`<div class="stack">
    ${summary(now)} ${gapAlert(now.gaps)}
    ${lostAfter ? alert(`Its key was once deleted, or lost by the server. Events after ${lostAfter} may be gone.`) : nothing}
    ${timeline(scene)}
    <section class="card">
      ${tabs(PANELS.map(({ id, title }) => [title, link({ tab: id, offset: null }), id === panel.id]))} ${panel.draw(scene)}
    </section>
  </div>`;
}

/** @param {Scene} scene */
function timeline({ route, now, pinned, startMs, endMs }) {
  const chart = keep("chart", now.name, () => new Chart((from, to) => chooseWindow({ from, to })));
  // Two ids may lie within one millisecond, which is the least that the chart can show.
  const asked = { stream: now.name, from_ms: startMs, to_ms: Math.max(endMs, startMs + 1), buckets: BUCKETS, key: route.key };
  const histogram = ask("histogram", asked, { version: pinned.total });
  const keyField = now.policy?.key_field;
  const keyOptions = { placeholder: keyField ?? "no key field", style: "push", isDisabled: !keyField && !route.key };
  const wholeLog = () => chooseWindow({ from: null, to: null });
  return html`<section class="card">
    <div class="bar"><h2>Events over time</h2><span class="muted" aria-live="polite">${chart.readout()}</span>${legend()}</div>
    ${errorAlert(histogram.error)} ${endMs < startMs ? alert("The window ends before it starts.") : nothing}
    ${chart.draw(histogram.value, now)}
    <div class="bar">
      ${boundBox("From", "at", { bound: route.from, defaultMs: startMs }, (from) => chooseWindow({ from }))}
      ${boundBox("to", "at", { bound: route.to, defaultMs: endMs }, (to) => chooseWindow({ to }))}
      ${button("All time", Boolean(route.from || route.to) && wholeLog)}
      ${textBox("Key", route.key ?? "", (key) => go({ key, ...FIRST_PAGE }), keyOptions)}
    </div>
  </section>`;
}

/** @param {Stream} stream */
function summary(stream) {
  const since = stream.first_ms === null ? "none yet" : `since ${instant(stream.first_ms).slice(0, 16)}`;
  const unarchived = stream.total - stream.archived;
  return stats([
    ["Events", count(stream.total), since],
    ["In memory", count(stream.live), bytes(stream.live_bytes)],
    ["Archived", count(stream.archived), `${bytes(stream.archived_bytes)} in ${counted(stream.segments, "segment")}`],
    ["Rate", rate(stream.rate), "in the last minute"],
    ["Oldest unarchived", unarchivedAge(stream, stream.now_ms), unarchived > 0 ? `${count(unarchived)} only in memory` : "all archived"],
  ]);
}

/** @param {Policy | null} policy */
function describe(policy) {
  if (!policy) return "No policy: nothing is archived or trimmed.";
  const { max_len, max_age_ms, max_bytes, discard } = policy;
  const limits = [
    max_len === null ? [] : counted(max_len, "event"),
    max_age_ms === null ? [] : duration(max_age_ms),
    max_bytes === null ? [] : bytes(max_bytes),
  ].flat();
  const kept = limits.length ? `about ${limits.join(" or ")}` : "everything";
  return `Keeps ${kept} in memory, and ${discard ? "discards the rest" : "archives every event"}.`;
}
