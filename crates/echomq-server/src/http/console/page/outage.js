// Notices that the daemon or the server has stopped answering. Other requests may then wait long before they fail.

import { keep, redraw, sleepUntilSeen } from "./screen.js";

const CHECK_EVERY_MS = 1000;
/** The daemon itself gives up on the server after two seconds. */
const TIMEOUT_MS = 4000;

/** @typedef {{cause: string | null, lastAnswerMs: number}} Outage `cause` is null while all is well. */

export function watchForOutage() {
  return keep("outage", null, (signal) => {
    /** @type {Outage} */
    const outage = { cause: null, lastAnswerMs: Date.now() };
    keepChecking(outage, signal);
    return outage;
  });
}

/**
 * @param {Outage} outage
 * @param {AbortSignal} signal
 */
async function keepChecking(outage, signal) {
  while (!signal.aborted) {
    const cause = await findCause();
    if (cause !== outage.cause) redraw();
    outage.cause = cause;
    if (!cause) outage.lastAnswerMs = Date.now();
    await sleepUntilSeen(CHECK_EVERY_MS);
  }
}

async function findCause() {
  try {
    const response = await fetch("readyz", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    await response.text();
    if (response.ok) return null;
    return response.status === 503 ? "The server does not answer." : "emq serve does not answer.";
  } catch {
    return "emq serve does not answer.";
  }
}
