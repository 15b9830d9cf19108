// Shows the view that the URL names, and keeps it fresh.

import { Unauthorized, signIn } from "./api.js";
import { fill, h } from "./dom.js";
import { overview } from "./overview.js";
import { current } from "./route.js";
import { streamPage } from "./stream.js";
import { alert, code, empty } from "./widgets.js";

/** @typedef {{element: HTMLElement, load(route: import("./route.js").Route, signal: AbortSignal): Promise<void>}} View */

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const problem = h("div", { hidden: "" });
/** @type {{stream: string | undefined, view: View} | undefined} */
let shown;
let visit = new AbortController();

async function refresh() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const route = current();
  if (!shown || shown.stream !== route.stream) {
    shown = { stream: route.stream, view: route.stream ? streamPage(route.stream) : overview() };
    document.title = route.stream ? `${route.stream} · EchoMQ` : "EchoMQ";
    main.replaceChildren(h("div", { class: "stack" }, problem, shown.view.element));
    main.focus({ preventScroll: true });
  }
  try {
    await shown.view.load(route, signal);
    problem.hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof Unauthorized) return askForToken(error.message);
    fill(problem, alert(error instanceof Error ? error.message : String(error)));
    problem.hidden = false;
  }
  setTimeout(() => signal.aborted || document.hidden || refresh(), route.follow ? 1000 : 3000);
}

/** @param {string} refusal */
function askForToken(refusal) {
  const input = h("input", { type: "password", "aria-label": "Token", required: "", pattern: "[!-~]+" });
  const form = h("form", { class: "bar" }, input, h("button", {}, "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    signIn(input.value);
    refresh();
  });
  const prompt = empty("This console needs its token", "It is the value of ", code("EMQ_HTTP_TOKEN"), ".");
  prompt.append(form);
  shown = undefined;
  main.replaceChildren(h("div", { class: "card" }, refusal && alert(refusal), prompt));
  input.focus();
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || !shown || refresh());
refresh();
