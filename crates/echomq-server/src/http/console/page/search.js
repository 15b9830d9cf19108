// Fills one page of events. A search may take long, so it asks in parts, shows how far it is, and can be stopped.

import { ApiError, RETRY_MS, get } from "./api.js";
import { redraw, sleep } from "./screen.js";
import { PAGE_ROWS } from "./widgets.js";

/**
 * @import { Entry, Gap } from "./answers.js"
 * @typedef {{stream: string, from?: string, after?: string, to?: string, key?: string, where: string[],
 *   reverse: boolean}} Question
 */

/** Each request works for about this long. */
const PART_MS = 300;
/** A page of large events ends early, as the API's own pages do. */
const MOST_CHARACTERS = 4_000_000;

/** @param {Entry} event */
export const sizeOf = ({ fields }) => fields.reduce((sum, [name, text]) => sum + name.length + text.length, 0);

/**
 * Conditions are written as for `--where`, with `and` between them. A value in double quotes may hold that word.
 * @param {string | undefined} text
 */
export function conditionsIn(text = "") {
  const conditions = [""];
  // The word parts two conditions only if a name and a sign follow it, so `note=salt and pepper` is one.
  for (const piece of text.split(/("[^"]*"|\sand\s(?=(?:(?!\sand\s)[^=<>"])*[=<>]))/i)) {
    if (/^\sand\s$/i.test(piece)) conditions.push("");
    else conditions[conditions.length - 1] += piece;
  }
  return conditions.map((condition) => condition.trim()).filter(Boolean);
}

export class Search {
  /** @type {Entry[]} In the order in which they were found. */
  events = [];
  /** @type {Gap[]} */
  gaps = [];
  /** @type {string[]} */
  warnings = [];
  /** @type {ApiError | undefined} */
  error;
  /** @type {string | null} How far it has looked, if there is more to look at. */
  next = null;
  /** @type {"running" | "stopped" | "done"} */
  state = "running";
  hasAnswer = false;
  #run = new AbortController();

  /**
   * @param {Question} question
   * @param {AbortSignal} signal
   */
  constructor(question, signal) {
    this.question = question;
    signal.addEventListener("abort", () => this.#run.abort());
    this.resume();
  }

  stop() {
    this.#run.abort();
    this.state = "stopped";
    redraw();
  }

  async resume() {
    this.#run.abort();
    this.#run = new AbortController();
    const { signal } = this.#run;
    this.state = "running";
    while (this.state === "running" && !signal.aborted) {
      redraw();
      try {
        await this.#readPart(signal);
        this.error = undefined;
      } catch (thrown) {
        if (signal.aborted) return;
        this.error = ApiError.from(thrown);
        if (this.error.isOutage) await sleep(RETRY_MS);
        else this.state = "done";
      }
    }
    redraw();
  }

  /** @param {AbortSignal} signal */
  async #readPart(signal) {
    const place = this.next && { [this.question.reverse ? "to" : "after"]: this.next };
    const asked = { ...this.question, ...place, limit: PAGE_ROWS - this.events.length, within_ms: PART_MS };
    const { events, next, gaps, warnings = [] } = await get("events", asked, signal);
    signal.throwIfAborted();

    this.events.push(...events);
    this.gaps.push(...gaps.filter((gap) => this.gaps.every((known) => known.after !== gap.after)));
    this.warnings = warnings;
    this.next = next;
    this.hasAnswer = true;
    const characters = this.events.reduce((sum, event) => sum + sizeOf(event), 0);
    if (!next || this.events.length >= PAGE_ROWS || characters >= MOST_CHARACTERS) this.state = "done";
  }
}
