// The JSON API, and the shapes of its answers.

import { query } from "./route.js";

/**
 * @typedef {{after: string, through: string, count: number | null, cause: string}} Gap
 * @typedef {{name: string, lag: number | null, owed: number | null, pending: number, dead: number,
 *   members: number, holds_memory: boolean, lost: Gap[]}} Group
 * @typedef {{discard: boolean, max_len: number | null, max_age_ms: number | null,
 *   max_bytes: number | null, key_field: string | null}} Policy
 * @typedef {{name: string, error?: string, total: number, live: number, live_bytes: number, archived: number,
 *   archived_bytes: number, segments: number, rate: number, now_ms: number, first_ms: number | null,
 *   top_ms: number | null, seam_ms: number | null, oldest_unarchived_ms: number | null,
 *   maybe_lost_after: string | null, policy: Policy | null, gaps: Gap[], groups: Group[]}} Stream
 * @typedef {{name: string, pending: number, scheduled: number, active: number, dead: number,
 *   completed: number, paused: boolean}} Queue
 * @typedef {{pattern: string, streams: number, total: number, live: number, gaps: number,
 *   worst_lag: {stream: string, group: string, lag: number | null} | null}} Pattern
 * @typedef {{server: string, archive: string | null, streams: Stream[], queues: Queue[], unlisted: number,
 *   next_after: string | null, patterns: Pattern[]}} Overview
 * @typedef {{id: string, entry: string, ms: number, fields: [string, string][], attempts?: number,
 *   error?: string}} Entry
 * @typedef {{events: Entry[], more: boolean, gaps: Gap[]}} Page
 * @typedef {{from_ms: number, to_ms: number, width_ms: number, buckets: {archived: number, live: number}[]}} Histogram
 * @typedef {{overview: Overview, stream: Stream, events: Page, dead: Omit<Page, "gaps">,
 *   table: Page & {keys: number}, histogram: Histogram}} Answers
 */

export class Unauthorized extends Error {}

/** @param {string} token */
export function signIn(token) {
  sessionStorage.setItem("token", token);
}

/**
 * @template {keyof Answers} Path
 * @param {Path} path
 * @param {import("./route.js").Values} values
 * @param {AbortSignal} signal
 * @returns {Promise<Answers[Path]>}
 */
export async function get(path, values, signal) {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const response = await fetch(`api/${path}?${query(values)}`, { headers, signal }).catch((cause) => {
    throw new Error("emq serve does not answer. Trying again…", { cause });
  });
  if (response.status === 401) throw new Unauthorized(token ? "That token was refused." : "");
  const answer = await response.json();
  signal.throwIfAborted();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
