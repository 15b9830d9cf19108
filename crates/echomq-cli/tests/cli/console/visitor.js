// A person at the console, for the scripts beside this file.
// Arguments: Chromium, a new profile folder, the console's URL, the server's URL, some markup.
const assert = require("node:assert/strict");
const { readFile } = require("node:fs/promises");
const { createInterface } = require("node:readline");
const { default: Valkey } = require("iovalkey");
const { chromium } = require("playwright-core");

const [executablePath, profile, url, server, markup] = process.argv.slice(2);
const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/**
 * Has browser.rs do something to the servers.
 * @param {string} action
 * @returns {Promise<string>}
 */
async function host(action, words = "", input = "") {
  console.log(JSON.stringify([action, words, input]));
  return JSON.parse((await answers.next()).value);
}

/**
 * Runs `emq`, and returns the lines that it prints.
 * @param {string} words
 */
const emq = async (words, input = "") => (await host("emq", words, input)).trim().split("\n");

/**
 * Appends one event for each number from `first`, and returns their ids.
 * @param {string} stream
 * @param {number} first
 * @param {number} count
 */
function appendNumbers(stream, first, count) {
  const lines = Array.from({ length: count }, (_, place) => `{"n":${first + place}}\n`);
  return emq(`append ${stream} --file -`, lines.join(""));
}

/** @param {string[][]} commands Sent to the server as a stock client would. */
async function stock(...commands) {
  const client = new Valkey(server);
  await Promise.all(commands.map(([name, ...words]) => client.call(name, words))).finally(() => client.disconnect());
}

/** @param {import("playwright-core").Page} page */
function actionsOn(page) {
  const sees = (/** @type {string | RegExp} */ text) => page.getByText(text, { exact: true }).filter({ visible: true }).first().waitFor();
  const press = (/** @type {string} */ name) => page.getByRole("button", { name }).first().click();
  const enter = async (/** @type {string} */ label, /** @type {string} */ text) => {
    await page.getByLabel(label, { exact: true }).fill(text);
    await page.keyboard.press("Enter");
  };
  return {
    page,
    sees,
    press,
    enter,
    noLongerSees: (/** @type {string | RegExp} */ text) => page.getByText(text, { exact: true }).first().waitFor({ state: "hidden" }),
    open: (/** @type {string} */ name) => page.getByRole("link", { name, exact: true }).first().press("Enter"),
    visit: (/** @type {string} */ fragment) => page.goto(`${url}#${fragment}`),
    firstRowHas: (/** @type {string | RegExp} */ text) => page.locator("tbody tr:first-child", { hasText: text }).first().waitFor(),
    /** Returns the lines of the file that an export saves. */
    exported: async (/** @type {string} */ format) => {
      await page.getByText("Export", { exact: true }).click();
      const [download] = await Promise.all([page.waitForEvent("download"), press(format)]);
      await page.getByRole("heading", { level: 1 }).click();
      return (await readFile(await download.path(), "utf8")).trimEnd().split(/\r?\n/);
    },
    /** Checks that the markup is there as text, and has made no element. */
    seesMarkupAsText: async () => {
      await page.getByText(markup).first().waitFor();
      assert.equal(await page.locator("main img, main script, th b, dt b").count(), 0);
      assert.notEqual(await page.title(), "run");
    },
  };
}

/**
 * Signs in and runs the script. It fails if the page throws, breaks its content policy, or asks another host.
 * @param {(actions: ReturnType<typeof actionsOn>) => Promise<void>} script
 */
async function visitConsole(script) {
  const browser = await chromium.launchPersistentContext(profile, {
    executablePath,
    chromiumSandbox: process.getuid?.() !== 0,
    permissions: ["clipboard-read", "clipboard-write"],
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
  browser.setDefaultTimeout(50_000);
  const actions = actionsOn(await browser.newPage());
  /** @type {string[]} */
  const problems = [];
  browser.on("weberror", (thrown) => problems.push(thrown.error().message));
  browser.on("console", (message) => message.text().includes("Content Security Policy") && problems.push(message.text()));
  actions.page.on("request", (request) => request.url().startsWith(url) || problems.push(request.url()));
  try {
    await actions.page.goto(url);
    await actions.enter("Token", "wrong");
    await actions.sees("That token was refused.");
    await actions.enter("Token", "sesame");
    await actions.sees("Overview");
    await script(actions);
  } catch (error) {
    console.error(problems, actions.page.url(), (await actions.page.locator("main").innerText()).slice(0, 2000));
    throw error;
  } finally {
    await browser.close();
  }
  assert.deepEqual(problems, []);
  console.log("done");
}

module.exports = { appendNumbers, emq, host, markup, stock, url, visitConsole };
