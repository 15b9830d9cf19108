// Gathers a stream's new events as they come, and resumes where it was after any outage.

import { ApiError, RETRY_MS, request } from "./api.js";
import { redraw, sleep } from "./screen.js";
import { sizeOf } from "./search.js";
import { messagesOf } from "./server-events.js";
import { PAGE_ROWS } from "./widgets.js";

/**
 * @import { Entry, Gap } from "./answers.js"
 * @import { Values } from "./route.js"
 * @import { Message } from "./server-events.js"
 */

/** Past either bound, the oldest events are let go, and counted. */
const MOST_EVENTS = 200_000;
const MOST_CHARACTERS = 64_000_000;
const MOST_GAPS = 1000;
/** The daemon shows life every 15 seconds, so a connection that is silent for this long is dead. */
const SILENCE_MS = 45_000;
/** In a flood, the browser gets a turn to draw and to take clicks this often. */
const BREATHE_EVERY_MS = 30;

export class Tail {
  /** How many events have come. They are numbered from 0, and those below `dropped` are no longer held. */
  received = 0;
  dropped = 0;
  isConnected = false;
  /** @type {Gap[]} */
  gaps = [];
  /** @type {string[]} */
  warnings = [];
  /** @type {ApiError | undefined} */
  error;

  /** @type {Entry[]} */
  #held = [];
  #characters = 0;
  /** @type {string | undefined} */
  #lastId;
  /** @type {{receivedThen: number, end: number, page: Entry[]} | null} A paused view shows the page before `end`. */
  #paused = null;

  /**
   * @param {Values} question
   * @param {AbortSignal} signal
   */
  constructor(question, signal) {
    this.#keepFollowing(question, signal);
  }

  get isPaused() {
    return this.#paused !== null;
  }

  /** The rows to show, newest first. */
  page() {
    return this.#paused?.page ?? this.#pageBefore(this.received);
  }

  /** Every event that is held, newest first. */
  all() {
    return this.#held.toReversed();
  }

  /** How many have come since the pause. */
  waiting() {
    return this.received - (this.#paused?.receivedThen ?? this.received);
  }

  hasNewer() {
    return this.#end() < this.received;
  }

  hasOlder() {
    return this.#end() - PAGE_ROWS > this.dropped;
  }

  /** A pause holds only the view still. Events are gathered as before. */
  pause() {
    this.turn(0);
  }

  resume() {
    this.#paused = null;
    redraw();
  }

  /** @param {number} pages Towards the newest. */
  turn(pages) {
    const wanted = this.#end() + pages * PAGE_ROWS;
    const end = Math.min(wanted > this.dropped ? wanted : this.dropped + PAGE_ROWS, this.received);
    this.#paused = { receivedThen: this.#paused?.receivedThen ?? this.received, end, page: this.#pageBefore(end) };
    redraw();
  }

  #end() {
    return this.#paused?.end ?? this.received;
  }

  /** @param {number} end */
  #pageBefore(end) {
    const endInHeld = end - this.dropped;
    return this.#held.slice(Math.max(endInHeld - PAGE_ROWS, 0), endInHeld).reverse();
  }

  /**
   * @param {Values} question
   * @param {AbortSignal} signal
   */
  async #keepFollowing(question, signal) {
    while (!signal.aborted && !this.error?.isRefusal) {
      try {
        await this.#follow(question, signal);
      } catch (thrown) {
        this.error = ApiError.from(thrown);
      }
      this.isConnected = false;
      redraw();
      await sleep(RETRY_MS);
    }
  }

  /**
   * Returns when the connection ends.
   * @param {Values} question
   * @param {AbortSignal} signal
   */
  async #follow(question, signal) {
    const connection = new AbortController();
    const abortIfSilent = () => setTimeout(() => connection.abort(), SILENCE_MS);
    let watchdog = abortIfSilent();
    const headers = { "last-event-id": this.#lastId ?? "" };
    const response = await request("follow", question, AbortSignal.any([signal, connection.signal]), headers);
    let breathedAt = performance.now();
    for await (const messages of messagesOf(response)) {
      clearTimeout(watchdog);
      watchdog = abortIfSilent();
      for (const message of messages) this.#take(message);
      this.#dropOldest();
      redraw();
      // A hidden tab draws nothing, and its timers are slowed down.
      if (!document.hidden && performance.now() - breathedAt > BREATHE_EVERY_MS) {
        await sleep(0);
        breathedAt = performance.now();
      }
    }
  }

  /** @param {Message} message */
  #take({ kind, id, data }) {
    const body = JSON.parse(data);
    this.#lastId = id ?? this.#lastId;
    if (kind === "message") {
      this.#held.push(body);
      this.#characters += sizeOf(body);
      this.received += 1;
    } else if (kind === "ready") {
      this.isConnected = true;
      this.error = undefined;
      this.warnings = body.warnings;
    } else if (kind === "gap") {
      const isKnown = this.gaps.some((gap) => gap.after === body.after && gap.through === body.through);
      if (!isKnown && this.gaps.length < MOST_GAPS) this.gaps.push(body);
    } else if (kind === "failure") {
      this.error = new ApiError(body.error, body.status);
    }
  }

  #dropOldest() {
    let excess = 0;
    while (this.#held.length - excess > MOST_EVENTS || this.#characters > MOST_CHARACTERS) {
      this.#characters -= sizeOf(this.#held[excess]);
      excess += 1;
    }
    this.#held.splice(0, excess);
    this.dropped += excess;
  }
}
