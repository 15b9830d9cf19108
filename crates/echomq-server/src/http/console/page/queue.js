// A job queue's page: its counts, and its jobs in one state.

import { REFRESH_MS, ask } from "./api.js";
import { count, instant } from "./format.js";
import { formatted } from "./json-text.js";
import { link, placeIn } from "./route.js";
import { html } from "./vendor/lit-html.js";
import { PAGE_ROWS, answered, empty, errorText, grid, notices, pager, stats, tabs } from "./widgets.js";

/**
 * @import { Answers, Job, JobState } from "./answers.js"
 * @import { Route } from "./route.js"
 */

/** @type {[state: JobState, title: string][]} */
const STATES = [
  ["pending", "Pending"],
  ["scheduled", "Scheduled"],
  ["active", "Active"],
  ["dead", "Dead"],
];
const PAYLOAD_CHARACTERS = 10_000;

/**
 * @param {string} name
 * @param {Route} route
 */
export function queuePage(name, route) {
  const [state] = STATES.find(([state]) => state === route.state) ?? STATES[0];
  const answer = ask("jobs", { queue: name, state, offset: placeIn(route.offset), limit: PAGE_ROWS }, { everyMs: REFRESH_MS });
  return html`<div>
      <a href="#">← Overview</a>
      <h1>${name}</h1>
      <p class="muted">A job queue</p>
    </div>
    ${answered(answer, (page) => body(page, state, route))}`;
}

/**
 * @param {Answers["jobs"]} page
 * @param {JobState} state
 * @param {Route} route
 */
function body({ queue, jobs }, state, route) {
  return html`<div class="stack">
    ${stats([
      ["Pending", count(queue.pending), "waiting for a worker"],
      ["Scheduled", count(queue.scheduled), "not due yet, or to be retried"],
      ["Active", count(queue.active), "held by a worker"],
      ["Completed", count(queue.completed), "in all"],
      ["Dead", count(queue.dead), "given up on", queue.dead > 0],
    ])}
    ${notices(queue.paused ? ["The queue is paused, so no worker gets jobs."] : [])}
    <section class="card">
      ${tabs(STATES.map(([other, title]) => [title, link({ state: other, offset: null }), other === state]))}
      ${jobs.length > 0 ? jobGrid(jobs) : empty(`No ${state} jobs`)} ${pager(route, "offset", jobs.length, queue[state])}
    </section>
  </div>`;
}

/** @param {Job[]} jobs */
function jobGrid(jobs) {
  /** @type {import("./widgets.js").Column<Job>[]} */
  const columns = [
    ["Id", (job) => job.id, "mono"],
    ["Payload", payload],
    ["Attempts", (job) => count(job.attempts), "number"],
    ["Enqueued", (job) => instant(job.ms), "mono muted"],
  ];
  // The error comes first, so that it is in view however narrow the window is.
  if (jobs.some((job) => job.error)) columns.unshift(["Last error", (job) => errorText(job.error)]);
  if (jobs.some((job) => job.due_ms)) columns.push(["Due", ({ due_ms }) => due_ms && instant(due_ms), "mono"]);
  if (jobs.some((job) => job.key)) columns.push(["Key", (job) => job.key]);
  return grid(jobs, columns);
}

/** @param {Job} job */
function payload({ payload }) {
  const rest = payload.length - PAYLOAD_CHARACTERS;
  const shown = rest > 0 ? `${payload.slice(0, PAYLOAD_CHARACTERS)}… and ${count(rest)} more characters` : formatted(payload);
  return html`<pre class="payload">${shown}</pre>`;
}
