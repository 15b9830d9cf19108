// Events over time, with the seam and any gaps marked. A window is picked by dragging or by keyboard.

import { count, counted, duration, instant, msOf, tick } from "./format.js";
import { redraw } from "./screen.js";
import { html, nothing } from "./vendor/lit-html.js";

/**
 * @import { Histogram, Stream } from "./answers.js"
 * @typedef {PointerEvent & {currentTarget: HTMLElement}} PlotEvent
 */

const HINT = "Drag to pick a window, or use ← →, Shift and Enter.";
/** @type {Histogram} */
const NO_DATA = { from_ms: 0, to_ms: 0, width_ms: 1, buckets: [] };

export class Chart {
  #data = NO_DATA;
  /** @type {{anchor: number, head: number} | null} The buckets at which the pick began, and at which it is now. */
  #picked = null;
  #choose;

  /** @param {(from: number, to: number) => void} choose */
  constructor(choose) {
    this.#choose = choose;
  }

  /**
   * @param {Histogram | undefined} histogram
   * @param {Stream} stream
   */
  draw(histogram, { seam_ms, gaps }) {
    const { from_ms, to_ms, width_ms, buckets } = (this.#data = histogram ?? NO_DATA);
    const span = width_ms * buckets.length;
    const peak = Math.max(0, ...buckets.map(({ archived, live }) => archived + live));
    const percent = (/** @type {number} */ ms) => Math.min(Math.max((100 * (ms - from_ms)) / span, 0), 100);

    const columns = buckets.map(({ archived, live }, place) => {
      const parts = Object.entries({ live, archived }).map(([tier, events]) =>
        events > 0 ? html`<span class=${tier} .style=${`height: ${(100 * events) / peak}%`}></span>` : nothing,
      );
      return html`<div class=${this.#covers(place) ? "column picked" : "column"}>${parts}</div>`;
    });
    const holes = gaps.map((gap) => {
      const left = percent(msOf(gap.after));
      const right = percent(msOf(gap.through) + 1);
      return left < right ? html`<div class="hole" .style=${`left: ${left}%; width: ${right - left}%`}></div>` : nothing;
    });
    const seam =
      seam_ms !== null && from_ms <= seam_ms && seam_ms < to_ms
        ? html`<div class="seam" .style=${`left: ${percent(seam_ms + 1)}%`}><span>Seam: archived to here</span></div>`
        : nothing;
    const ticks = [0, 1, 2, 3, 4].map((quarter) => html`<span>${tick(from_ms + (span * quarter) / 4, span)}</span>`);

    return html`<div class="chart">
      <div class="plot" tabindex="0" role="application" aria-label="Events over time. ${HINT}"
        @pointerdown=${this.#onPointerDown} @pointermove=${this.#onPointerMove} @pointerup=${this.#onPointerUp}
        @pointerleave=${this.#clear} @blur=${this.#clear} @keydown=${this.#onKey}>
        ${columns} ${holes}
        <span class="peak">${peak > 0 ? `${count(peak)} per ${duration(width_ms)}` : nothing}</span>
        ${seam}
      </div>
      <div class="axis">${peak > 0 ? ticks : nothing}</div>
    </div>`;
  }

  /** Says what is picked, or how to pick. */
  readout() {
    if (!this.#picked) return HINT;
    const picked = this.#data.buckets.filter((_, place) => this.#covers(place));
    const events = picked.reduce((sum, { archived, live }) => sum + archived + live, 0);
    const [from, to] = this.#window(this.#picked);
    return `${counted(events, "event")} in ${duration(to - from)} from ${instant(from).slice(0, 19)}`;
  }

  #onPointerDown = (/** @type {PlotEvent} */ event) => {
    if (event.button !== 0) return;
    this.#pick(this.#bucketAt(event), false);
    event.currentTarget.setPointerCapture(event.pointerId);
  };

  #onPointerMove = (/** @type {PlotEvent} */ event) => {
    this.#pick(this.#bucketAt(event), event.currentTarget.hasPointerCapture(event.pointerId));
  };

  #onPointerUp = (/** @type {PlotEvent} */ event) => {
    if (event.currentTarget.hasPointerCapture(event.pointerId)) this.#commit();
  };

  #onKey = (/** @type {KeyboardEvent} */ event) => {
    const last = this.#data.buckets.length - 1;
    const head = this.#picked?.head;
    const target = { ArrowLeft: (head ?? last + 1) - 1, ArrowRight: (head ?? -1) + 1, Home: 0, End: last }[event.key];
    if (target !== undefined) this.#pick(target, event.shiftKey);
    else if (event.key === "Enter") this.#commit();
    else if (event.key === "Escape") this.#clear();
    else return;
    event.preventDefault();
  };

  #clear = () => {
    this.#picked = null;
    redraw();
  };

  #commit() {
    if (this.#picked) this.#choose(...this.#window(this.#picked));
    this.#clear();
  }

  /**
   * @param {number} bucket
   * @param {boolean} extendsPick
   */
  #pick(bucket, extendsPick) {
    const head = Math.min(Math.max(bucket, 0), this.#data.buckets.length - 1);
    const anchor = extendsPick && this.#picked ? this.#picked.anchor : head;
    this.#picked = head < 0 ? null : { anchor, head };
    redraw();
  }

  /** @param {number} bucket */
  #covers(bucket) {
    if (!this.#picked) return false;
    const { anchor, head } = this.#picked;
    return Math.min(anchor, head) <= bucket && bucket <= Math.max(anchor, head);
  }

  /** @param {PlotEvent} event */
  #bucketAt({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    return Math.floor(((clientX - left) / width) * this.#data.buckets.length);
  }

  /**
   * @param {{anchor: number, head: number}} picked
   * @returns {[number, number]}
   */
  #window({ anchor, head }) {
    const { from_ms, to_ms, width_ms } = this.#data;
    return [from_ms + Math.min(anchor, head) * width_ms, Math.min(from_ms + (Math.max(anchor, head) + 1) * width_ms, to_ms)];
  }
}
