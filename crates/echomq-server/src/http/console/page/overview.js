// The overview: what needs attention, and every stream and job queue.

import { REFRESH_MS, ask } from "./api.js";
import { findings } from "./findings.js";
import { bytes, count, countIfKnown, counted, rate } from "./format.js";
import { go, link, linkTo, placeIn } from "./route.js";
import { html, nothing } from "./vendor/lit-html.js";
import { PAGE_ROWS, answered, empty, grid, legend, notices, pager, stats, textBox, trouble, unarchivedAge } from "./widgets.js";

/**
 * @import { Answers, ListedStream, Listing, Pattern, Reason, Sizes } from "./answers.js"
 * @import { Route } from "./route.js"
 */

/** @type {Record<Reason, string>} */
const REASONS = {
  gaps: "gaps",
  dead_letters: "dead letters",
  group_loss: "a group lost events",
  lag_unknown: "a group may have lost events",
  key_gone: "its key is gone",
  findings: "see the doctor",
};

/** @param {Route} route */
export function overviewPage(route) {
  const { pattern, attention, sort, descending } = route;
  const asked = { pattern, attention, sort, descending, offset: placeIn(route.offset), limit: PAGE_ROWS };
  const listing = ask("streams", asked, { everyMs: REFRESH_MS });
  const queues = ask("queues", {}, { everyMs: REFRESH_MS });
  const listed = listing.value;
  const place = listed && `${listed.server} · ${listed.archive ? `archived in ${listed.archive}` : "no archive"}`;
  const filter = (/** @type {string} */ text) => go({ pattern: text, offset: null });
  const toggle = () => go({ attention: !attention, offset: null });
  return html`<div><h1>Overview</h1><p class="muted">${place}</p></div>
    ${findings()} ${deadJobsAlert(queues.value)} ${listed ? summary(listed) : nothing}
    ${listed?.patterns.length ? patternCard(listed.patterns) : nothing}
    <section class="card" aria-label="Streams">
      <div class="bar">
        <h2>Streams</h2>
        ${textBox("Matching", pattern ?? "", filter, { placeholder: "key:chat:*" })}
        <button aria-pressed=${Boolean(attention)} @click=${toggle}>Needing attention</button>
        ${legend()}
      </div>
      ${answered(listing, (listing) => streamList(listing, route))}
    </section>
    <section class="card" aria-label="Job queues">
      <div class="bar"><h2>Job queues</h2></div>
      ${answered(queues, queueList)}
    </section>`;
}

/** @param {Answers["queues"] | undefined} answer The queues themselves may be far down the page. */
function deadJobsAlert(answer) {
  const failing = answer?.queues.filter((queue) => queue.dead > 0) ?? [];
  const links = failing.map(({ name }, place) => html`${place > 0 ? ", " : ""}<a href=${linkTo({ queue: name, state: "dead" })}>${name}</a>`);
  return failing.length > 0 ? html`<p class="alert">There are dead jobs in ${links}.</p>` : nothing;
}

/** @param {Listing} listing */
function summary({ sums }) {
  return stats([
    ["Events", count(sums.total), `in ${counted(sums.streams, "stream")}`],
    ["In memory", count(sums.live), bytes(sums.live_bytes)],
    ["Archived", count(sums.archived), `${bytes(sums.archived_bytes)} of Parquet`],
    ["Need attention", count(sums.attention), `of ${counted(sums.streams, "stream")}`, sums.attention > 0],
  ]);
}

/**
 * @param {Listing} listing
 * @param {Route} route
 */
function streamList({ streams, sums, complete, now_ms }, route) {
  const table = grid(streams, [
    [sortLink("Stream", "name", route), nameAndReasons],
    [sortLink("Where its events are", "live_bytes", route), tiers],
    [sortLink("Events", "total", route), (stream) => count(stream.total), "number"],
    ["Rate", (stream) => (stream.rate === null ? "–" : rate(stream.rate)), "number"],
    [sortLink("Oldest unarchived", "unarchived", route), (stream) => unarchivedAge(stream, now_ms), "number"],
    [sortLink("Group lag", "lag", route), slowestGroup, "number"],
  ]);
  return html`${notices(complete ? [] : ["Some streams have yet to be found or read, so this may be incomplete."])}
    ${sums.streams > 0 ? table : noStreams(route)} ${pager(route, "offset", streams.length, sums.streams)}`;
}

