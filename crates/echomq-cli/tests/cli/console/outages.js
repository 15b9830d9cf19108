// Each page says when its figures are no longer current, and takes up again by itself.
const { appendNumbers, emq, host, url, visitConsole } = require("./visitor.js");

const SERVER_IS_DOWN = /^The server does not answer. What is shown dates from/;
const DAEMON_IS_DOWN = /^emq serve does not answer. What is shown dates from/;

visitConsole(async ({ page, sees, noLongerSees }) => {
  await sees("180 archive only · 20 in memory");
  await host("pause the server");
  await sees(SERVER_IS_DOWN);
  await host("resume the server");
  await noLongerSees(SERVER_IS_DOWN);
  await host("pause the daemon");
  await sees(DAEMON_IS_DOWN);
  await host("start the daemon");
  await noLongerSees(DAEMON_IS_DOWN);

  // Each has what it shows before the restarts, and what it can only show after them.
  const [{ id }] = (await emq("read s --reverse --count 1")).map((line) => JSON.parse(line));
  const views = [
    { fragment: "", before: "in 1 stream", after: "207" },
    { fragment: "stream=s", before: "50 events, newest first", after: "7 new events" },
    { fragment: `stream=s&event=${id}`, before: "gave up on it", after: "Later →" },
    { fragment: "stream=s&group=billing", before: "Attempts", after: "Lag7" },
    { fragment: "queue=mail", before: "hello", after: "goodbye" },
  ];
  const tabs = [];
  for (const view of views) {
    const tab = view.fragment ? await page.context().newPage() : page;
    await tab.addInitScript(() => globalThis.sessionStorage.setItem("token", "sesame"));
    await tab.goto(`${url}#${view.fragment}`);
    await tab.getByText(view.before).first().waitFor();
    tabs.push({ tab, ...view });
  }
  await host("kill the daemon");
  for (const { tab } of tabs) await tab.getByText(DAEMON_IS_DOWN).first().waitFor();
  await host("start the daemon");
  await host("restart the server");
  await appendNumbers("s", 200, 7);
  await emq("job add mail goodbye");
  for (const { tab, after } of tabs) {
    await tab.getByText(after).and(tab.locator(":not(:disabled)")).first().waitFor();
    await tab.getByRole("alert").first().waitFor({ state: "hidden" });
  }
});
