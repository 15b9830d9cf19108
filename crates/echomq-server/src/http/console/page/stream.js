// A stream's page: its figures, its chart and window, and one of three panels.

import { get } from "./api.js";
import { Chart } from "./chart.js";
import { fill, h, offer } from "./dom.js";
import { LAST_MS, bytes, count, counted, duration, instant, parseInstant, rate } from "./format.js";
import { eventsPanel, groupsPanel, tablePanel } from "./panels.js";
import { NEWEST, go, link } from "./route.js";
import { Region, alert, gapAlert, legend, stats, unarchivedAge } from "./widgets.js";

/** @import { Policy, Stream } from "./api.js" */

const BUCKETS = 96;
/** Counting a long stream costs far more than a page of it, so a followed chart is redrawn less often. */
const REDRAW_MS = 5000;

/**
 * @param {string} name
 * @returns {import("./app.js").View}
 */
export function streamPage(name) {
  const chart = new Chart((from, to) => go({ from, to, follow: null, at: null, ...NEWEST }));
  const plotted = new Region();
  const figures = h("div", { class: "stack" });
  const policy = h("p", { class: "muted" });
  const from = timeInput("from");
  const to = timeInput("to");
  const whole = h("button", {}, "All time");
  whole.addEventListener("click", () => go({ from: null, to: null, at: null, ...NEWEST }));
  const key = h("input", { type: "search", size: "16" });
  key.addEventListener("change", () => go({ key: key.value, ...NEWEST }));

  const panels = [eventsPanel(), tablePanel(), groupsPanel()];
  const tabs = h("nav", { class: "tabs", "aria-label": "Views" });
  const timeline = h(
    "section",
    { class: "card" },
    h("div", { class: "bar" }, h("h2", {}, "Events over time"), chart.readout, legend()),
    plotted.element,
    chart.element,
    h("div", { class: "bar" }, h("label", {}, "From", from), h("label", {}, "to", to), whole, h("label", { class: "push" }, "Key", key)),
  );
  const detail = h("section", { class: "card" }, tabs, ...panels.map((panel) => panel.element));
  const body = h("div", { class: "stack", hidden: "" }, figures, timeline, detail);
  const heading = h("div", {}, h("a", { href: "#" }, "← Overview"), h("h1", {}, name), policy);
  /** @type {Stream | undefined} */
  let pinned;

  return {
    element: h("div", { class: "stack" }, heading, body),
    async load(route, signal) {
      const now = await get("stream", { stream: name }, signal);
      // The chart and the events keep the bounds that the stream first had, so that they hold still while being read.
      if (route.follow || !pinned?.total) pinned = now;
      const stream = pinned;
      const start = Math.min(Number(route.from ?? stream.first_ms ?? now.now_ms), LAST_MS - 1);
      const end = Math.min(route.to ? Number(route.to) : Math.max(stream.top_ms ?? 0, start) + 1, LAST_MS);
      const field = now.policy?.key_field;
      const panel = panels.find(({ id }) => id === route.tab) ?? panels[0];

      fill(policy, describe(now.policy));
      const loss = now.maybe_lost_after && `Its key was once deleted, or lost by the server. Events after ${now.maybe_lost_after} may be gone.`;
      fill(figures, summary(now), gapAlert(now.gaps), loss && alert(loss));
      fill(tabs, ...panels.map(({ id, title }) => h("a", { href: link({ tab: id }), "aria-current": `${id === panel.id}` }, title)));
      offer(from, instant(start));
      offer(to, instant(end));
      offer(key, route.key ?? "");
      key.placeholder = field ?? "no key field";
      key.title = field ? "" : "Set one with emq policy set --key-field";
      key.disabled = !field && !route.key;
      whole.disabled = !route.from && !route.to;
      for (const other of panels) other.element.hidden = other !== panel;
      body.hidden = false;

      const counts = { stream: name, from_ms: start, to_ms: end, buckets: BUCKETS, key: route.key };
      const version = route.follow ? [route.from, route.key, Math.floor(now.now_ms / REDRAW_MS)] : [counts];
      await Promise.all([
        plotted.show(version, signal, async () => {
          chart.draw(await get("histogram", counts, signal), now);
          return [];
        }),
        panel.load({ route, stream, now, start, end, signal }),
      ]);
    },
  };
}

/** @param {"from" | "to"} edge */
function timeInput(edge) {
  const input = h("input", { class: "mono", spellcheck: "false" });
  input.addEventListener("change", () => {
    const ms = input.value ? parseInstant(input.value) : null;
    input.setCustomValidity(ms === null || ms >= 0 ? "" : "Write a time such as 2026-03-01 14:30");
    if (input.reportValidity()) go({ [edge]: ms, follow: null, at: null, ...NEWEST });
  });
  return input;
}

/** @param {Stream} stream */
function summary(stream) {
  const since = stream.first_ms === null ? "none yet" : `since ${instant(stream.first_ms).slice(0, 16)}`;
  return stats([
    ["Events", count(stream.total), since],
    ["In memory", count(stream.live), bytes(stream.live_bytes)],
    ["Archived", count(stream.archived), `${bytes(stream.archived_bytes)} in ${counted(stream.segments, "segment")}`],
    ["Rate", rate(stream.rate), "in the last minute"],
    ["Oldest unarchived", unarchivedAge(stream), stream.archived < stream.total ? `${count(stream.total - stream.archived)} only in memory` : "all archived"],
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
