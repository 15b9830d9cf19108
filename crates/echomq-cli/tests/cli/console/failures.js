// The pages of a group and of a job queue.
const assert = require("node:assert/strict");
const { appendNumbers, emq, markup, stock, visitConsole } = require("./visitor.js");

/** @param {string} reason Returns the flags of a handler that gives up with it. */
function givingUp(reason) {
  const text = Buffer.from(`dead ${reason}\n`).toString("base64");
  return `--drain --exec 'line=$(echo ${text} | base64 -d); while read e; do echo "$line"; done'`;
}

visitConsole(async ({ page, sees, noLongerSees, seesMarkupAsText, press, open, visit, exported }) => {
  const ids = await appendNumbers("key:orders", 0, 120);
  await emq(`consume key:orders --group ship --start beginning ${givingUp("no such address")}`);
  await visit("stream=key:orders&tab=groups");
  await open("ship");
  await sees("1–50 of 120");
  await press("Next");
  await sees("51–100 of 120");
  await press("Next");
  await sees(ids[119]);
  assert.match((await exported("CSV"))[20], /,1,no such address,119$/);

  // The count of letters is the same afterwards, and their errors are not.
  await emq("group redrive key:orders ship");
  await emq(`consume key:orders --group ship ${givingUp(markup)}`);
  await seesMarkupAsText();
  await noLongerSees("no such address");
  await page.setViewportSize({ width: 420, height: 800 });
  const error = await page.getByText(markup).first().boundingBox();
  assert(error && error.x >= 0 && error.x + error.width <= 420, "the error is in view");
  await open(ids[119]);
  await page.getByRole("dialog").getByText("gave up on it after 1 attempt").waitFor();
  await page.getByRole("dialog").getByText(markup).waitFor();
  await press("Close");

  const later = await appendNumbers("key:orders", 120, 5);
  await stock(["XREADGROUP", "GROUP", "ship", "<b>worker</b>", "COUNT", "2", "STREAMS", "orders", ">"]);
  const rowOf = (/** @type {string} */ name, /** @type {RegExp | string} */ hasText) =>
    page.getByRole("region", { name }).getByRole("row").filter({ hasText });
  await rowOf("Members", /<b>worker<\/b>\s*2/).waitFor();
  await rowOf("Pending", later[1]).getByText("<b>worker</b>").waitFor();
  await page.locator(".stats div", { hasText: /^Lag3/ }).waitFor();
  await visit("stream=key:orders&group=absent");
  await sees("There is no such group");

  await emq(`job work mail ${givingUp(markup)}`);
  await emq(`job add mail '{"to":"<b>ada</b>"}' --delay 1h --key reminder`);
  await emq("job add mail waiting");
  await visit("");
  await sees("There are dead jobs in mail.");
  await open("dead jobs");
  await seesMarkupAsText();
  await sees("hello");
  await open("Scheduled");
  for (const text of ['"<b>ada</b>"', "reminder", "Due"]) await sees(text);
  await open("Pending");
  await sees("waiting");
  await open("Active");
  await sees("No active jobs");
});