/** @param {Route} route */
function noStreams({ pattern, attention }) {
  if (attention) return empty("No stream needs attention");
  if (pattern) return empty("No stream matches", html`A pattern is like <code>shop/*</code>, or <code>key:chat:*</code> for raw keys.`);
  return empty("No streams yet", html`Make one with <code>emq append orders sku=A-1</code>`);
}

/**
 * @param {string} title
 * @param {string} order
 * @param {Route} route
 */
function sortLink(title, order, { sort, descending }) {
  const isCurrent = sort === order;
  // Figures start with the largest, which is the one that people look for.
  const href = link({ sort: order, descending: isCurrent ? !descending : order !== "name", offset: null });
  const arrow = descending ? " ↓" : " ↑";
  return html`<a href=${href} aria-current=${isCurrent}>${title}${isCurrent ? arrow : ""}</a>`;
}

/** @param {ListedStream} stream */
function nameAndReasons({ name, attention }) {
  const badge = (/** @type {Reason} */ reason) =>
    ["dead_letters", "group_loss", "lag_unknown"].includes(reason)
      ? html`<a class="badge" href=${linkTo({ stream: name, tab: "groups" })}>${REASONS[reason]}</a>`
      : html`<span class="badge">${REASONS[reason]}</span>`;
  return html`<div class="name"><a href=${linkTo({ stream: name })}>${name}</a>${attention.map(badge)}</div>`;
}

/** @param {Sizes} sizes */
function tiers({ total, live }) {
  const archived = Math.max(total - live, 0);
  const parts = Object.entries({ archived, live }).map(([tier, events]) =>
    events > 0 ? html`<span class=${tier} .style=${`flex: ${events}`}></span>` : nothing,
  );
  return html`<div class="tiers">${parts}</div>
    <small class="muted">${`${count(archived)} archive only · ${count(live)} in memory`}</small>`;
}

/** @param {ListedStream} stream */
function slowestGroup({ name, group_details }) {
  const slowest = group_details.toSorted((a, b) => (b.lag ?? Infinity) - (a.lag ?? Infinity)).at(0);
  return slowest ? lagCell(slowest.lag, slowest.name, name, slowest.name) : "–";
}

/**
 * @param {number | null} lag
 * @param {string} label
 * @param {string} stream
 * @param {string} group
 */
function lagCell(lag, label, stream, group) {
  return html`${countIfKnown(lag)}<br /><small><a href=${linkTo({ stream, group })}>${label}</a></small>`;
}

/** @param {Pattern[]} patterns */
function patternCard(patterns) {
  const table = grid(patterns, [
    ["Pattern", ({ pattern }) => html`<a href=${linkTo({ pattern })}>${pattern}</a>`],
    ["Where its events are", tiers],
    ["Streams", (pattern) => count(pattern.streams), "number"],
    ["Events", (pattern) => count(pattern.total), "number"],
    ["Gaps", (pattern) => trouble(pattern.gaps), "number"],
    ["Worst group lag", ({ worst_lag: worst }) => (worst ? lagCell(worst.lag, worst.stream, worst.stream, worst.group) : "–"), "number"],
  ]);
  return html`<section class="card" aria-label="Patterns"><div class="bar"><h2>Patterns</h2></div>${table}</section>`;
}

/** @param {Answers["queues"]} answer */
function queueList({ queues, unlisted }) {
  if (queues.length === 0) return empty("No job queues yet", html`Make one with <code>emq job add mail hello</code>`);
  const table = grid(queues, [
    [
      "Queue",
      ({ name, paused, dead }) => html`<div class="name">
        <a href=${linkTo({ queue: name })}>${name}</a>${paused ? "(paused)" : nothing}
        ${dead > 0 ? html`<a class="badge" href=${linkTo({ queue: name, state: "dead" })}>dead jobs</a>` : nothing}
      </div>`,
    ],
    ["Pending", (queue) => count(queue.pending), "number"],
    ["Scheduled", (queue) => count(queue.scheduled), "number"],
    ["Active", (queue) => count(queue.active), "number"],
    ["Completed", (queue) => count(queue.completed), "number"],
    ["Dead", (queue) => trouble(queue.dead), "number"],
  ]);
  return html`${table} ${notices(unlisted > 0 ? [`${counted(unlisted, "more queue")} not listed.`] : [])}`;
}
