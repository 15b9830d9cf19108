// The points in time that a view starts at, ends at, or is as of.
//
// The URL holds one as Unix milliseconds or as an entry id. The daemon reads what is typed, as the command line would.

import { ApiError, get } from "./api.js";
import { instant, msOf } from "./format.js";
import { afterDrawing, keep, redraw } from "./screen.js";
import { html, nothing } from "./vendor/lit-html.js";

const LAST_SEQUENCE = "18446744073709551615";

/** @param {string} bound */
const isInstant = (bound) => /^\d+$/.test(bound);

/** @param {string | undefined} bound Returns the first id at or after it. */
export const firstIdAt = (bound) => (bound && isInstant(bound) ? `${bound}-0` : bound);

/** @param {string | undefined} bound Returns the last id at or before it. */
export const lastIdAt = (bound) => (bound && isInstant(bound) ? `${bound}-${LAST_SEQUENCE}` : bound);

/** @param {string | undefined} bound Returns nothing for what is no bound, as in a link that was mistyped. */
export const msOfBound = (bound) => (bound && /^\d+(-\d+)?$/.test(bound) ? msOf(bound) : undefined);

/**
 * A box for a time or an id. While it is empty, it shows the instant that the view uses.
 * @param {string} label
 * @param {"at" | "as_of"} meaning As of a bare date is the end of that day.
 * @param {{bound: string | undefined, defaultMs: number}} value
 * @param {(bound: string | null) => void} choose
 */
export function boundBox(label, meaning, { bound = "", defaultMs }, choose) {
  const shown = isInstant(bound) ? instant(Number(bound)) : bound;
  const state = keep(`bound ${label}`, bound, () => {
    // A refused text must give way to the new bound, even one that looks like the last.
    afterDrawing(() => {
      const input = document.querySelector(`input[name="${label}"]`);
      if (input instanceof HTMLInputElement) input.value = shown;
    });
    return { problem: "" };
  });
  const changed = async (/** @type {{target: HTMLInputElement}} */ { target }) => {
    state.problem = "";
    const text = target.value.trim();
    try {
      const point = text ? await get("point", { [meaning]: text }) : null;
      // An answer that comes late must not replace what has been typed since.
      if (target.value.trim() === text) choose(point && (point.is_id ? point.entry : String(point.ms)));
    } catch (thrown) {
      state.problem = ApiError.from(thrown).message;
    }
    redraw();
  };
  return html`<label>
      <span>${label}</span>
      <input class="mono" name=${label} spellcheck="false" placeholder=${instant(defaultMs)}
        aria-invalid=${Boolean(state.problem)} @change=${changed} />
    </label>
    ${state.problem ? html`<p class="bad problem" role="alert">${state.problem}</p>` : nothing}`;
}
