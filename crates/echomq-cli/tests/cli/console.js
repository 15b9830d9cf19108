// Uses the console as a person would, on the data that console.rs sets up.
// Arguments: Chromium, a new profile folder, the console's URL, the server's URL, the markup to find.
const assert = require("node:assert/strict");
const { default: Valkey } = require("iovalkey");
const { chromium } = require("playwright-core");

const [executablePath, profile, url, server, markup] = process.argv.slice(2);

/** @param {import("playwright-core").Page} page */
async function browse(page) {
  const sees = (/** @type {string} */ text) => page.getByText(text, { exact: true }).filter({ visible: true }).first().waitFor();
  const press = (/** @type {string} */ name) => page.getByRole("button", { name }).click();
  const open = (/** @type {string} */ name) => page.getByRole("link", { name, exact: true }).press("Enter");
  const enter = async (/** @type {string} */ label, /** @type {string} */ text) => {
    await page.getByLabel(label, { exact: true }).fill(text);
    await page.keyboard.press("Enter");
  };
  const startsAt = (/** @type {string} */ time) =>
    page.locator("tbody tr:first-child", { hasText: `2025-01-01 ${time}` }).filter({ visible: true }).waitFor();

  await page.goto(url);
  await enter("Token", "wrong");
  await sees("That token was refused.");
  await enter("Token", "sesame");
  await sees("180 archive only · 20 in memory");
  await sees("mail");

  await open("s");
  for (const text of [markup, "<b>note</b>", "Seam: archived to here"]) await sees(text);
  assert.equal(await page.locator("main img, main script, th b").count(), 0);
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

  await open("Table");
  await sees("4 keys");
  await startsAt("03:16");
  await page.getByRole("slider").press("Home");
  await sees("1 key");
  await startsAt("00:00");

  await open("Groups");
  await sees("Dead letters of billing");
  await sees(markup);

  await open("Events");
  await press("Follow live");
  const client = new Valkey(server);
  await client.xadd("emq:{default}:stream:s", "*", "sku", "just now").finally(() => client.disconnect());
  await sees("just now");

  await page.goto(`${url}#stream=absent`);
  await sees("there is no stream absent");
}

async function main() {
  const browser = await chromium.launchPersistentContext(profile, {
    executablePath,
    chromiumSandbox: process.getuid?.() !== 0,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
  /** @type {string[]} */
  const problems = [];
  browser.on("weberror", (thrown) => problems.push(thrown.error().message));
  browser.on("request", (request) => request.url().startsWith(url) || problems.push(request.url()));
  await browse(await browser.newPage()).finally(() => browser.close());
  assert.deepEqual(problems, []);
  console.log("done");
}

main();
