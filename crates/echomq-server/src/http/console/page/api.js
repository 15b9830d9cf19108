// Asks the JSON API, with the visitor's token.

import { query } from "./route.js";
import { keep, redraw, sleepUntilSeen } from "./screen.js";

/**
 * @import { Answers } from "./answers.js"
 * @import { Values } from "./route.js"
 */

/** How often figures are read again. */
export const REFRESH_MS = 2000;
export const RETRY_MS = 1000;
const BAD_REQUEST = 400;
const UNAVAILABLE = 503;

export const session = { needsToken: false, wasRefused: false };

/** @param {string} token */
export function signIn(token) {
  sessionStorage.setItem("token", token);
  session.needsToken = false;
  redraw();
}

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    /** Whether the same request may succeed later. */
    this.isOutage = status === UNAVAILABLE;
    /** Whether the request itself is wrong. */
    this.isRefusal = status === BAD_REQUEST;
  }

  /** @param {unknown} thrown Anything but our own error means that the connection failed. */
  static from(thrown) {
    return thrown instanceof ApiError ? thrown : new ApiError("emq serve does not answer.", UNAVAILABLE);
  }
}

/**
 * Returns the response if it is a success.
 * @param {string} path
 * @param {Values} values
 * @param {AbortSignal} [signal]
 * @param {Record<string, string>} [moreHeaders]
 */
export async function request(path, values, signal, moreHeaders = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { ...moreHeaders, authorization: `Bearer ${token}` } : moreHeaders;
  const response = await fetch(`api/${path}?${query(values)}`, { headers, signal });
  if (response.ok) return response;
  if (response.status === 401) {
    session.needsToken = true;
    session.wasRefused = Boolean(token);
    redraw();
  }
  throw new ApiError((await response.json()).error, response.status);
}

/**
 * @template {keyof Answers} Path
 * @param {Path} path
 * @param {Values} values
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Path]>}
 */
export async function get(path, values, signal) {
  return (await request(path, values, signal)).json();
}

/**
 * While a new question is loading, `value` is still the answer to the one before, so that the page does not jump.
 * @template Value
 * @typedef {{value?: Value, error?: ApiError, isLoading: boolean}} Answer
 */

/**
 * Returns the answer so far. The page is drawn again when that changes. It outlasts outages.
 * @template {keyof Answers} Path
 * @param {Path} path
 * @param {Values} values
 * @param {{everyMs?: number, version?: unknown}} [options] It asks again so often, or when the version changes.
 * @returns {Answer<Answers[Path]>}
 */
export function ask(path, values, { everyMs, version } = {}) {
  // An answer about one stream, group or queue must never stand in for another's.
  const subject = JSON.stringify([path, values.stream, values.group, values.queue]);
  return keep(subject, [values, version], (signal, previous) => {
    /** @type {Answer<Answers[Path]>} */
    const answer = { value: previous?.value, isLoading: true };
    keepAsking(answer, () => get(path, values, signal), everyMs, signal);
    return answer;
  });
}

/**
 * @template Value
 * @param {Answer<Value>} answer
 * @param {() => Promise<Value>} load
 * @param {number | undefined} everyMs
 * @param {AbortSignal} signal
 */
async function keepAsking(answer, load, everyMs, signal) {
  while (!signal.aborted) {
    try {
      answer.value = await load();
      answer.error = undefined;
    } catch (thrown) {
      answer.error = ApiError.from(thrown);
      // Only an outage leaves the last figures up, and only if they answer this question.
      if (answer.isLoading || !answer.error.isOutage) answer.value = undefined;
    }
    answer.isLoading = false;
    redraw();
    const pauseMs = answer.error?.isOutage ? RETRY_MS : everyMs;
    if (pauseMs === undefined) return;
    await sleepUntilSeen(pauseMs);
  }
}
