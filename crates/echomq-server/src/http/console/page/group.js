// A stream's groups, and the page of one: its members, its pending events and its dead letters.

import { REFRESH_MS, ask } from "./api.js";
import { eventGrid, eventLink, gridMenus } from "./event-grid.js";
import { count, countIfKnown, duration, instant } from "./format.js";
import { linkTo, placeIn } from "./route.js";
import { html, nothing } from "./vendor/lit-html.js";
import { PAGE_ROWS, answered, empty, errorText, gapAlert, grid, notices, pager, shellWord, stats, trouble } from "./widgets.js";

/**
 * @import { Answers, Group, Pending, Stream } from "./answers.js"
 * @import { Route } from "./route.js"
 */

const UNKNOWN_LAG = "Its lag cannot be counted. Either events were removed before it read them, or the archive is out of reach.";

/** @param {Stream} stream */
export function groupList({ name: stream, groups }) {
  if (groups.length === 0) {
    return empty("No groups", html`Start one with <code>emq consume ${shellWord(stream)} --group NAME --start new</code>`);
  }
  const nameCell = (/** @type {Group} */ { name, holds_memory }) =>
    html`<div class="name"><a href=${linkTo({ stream, group: name })}>${name}</a>${holds_memory ? "(holds back trimming)" : nothing}</div>`;
  return grid(groups, [
    ["Group", nameCell],
    ["Members", (group) => count(group.members), "number"],
    ["Lag", (group) => countIfKnown(group.lag), "number"],
    ["Owed", (group) => countIfKnown(group.owed), "number"],
    ["Pending", (group) => count(group.pending), "number"],
    ["Lost ranges", (group) => trouble(group.lost.length), "number"],
    ["Dead letters", (group) => trouble(group.dead), "number"],
  ]);
}

/**
 * @param {string} stream
 * @param {string} name
 * @param {Route} route
 */
export function groupPage(stream, name, route) {
  const show = (/** @type {Stream} */ { groups }) => {
    const group = groups.find((group) => group.name === name);
    return group ? body(stream, group, route) : html`<div class="card">${empty("There is no such group")}</div>`;
  };
  return html`<div>
      <a href=${linkTo({ stream, tab: "groups" })}>← ${stream}</a>
      <h1>${name}</h1>
      <p class="muted">A consumer group</p>
    </div>
    ${answered(ask("stream", { stream }, { everyMs: REFRESH_MS }), show)}`;
}

/**
 * @param {string} stream
 * @param {Group} group
 * @param {Route} route
 */
function body(stream, group, route) {
  /**
   * Each list has its place in the URL under its own name.
   * @template {"dead" | "pending" | "members"} List
   * @param {List} list
   */
  const askFor = (list) =>
    ask(list, { stream, group: group.name, offset: placeIn(route[list]), limit: PAGE_ROWS }, { everyMs: REFRESH_MS });
  const letters = askFor("dead");
  const redrive = `emq group redrive ${shellWord(stream)} ${shellWord(group.name)}`;
  const tools = html`<span class="muted"><code>${redrive}</code> hands them back</span>${gridMenus(letters.value?.events ?? [], route)}`;
  return html`<div class="stack">
    ${stats([
      ["Members", count(group.members), group.order_by ? `ordered by ${group.order_by}` : "that the server knows of"],
      ["Lag", countIfKnown(group.lag), "not yet given out"],
      ["Owed", countIfKnown(group.owed), "of those, in the archive"],
      ["Pending", count(group.pending), "given out, not finished"],
      ["Dead letters", count(group.dead), "given up on", group.dead > 0],
    ])}
    ${gapAlert(group.lost, "The group has lost events")}
    ${notices(group.lag === null ? [UNKNOWN_LAG] : [])}
    ${notices(group.holds_memory ? ["This group holds back trimming, so the server's memory grows."] : [])}
    <section class="card" aria-label="Dead letters">
      <div class="bar"><h2>Dead letters</h2>${group.dead > 0 ? tools : nothing}</div>
      ${answered(letters, (page) => deadLetters(page, group, route))}
    </section>
    <section class="card" aria-label="Pending">
      <div class="bar"><h2>Pending</h2></div>
      ${answered(askFor("pending"), (page) => pendingEvents(page, group, route))}
    </section>
    <section class="card" aria-label="Members">
      <div class="bar"><h2>Members</h2></div>
      ${answered(askFor("members"), (page) => members(page, group, route))}
    </section>
  </div>`;
}

/**
 * The error comes first, so that it is in view however narrow the window is.
 * @param {Answers["dead"]} page
 * @param {Group} group
 * @param {Route} route
 */
function deadLetters({ events }, { dead }, route) {
  const table = eventGrid(events, route, [
    ["Error", (letter) => errorText(letter.error)],
    ["Attempts", (letter) => count(letter.attempts), "number"],
  ]);
  return html`${events.length > 0 ? table : none("None.")} ${pager(route, "dead", events.length, dead)}`;
}

/**
 * @param {Answers["pending"]} page
 * @param {Group} group
 * @param {Route} route
 */
function pendingEvents({ events }, { pending }, route) {
  const holder = (/** @type {Pending} */ { member, waits_for_key }) =>
    member ?? (waits_for_key ? "waits behind its key" : "waits for a member");
  const table = grid(events, [
    ["Id", eventLink, "mono"],
    ["Last error", (event) => (event.error ? errorText(event.error) : "–")],
    ["Member", holder, "nowrap"],
    ["Time", (event) => instant(event.ms), "mono muted"],
    ["Idle", ({ idle_ms }) => (idle_ms === null ? "–" : duration(idle_ms)), "number"],
    ["Attempts", (event) => count(event.attempts), "number"],
  ]);
  return html`${events.length > 0 ? table : none("None.")} ${pager(route, "pending", events.length, pending)}`;
}

/**
 * @param {Answers["members"]} page
 * @param {Group} group
 * @param {Route} route
 */
function members({ members }, group, route) {
  const table = grid(members, [
    ["Member", (member) => member.name],
    ["Pending", (member) => count(member.pending), "number"],
    ["Last heard from", (member) => `${duration(member.idle_ms)} ago`, "number"],
  ]);
  return html`${members.length > 0 ? table : none("None is running.")} ${pager(route, "members", members.length, group.members)}`;
}

/** @param {string} text */
const none = (text) => html`<p class="none muted">${text}</p>`;
