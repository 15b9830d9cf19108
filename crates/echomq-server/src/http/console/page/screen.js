// Draws the page again whenever something changes, and keeps alive the work that the page still needs.
//
// A page is a function from the URL to a template. While it is being drawn it may `keep` state, such as a request
// under way. State that a drawing no longer asks for is dropped, and its work is stopped.

import { render } from "./vendor/lit-html.js";

/** @typedef {{question: string, state: unknown, work: AbortController, isWanted: boolean}} Kept */

/** @type {Map<string, Kept>} */
const kept = new Map();
/** @type {(() => void)[]} */
let afterThisDrawing = [];
let draw = () => {};
let isScheduled = false;

/**
 * @param {HTMLElement} container
 * @param {() => unknown} page
 */
export function show(container, page) {
  draw = () => {
    for (const entry of kept.values()) entry.isWanted = false;
    afterThisDrawing = [];
    render(page(), container);
    for (const [name, entry] of kept) {
      if (entry.isWanted) continue;
      entry.work.abort();
      kept.delete(name);
    }
    for (const action of afterThisDrawing) action();
  };
  draw();
}

/** Any number of calls before the browser's next frame lead to one drawing. */
export function redraw() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    draw();
  });
}

/** @param {() => void} action It needs the elements that are being drawn. */
export function afterDrawing(action) {
  afterThisDrawing.push(action);
}

/**
 * Returns the state under this name. It is made anew if the question differs from the one that it was made for.
 * @template State
 * @param {string} name
 * @param {unknown} question
 * @param {(signal: AbortSignal, previous: State | undefined) => State} make
 * @returns {State}
 */
export function keep(name, question, make) {
  const asked = JSON.stringify(question);
  let entry = kept.get(name);
  if (!entry || entry.question !== asked) {
    entry?.work.abort();
    const work = new AbortController();
    const state = make(work.signal, /** @type {State | undefined} */ (entry?.state));
    entry = { question: asked, state, work, isWanted: true };
    kept.set(name, entry);
  }
  entry.isWanted = true;
  return /** @type {State} */ (entry.state);
}

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Like `sleep`, but a tab that is hidden sleeps on until it is looked at again.
 * @param {number} ms
 */
export async function sleepUntilSeen(ms) {
  await sleep(ms);
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
