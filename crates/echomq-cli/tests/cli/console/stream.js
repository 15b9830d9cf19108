// A stream's page: paging, the chart, typed bounds, the table, and the sign of new events.
const assert = require("node:assert/strict");
const { appendNumbers, emq, visitConsole } = require("./visitor.js");

visitConsole(async ({ page, sees, noLongerSees, seesMarkupAsText, press, open, enter, visit, firstRowHas }) => {
  const startsAt = (/** @type {string} */ time) => firstRowHas(`2025-01-01 ${time}`);
  await sees("180 archive only · 20 in memory");
  await open("s");
  for (const text of ["<b>note</b>", "Seam: archived to here"]) await sees(text);
  await seesMarkupAsText();
  assert.equal(await page.title(), "s · EchoMQ");

  await press("Older");
  await startsAt("02:29");
  await press("Newer");
  await startsAt("03:19");

  const plot = page.getByRole("application");
  const box = await plot.boundingBox();
  assert(box);
  await page.mouse.move(box.x + 2, box.y + 50);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width / 2 - 2, box.y + 50, { steps: 4 });
  await page.mouse.up();
  await startsAt("01:39");
  await enter("Key", "A-1");
  await sees("25 events, newest first");
  await page.reload();
  await startsAt("01:37");
  await enter("Key", "nothing");
  await sees("No events here");
  await enter("Key", "");
  await press("All time");
  await startsAt("03:19");
  await page.locator(".axis", { hasText: "03:19" }).waitFor();
  for (const key of ["Home", "Shift+ArrowRight", "Enter"]) await plot.press(key);
  await sees("5 events, newest first");
  await press("All time");
  await startsAt("03:19");

  // Bounds are read as on the command line.
  await enter("From", "2025-02-30");
  await sees('"2025-02-30" is not a date and time that exists');
  assert(!page.url().includes("from="));
  await enter("From", "01/02/2025");
  await sees(/day-first or month-first; write it like/);
  await enter("From", "2025-01-01T05:10:00+02:00");
  await sees("10 events, newest first");
  assert.equal(await page.getByLabel("From").inputValue(), "2025-01-01 03:10:00.000");
  const [{ id }] = (await emq("read s --from 2025-01-01T03:13:00Z --count 1")).map((line) => JSON.parse(line));
  await enter("to", id);
  await sees("3 events, newest first");
  await press("All time");

  await open("Table");
  await sees("4 keys");
  await startsAt("03:16");
  await page.getByRole("slider").press("Home");
  await sees("1 key");
  await startsAt("00:00");
  await enter("Latest event by", "N");
  await enter("as of", "2025-01-01 01:59");
  await sees("1–50 of 120");
  await press("Next");
  await sees("51–100 of 120");
  await press("Next");
  await sees("101–120 of 120");
  await enter("Where", "SKU=A-1");
  await sees("30 keys");
  await enter("Latest event by", "colour");
  await sees(/no event has a field "colour"; the first one has: .*sku/);

  await visit("stream=s");
  await startsAt("03:19");
  await appendNumbers("s", 1000, 3);
  await sees("3 new events");
  await startsAt("03:19");
  await press("3 new events");
  await firstRowHas("1002");
  await noLongerSees("3 new events");

  await visit("stream=absent");
  await sees("there is no stream absent");
});
