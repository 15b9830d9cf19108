// Finding one event and reading it: wide events, the event's own view, columns, exports and searches.
const assert = require("node:assert/strict");
const { appendNumbers, emq, markup, stock, url, visitConsole } = require("./visitor.js");

visitConsole(async ({ page, sees, noLongerSees, seesMarkupAsText, press, open, enter, visit, firstRowHas, exported }) => {
  const plain = Array.from({ length: 17 }, (_, n) => `"field${n}":"some text in field ${n}"`);
  const fields = `{"order":{"total":12345678901234567890.10,"tags":["a, b",{}]},"sum":"=1+1","note":${JSON.stringify(markup)},${plain}}`;
  const [first, second] = await emq("append wide --file -", `${fields}\n{"sum":-2}`);
  await visit("stream=wide");
  await sees("+14 fields");
  const cell = page.getByText("some text in field 0");
  assert(await cell.evaluate((element) => element.scrollWidth <= element.clientWidth), "a short value is shown whole");

  // A wide table stays where it was scrolled to, through refreshes and new rows.
  await page.setViewportSize({ width: 420, height: 800 });
  const scroller = page.locator(".scroll");
  await scroller.evaluate((element) => (element.scrollLeft = 300));
  await emq("append wide sum=3");
  await press("1 new event");
  await sees("3 events, newest first");
  assert.equal(await scroller.evaluate((element) => element.scrollLeft), 300);
  assert(await page.evaluate(() => globalThis.document.body.scrollWidth <= 420), "the page itself does not scroll sideways");
  await page.setViewportSize({ width: 1280, height: 800 });

  await open(first);
  const view = page.getByRole("dialog");
  await view.getByText("some text in field 16").waitFor();
  const laidOut = '{\n  "total": 12345678901234567890.10,\n  "tags": [\n    "a, b",\n    {}\n  ]\n}';
  assert.equal(await view.locator("pre").first().textContent(), laidOut);
  await seesMarkupAsText();
  const clipboard = () => page.evaluate(() => navigator.clipboard.readText());
  await press("Copy JSON");
  await sees("Copied the event");
  const [printed] = await emq("read wide --count 1");
  assert.equal(await clipboard(), printed);
  await press("Copy link");
  await sees("Copied the link");
  assert.equal(await clipboard(), `${url}#stream=wide&event=${first}`);
  await press("Later");
  await view.getByText("-2", { exact: true }).waitFor();
  assert(page.url().includes(second));
  await page.keyboard.press("Escape");
  await page.waitForURL((address) => !address.hash.includes("event="));

  await enter("Go to id", "1-1");
  await sees("The log has no event with this id");
  await press("Later");
  await view.getByText("some text in field 16").waitFor();
  await press("Close");
  await page.waitForURL((address) => !address.hash.includes("event="));

  assert.equal((await exported("JSON Lines"))[2], printed);
  await page.getByText("Columns", { exact: true }).click();
  for (const name of ["order", "note", "field0", "field1", "field2"]) {
    await page.getByRole("checkbox", { name, exact: true }).uncheck();
    await page.getByRole("columnheader", { name, exact: true }).waitFor({ state: "hidden" });
  }
  await page.getByRole("checkbox", { name: "field16" }).check();
  await page.reload();
  await sees("some text in field 16");
  const cells = (await exported("CSV")).map((line) => line.split(",").slice(2).join());
  assert.deepEqual(cells, ["sum,field16", "3,", "-2,", "'=1+1,some text in field 16"]);

  await stock(["XADD", "odd", "1-1", "a", "1", "a", "2", "_id", "x"]);
  await visit("stream=key:odd");
  await sees("1 · 2");
  assert.deepEqual(await exported("CSV"), ["_id,_time,a,a (2),_id (2)", "1-1,1970-01-01T00:00:00.001Z,1,2,x"]);
  assert.deepEqual(await exported("JSON Lines"), await emq("read key:odd"));

  await visit("stream=s");
  await enter("Where", "SKU=A-1 and n<10");
  await sees("3 events, newest first");
  await enter("Where", 'sku="A-1 and n<10"');
  await sees("No events here");
  await enter("Where", "sku!=salt and pepper and n<2");
  await sees("2 events, newest first");
  await enter("Where", "colour=red");
  await sees(/none of the newest 100 events has "colour"/);
  await enter("Where", "n");
  await page.getByRole("alert").waitFor();
  await noLongerSees("No events here");

  // The search is given no time, so that it needs many parts, and all but the first are held up.
  await appendNumbers("long", 0, 20_000);
  /** @type {(value?: unknown) => void} */
  let release = () => {};
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/api/events?*", async (route) => {
    const address = route.request().url();
    if (address.includes("&to=")) await released;
    await route.continue({ url: address.replace(/within_ms=\d+/, "within_ms=0") });
  });
  await visit("stream=long&where=n<2");
  await sees(/^Searching at .*, with 0 found$/);
  await page.getByRole("progressbar").waitFor();
  await press("Stop");
  await sees(/^Stopped at/);
  release();
  await press("Go on");
  await sees("2 events, newest first");
  await firstRowHas(/1\s*$/);
});
