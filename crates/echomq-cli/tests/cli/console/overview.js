// The overview: many streams, and the ones among them that need attention.
const { appendNumbers, emq, stock, visitConsole } = require("./visitor.js");

visitConsole(async ({ page, sees, noLongerSees, press, open, enter }) => {
  const streams = page.getByRole("region", { name: "Streams" });
  const firstIs = (/** @type {string} */ name) => streams.locator("tbody tr").first().getByRole("link", { name, exact: true }).waitFor();
  const isMarked = (/** @type {string} */ name, /** @type {string} */ reason) =>
    streams.getByRole("row").filter({ has: page.getByRole("link", { name, exact: true }) }).getByText(reason).waitFor();
  const doctorSays = (/** @type {RegExp} */ text) => page.getByRole("region", { name: "Doctor" }).getByText(text).first().waitFor({ state: "attached" });
  await isMarked("s", "dead letters");

  await emq("policy set --pattern key:room:* --yes --max-len 100");
  const rooms = Array.from({ length: 130 }, (_, n) => `room:${String(n).padStart(3, "0")}`);
  await stock(...[...rooms, "room:077", "<b>odd</b>"].map((key) => ["XADD", key, "*", "text", "hello"]));
  await sees("1–50 of 132");
  await sees("key:<b>odd</b>");
  await firstIs("s");
  await enter("Matching", "key:room:*");
  await sees("1–50 of 130");
  await press("Next");
  await firstIs("key:room:050");
  await open("Events");
  await firstIs("key:room:077");
  await open("Stream");
  await firstIs("key:room:000");
  await open("Stream ↑");
  await firstIs("key:room:129");
  await enter("Matching", "key:[");
  await streams.getByRole("alert").waitFor();
  await enter("Matching", "");

  await appendNumbers("lossy", 0, 1);
  await emq("consume lossy --group slow --start beginning --drain");
  await appendNumbers("lossy", 1, 10);
  await emq("policy set lossy --discard --max-len 2 --exact --pass-groups --yes");
  await emq("sweep lossy");
  await press("Needing attention");
  await isMarked("lossy", "a group may have lost events");
  await emq("consume lossy --group slow --drain --allow-gaps");
  await isMarked("lossy", "a group lost events");
  await noLongerSees("key:room:129");
  await doctorSays(/the group slow has lost events/);

  await stock(["FLUSHALL"]);
  await doctorSays(/the server once lost this stream/);
  await isMarked("s", "see the doctor");
});
