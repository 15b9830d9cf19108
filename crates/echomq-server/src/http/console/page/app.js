// Shows the page that the URL names.

import { session, signIn } from "./api.js";
import { eventView } from "./event-view.js";
import { instant } from "./format.js";
import { groupPage } from "./group.js";
import { watchForOutage } from "./outage.js";
import { overviewPage } from "./overview.js";
import { queuePage } from "./queue.js";
import { current } from "./route.js";
import { afterDrawing, keep, redraw, show } from "./screen.js";
import { streamPage } from "./stream.js";
import { html, nothing, render } from "./vendor/lit-html.js";
import { alert } from "./widgets.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

function app() {
  if (session.needsToken) return tokenForm();
  const route = current();
  const { stream, group, queue, event } = route;
  const subject = [group, stream, queue].filter(Boolean);
  document.title = [...subject, "EchoMQ"].join(" · ");
  // A new page starts at its top, with the focus on it, and with nothing typed into the last one.
  const container = keep("page", subject, () => {
    afterDrawing(() => main.focus({ preventScroll: true }));
    scrollTo(0, 0);
    return document.createElement("div");
  });

  const { cause, lastAnswerMs } = watchForOutage();
  const notice = `${cause} What is shown dates from ${instant(lastAnswerMs).slice(11, 19)}. Trying again…`;
  container.className = cause ? "stack stale" : "stack";
  render(page(route), container);
  return html`<div class="outage">${cause ? alert(notice) : nothing}</div>
    ${container} ${stream && event ? eventView(stream, event) : nothing}`;
}

/** @param {import("./route.js").Route} route */
function page(route) {
  if (route.stream && route.group) return groupPage(route.stream, route.group, route);
  if (route.stream) return streamPage(route.stream, route);
  if (route.queue) return queuePage(route.queue, route);
  return overviewPage(route);
}

function tokenForm() {
  const submit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    signIn(String(new FormData(event.target).get("token")));
  };
  afterDrawing(() => main.querySelector("input")?.focus());
  return html`<div class="card">
    ${session.wasRefused ? alert("That token was refused.") : nothing}
    <div class="empty">
      <strong>This console needs its token</strong>
      <p>Under emq serve, it is the value of <code>EMQ_HTTP_TOKEN</code>.</p>
      <form class="bar" @submit=${submit}>
        <input name="token" type="password" aria-label="Token" required pattern="[!-~]+" />
        <button>Open</button>
      </form>
    </div>
  </div>`;
}

/** @param {MouseEvent} click */
function closeOtherMenus(click) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!click.composedPath().includes(menu)) menu.removeAttribute("open");
  }
}

addEventListener("click", closeOtherMenus);
addEventListener("hashchange", redraw);
show(main, app);
