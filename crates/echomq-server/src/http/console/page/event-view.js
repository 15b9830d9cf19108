// One event in full, with the reason for each group that gave up on it. It opens over the page that links to it.

import { REFRESH_MS, ask } from "./api.js";
import { toJson } from "./export.js";
import { counted, instant } from "./format.js";
import { formatted } from "./json-text.js";
import { go, linkTo } from "./route.js";
import { afterDrawing, keep, redraw } from "./screen.js";
import { html, nothing } from "./vendor/lit-html.js";
import { answered, button, empty, errorText, gapAlert } from "./widgets.js";

/** @import { Answers, Entry } from "./answers.js" */

/** Finding an event's dead letters is dear, so they are looked up less often than figures. */
const FAILURES_REFRESH_MS = 5 * REFRESH_MS;

/**
 * @param {string} stream
 * @param {string} id
 */
export function eventView(stream, id) {
  const answer = ask("event", { stream, id }, { everyMs: FAILURES_REFRESH_MS });
  // While another event is loading, the last one's buttons must not act.
  const { event, previous, next } = (!answer.isLoading && answer.value) || {};
  const clipboard = keep("clipboard", id, () => ({ status: "" }));
  const copy = (/** @type {string} */ what, /** @type {string} */ text) => async () => {
    try {
      await navigator.clipboard.writeText(text);
      clipboard.status = `Copied ${what}`;
    } catch {
      clipboard.status = "The browser allows copying only over HTTPS or on localhost. Select the text instead.";
    }
    redraw();
  };
  const ownLink = new URL(linkTo({ stream, event: id }), location.href).href;

  // Closing the dialog itself gives the focus back to the link that opened it.
  const dialog = () => document.querySelector("dialog");
  keep("dialog", null, () => afterDrawing(() => dialog()?.showModal()));
  const closeIfOutside = (/** @type {MouseEvent} */ click) => click.target === dialog() && dialog()?.close();
  return html`<dialog aria-label="Event" @close=${() => go({ event: null })} @click=${closeIfOutside}>
    <div class="sheet">
      <div class="bar">
        <h2 class="mono">${id}</h2>
        <button class="push" @click=${() => dialog()?.close()}>Close</button>
      </div>
      <div class="bar">
        ${button("← Earlier", !!previous && (() => go({ event: previous })))}
        ${button("Later →", !!next && (() => go({ event: next })))}
        ${button("Copy JSON", !!event && copy("the event", toJson(event)))} ${button("Copy link", copy("the link", ownLink))}
        <span class="muted" role="status">${clipboard.status}</span>
      </div>
      ${answered(answer, (answer) => details(stream, answer))}
    </div>
  </dialog>`;
}

/**
 * @param {string} stream
 * @param {Answers["event"]} answer
 */
function details(stream, { event, failures, gaps }) {
  const reasons = failures.map(
    ({ group, attempts, error }) => html`<div class="alert">
      <p><a href=${linkTo({ stream, group })}>${group}</a> gave up on it after ${counted(attempts, "attempt")}:</p>
      ${errorText(error)}
    </div>`,
  );
  const absent = empty("The log has no event with this id", "Earlier and Later go to the nearest ones.");
  return html`${reasons} ${gapAlert(gaps, "History is missing here or next to it")} ${event ? fields(event) : absent}`;
}

/** @param {Entry} event */
function fields({ id, entry, ms, fields }) {
  return html`<p class="bar muted">${instant(ms)} UTC${entry === id ? nothing : ` · entry ${entry}`}</p>
    <dl class="fields">${fields.map(([name, text]) => html`<dt>${name}</dt><dd><pre>${formatted(text)}</pre></dd>`)}</dl>`;
}
