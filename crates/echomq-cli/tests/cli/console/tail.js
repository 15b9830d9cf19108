// The live tail: bursts, a pause, and 100,000 events while the daemon and the server restart.
const assert = require("node:assert/strict");
const { createServer } = require("node:http");
const { appendNumbers, emq, host, markup, stock, url, visitConsole } = require("./visitor.js");

visitConsole(async ({ page, sees, seesMarkupAsText, press, visit, firstRowHas, exported }) => {
  const received = (/** @type {string} */ count) => sees(new RegExp(`^${count} events? received`));
  await emq("append feed n=none");
  await emq("policy set feed --max-len 100 --max-delay 1s");
  await visit("stream=feed");
  await sees("1 event, newest first");
  // The tail starts at the click, even if it can connect only later.
  await host("kill the daemon");
  await press("Follow live");
  await emq("append feed --file -", JSON.stringify({ n: 0, note: markup }));
  await host("start the daemon");
  await seesMarkupAsText();
  for (let first = 1; first < 1000; first += 111) await appendNumbers("feed", first, 111);
  await received("1,000");
  await firstRowHas(/999\s*$/);

  await press("Pause");
  await appendNumbers("feed", 1000, 9000);
  await sees("10,000 events received · 9,000 since the pause");
  await firstRowHas(/999\s*$/);
  await press("Older");
  await firstRowHas(/949\s*$/);
  await press("Resume");
  await firstRowHas(/9999\s*$/);

  // The daemon dies in a flood. What comes meanwhile leaves memory before the page is back.
  await appendNumbers("feed", 10_000, 30_000);
  await host("kill the daemon");
  await appendNumbers("feed", 40_000, 30_000);
  await emq("sweep feed");
  await host("start the daemon");
  await press("Pause");
  await press("Resume");
  await received("70,000");
  await host("restart the server");
  await appendNumbers("feed", 70_000, 30_000);
  await received("100,000");
  assert.equal(await page.locator("tbody tr").count(), 50);
  assert.equal(await page.getByText("History is missing").count(), 0);
  const numbers = (await exported("JSON Lines")).map((line) => JSON.parse(line).fields.n).reverse();
  assert.equal(numbers.length, 100_000);
  assert.equal(numbers.findIndex((number, place) => number !== place), -1);

  // What has been gathered outlasts a time when the stream is not there.
  await appendNumbers("key:brief", 0, 1);
  await visit("stream=key:brief&follow=true");
  await sees("0 events received");
  await appendNumbers("key:brief", 1, 2);
  await received("2");
  await stock(["DEL", "brief"]);
  await sees("there is no stream key:brief");
  await appendNumbers("key:brief", 3, 4);
  await received("6");

  // Another site follows with nothing but the browser's own EventSource.
  const site = createServer((_, response) => response.end("<title></title>"));
  await new Promise((resolve) => site.listen(0, "127.0.0.1", () => resolve(null)));
  const origin = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (site.address()).port}`;
  await host("start the daemon", `--http-origin ${origin}`);
  const app = await page.context().newPage();
  await app.goto(origin);
  site.close();
  await app.evaluate((address) => {
    const { document, EventSource } = globalThis;
    const source = new EventSource(address);
    source.addEventListener("ready", () => document.body.append("ready;"));
    source.onmessage = (message) => document.body.append(`${Object.fromEntries(JSON.parse(message.data).fields).n};`);
  }, `${url}api/follow?stream=feed&access_token=sesame`);
  await app.getByText("ready;", { exact: true }).waitFor();
  await appendNumbers("feed", 1, 2);
  await app.getByText("ready;1;2;", { exact: true }).waitFor();
  await host("kill the daemon");
  await appendNumbers("feed", 3, 2);
  await host("start the daemon", `--http-origin ${origin}`);
  await app.getByText("ready;1;2;ready;3;4;", { exact: true }).waitFor();
});
