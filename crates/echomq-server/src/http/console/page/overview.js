// The overview: every stream and job queue at a glance.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, count, counted, rate } from "./format.js";
import { go, link, query } from "./route.js";
import { alert, code, empty, grid, legend, stats, trouble, unarchivedAge } from "./widgets.js";

/** @import { Pattern, Queue, Stream } from "./api.js" */

/** @returns {import("./app.js").View} */
export function overview() {
  const [heading, totals] = [h("div", {}, h("h1", {}, "Overview")), h("div")];
  const [streamList, queueList, patternList] = [h("div"), h("div"), h("div")];
  const filter = h("input", { type: "search", size: "18", placeholder: "key:chat:*" });
  filter.addEventListener("change", () => go({ pattern: filter.value, after: null }));
  const patternSection = h("section", { class: "card", hidden: "" }, h("div", { class: "bar" }, h("h2", {}, "Patterns")), patternList);
  const streamBar = h("div", { class: "bar" }, h("h2", {}, "Streams"), h("label", {}, "Matching", filter), legend());
  const sections = [
    h("section", { class: "card", hidden: "" }, streamBar, streamList),
    h("section", { class: "card", hidden: "" }, h("div", { class: "bar" }, h("h2", {}, "Job queues")), queueList),
  ];
  return {
    element: h("div", { class: "stack" }, heading, totals, patternSection, ...sections),
    async load({ pattern, after }, signal) {
      if (document.activeElement !== filter) filter.value = pattern ?? "";
      // A pattern that is refused must still be there to be corrected.
      if (pattern) sections[0].hidden = false;
      const answer = await get("overview", { pattern, after }, signal);
      const { server, archive, streams, queues, patterns, unlisted, next_after } = answer;
      patternSection.hidden = patterns.length === 0;
      fill(patternList, patterns.length > 0 && patternGrid(patterns));
      const sound = streams.filter((stream) => !stream.error);
      const where = `${server} · ${archive ? `archived in ${archive}` : "no archive"}`;
      fill(heading, h("h1", {}, "Overview"), h("p", { class: "muted" }, where));
      fill(totals, summary(sound));
      fill(
        streamList,
        ...streams.map(({ error }) => error && alert(error)),
        sound.length > 0 && streamGrid(sound),
        streams.length === 0 && !!pattern && empty("No stream matches", code(pattern)),
        streams.length === 0 && !pattern && empty("No streams yet", "Make one with ", code("emq append orders sku=A-1")),
        unlisted > 0 && alert(`${count(unlisted)} more streams or queues are not listed.`),
        !!next_after && h("div", { class: "bar" }, h("a", { href: link({ after: next_after }) }, "Next streams →")),
      );
      const none = empty("No job queues yet", "Make one with ", code("emq job add mail hello"));
      fill(queueList, queues.length ? queueGrid(queues) : none);
      for (const section of sections) section.hidden = false;
    },
  };
}

/** @param {Stream[]} streams */
function summary(streams) {
  /** @param {"total" | "live" | "live_bytes" | "archived" | "archived_bytes" | "rate"} figure */
  const sum = (figure) => streams.reduce((sum, stream) => sum + stream[figure], 0);
  return stats([
    ["Events", count(sum("total")), `in ${counted(streams.length, "stream")}`],
    ["In memory", count(sum("live")), bytes(sum("live_bytes"))],
    ["Archived", count(sum("archived")), `${bytes(sum("archived_bytes"))} of Parquet`],
    ["Rate", rate(sum("rate")), "in the last minute"],
  ]);
}

/** @param {Stream[]} streams */
function streamGrid(streams) {
  return grid(streams, [
    ["Stream", ({ name }) => h("a", { href: `#${query({ stream: name })}` }, name)],
    ["Where its events are", tiers],
    ["Events", (stream) => count(stream.total), "number"],
    ["Rate", (stream) => rate(stream.rate), "number"],
    ["Oldest unarchived", unarchivedAge, "number"],
    ["Gaps", (stream) => trouble(stream.gaps.length), "number"],
    ["Group lag", lag, "number"],
  ]);
}

/** @param {Pattern[]} patterns */
function patternGrid(patterns) {
  return grid(patterns, [
    ["Pattern", ({ pattern }) => h("a", { href: `#${query({ pattern })}` }, pattern)],
    ["Where its events are", tiers],
    ["Streams", (pattern) => count(pattern.streams), "number"],
    ["Events", (pattern) => count(pattern.total), "number"],
    ["Gaps", (pattern) => trouble(pattern.gaps), "number"],
    ["Worst group lag", worstLag, "number"],
  ]);
}

/** @param {Pattern} pattern */
function worstLag({ worst_lag }) {
  if (!worst_lag) return "–";
  const { stream, lag } = worst_lag;
  const name = h("small", {}, h("a", { href: `#${query({ stream })}` }, stream));
  return h("div", {}, lag === null ? "unknown" : count(lag), h("br"), name);
}

/** @param {{total: number, live: number}} figures */
function tiers({ total, live }) {
  const archived = Math.max(total - live, 0);
  const parts = Object.entries({ archived, live }).map(
    ([tier, events]) => events > 0 && h("span", { class: tier, style: `flex: ${events}` }),
  );
  const caption = h("small", { class: "muted" }, `${count(archived)} archive only · ${count(live)} in memory`);
  return h("div", {}, h("div", { class: "tiers" }, ...parts), caption);
}

/** @param {Stream} stream */
function lag({ groups }) {
  const slowest = groups.toSorted((a, b) => (b.lag ?? Infinity) - (a.lag ?? Infinity)).at(0);
  if (!slowest) return "–";
  const name = h("small", { class: "muted" }, slowest.name);
  return h("div", {}, slowest.lag === null ? "unknown" : count(slowest.lag), h("br"), name);
}

/** @param {Queue[]} queues */
function queueGrid(queues) {
  return grid(queues, [
    ["Queue", ({ name, paused }) => (paused ? `${name} (paused)` : name)],
    ["Pending", (queue) => count(queue.pending), "number"],
    ["Scheduled", (queue) => count(queue.scheduled), "number"],
    ["Active", (queue) => count(queue.active), "number"],
    ["Completed", (queue) => count(queue.completed), "number"],
    ["Dead", (queue) => trouble(queue.dead), "number"],
  ]);
}
