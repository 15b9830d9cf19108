// A stream's events, newest first: a page of the window, a search of it, or the live tail.

import { firstIdAt } from "./bounds.js";
import { eventGrid, gridMenus } from "./event-grid.js";
import { count, counted, instant, msOf } from "./format.js";
import { FIRST_PAGE, go } from "./route.js";
import { keep } from "./screen.js";
import { Search, conditionsIn } from "./search.js";
import { html, nothing } from "./vendor/lit-html.js";
import { button, empty, errorAlert, gapAlert, notices, textBox } from "./widgets.js";

/**
 * @import { Route } from "./route.js"
 * @import { Scene } from "./stream.js"
 * @import { Tail } from "./tail.js"
 */

/** @param {Route} route */
export function whereBox({ where = "" }) {
  const options = { placeholder: "amount>100 and user.country=SE", style: "grow" };
  return textBox("Where", where, (where) => go({ where, ...FIRST_PAGE }), options);
}

/** @param {Scene} scene */
export function eventsPanel(scene) {
  const { route } = scene;
  const toggleFollowing = () => go({ follow: !route.follow, from: null, to: null, ...FIRST_PAGE });
  const jump = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    go({ event: String(new FormData(event.target).get("id")).trim() });
  };
  return html`<div class="bar">
      ${whereBox(route)}
      <form @submit=${jump}><label><span>Go to id</span><input name="id" spellcheck="false" /></label></form>
      <button aria-pressed=${Boolean(route.follow)} @click=${toggleFollowing}>Follow live</button>
    </div>
    ${scene.tail ? liveTail(scene.tail, route) : pageOfEvents(scene)}`;
}

/** @param {Scene} scene */
function pageOfEvents(scene) {
  const { route, pinned } = scene;
  const { before, after, key } = route;
  const question = {
    stream: pinned.name,
    from: firstIdAt(route.from),
    after,
    to: before ?? firstIdAt(route.to),
    key,
    where: conditionsIn(route.where),
    reverse: !after,
  };
  const isNewestPage = !before && !after;
  const search = keep("search", [question, pinned.top], (signal) => new Search(question, signal));
  // Until the new page has its first answer, the last one stays, so that the window does not jump.
  const last = keep("last search", pinned.name, () => ({ search }));
  if (search.hasAnswer || search.state !== "running" || search.error) last.search = search;
  const shown = last.search;
  const events = shown.question.reverse ? shown.events : shown.events.toReversed();

  const isReady = shown === search && events.length > 0;
  const hasNewer = after ? Boolean(search.next) : !isNewestPage;
  const hasOlder = after ? true : Boolean(search.next);
  const newer = () => go(isReady ? { after: events[0].entry, before: null } : FIRST_PAGE);
  const older = () => go({ before: events.at(-1)?.entry, after: null });
  const advice = key || route.where ? "No event in this window matches." : "Pick a wider window, or follow live.";
  const none = shown.state === "done" && !shown.error ? empty("No events here", advice) : nothing;
  return html`<div class="bar">
      ${search.state === "done" || !route.where ? status(events.length) : progress(search, scene)} ${newEvents(scene)}
      ${gridMenus(events, route)} ${button("← Newer", hasNewer && newer)} ${button("Older →", isReady && hasOlder && older)}
    </div>
    ${errorAlert(search.error)} ${notices(shown.warnings)} ${gapAlert(shown.gaps)}
    <div aria-busy=${shown !== search}>${events.length > 0 ? eventGrid(events, route) : none}</div>`;
}

/** @param {number} events */
const status = (events) => (events > 0 ? html`<span class="muted">${counted(events, "event")}, newest first</span>` : nothing);

/**
 * @param {Search} search
 * @param {Scene} scene
 */
function progress(search, { startMs, endMs }) {
  const { next, question, events, state } = search;
  const share = next ? (msOf(next) - startMs) / Math.max(endMs - startMs, 1) : null;
  const done = share === null ? 0 : Math.min(Math.max(question.reverse ? 1 - share : share, 0), 1);
  const reached = next ? ` at ${instant(msOf(next)).slice(0, 19)}` : "";
  const isRunning = state === "running";
  return html`<progress aria-label="Search" .value=${done}></progress>
    <span class="muted">${isRunning ? "Searching" : "Stopped"}${reached}, with ${count(events.length)} found</span>
    ${button(isRunning ? "Stop" : "Go on", () => (isRunning ? search.stop() : search.resume()))}`;
}

/** @param {Scene} scene */
function newEvents({ route, now, pinned, showNewest }) {
  if (now.top === pinned.top || route.to) return nothing;
  // Where old events leave as new ones come, the totals say nothing.
  const isCounted = now.total > pinned.total && now.first_ms === pinned.first_ms;
  const news = isCounted ? counted(now.total - pinned.total, "new event") : "New events";
  return html`<button class="news" @click=${showNewest}>${news}${route.key || route.where ? " in the stream" : ""}</button>`;
}

/**
 * @param {Tail} tail
 * @param {Route} route
 */
function liveTail(tail, route) {
  const events = tail.page();
  const facts = [
    `${counted(tail.received, "event")} received`,
    tail.isPaused && `${count(tail.waiting())} since the pause`,
    tail.dropped > 0 && `the oldest ${count(tail.dropped)} are no longer held here`,
    !tail.isConnected && !tail.error?.isRefusal && "connecting…",
  ];
  return html`<div class="bar">
      ${button(tail.isPaused ? "Resume" : "Pause", () => (tail.isPaused ? tail.resume() : tail.pause()))}
      <span class=${tail.isConnected ? "muted pulse" : "muted"}>${facts.filter(Boolean).join(" · ")}</span>
      ${gridMenus(events, route, { count: tail.received - tail.dropped, rows: () => tail.all() })}
      ${button("← Newer", tail.hasNewer() && (() => tail.turn(1)))} ${button("Older →", tail.hasOlder() && (() => tail.turn(-1)))}
    </div>
    ${errorAlert(tail.error)} ${notices(tail.warnings)} ${gapAlert(tail.gaps)}
    ${events.length > 0 ? eventGrid(events, route) : empty("Waiting for events", "New ones appear here as they are appended.")}`;
}
