// Appends branded events and joins a consumer group, with the stock client (npm install iovalkey).
const { setTimeout: sleep } = require("node:timers/promises");
const { Redis: Valkey } = require("iovalkey");

const USAGE = `node events.js URL QUEUE/STREAM append NAME=VALUE...
node events.js URL QUEUE/STREAM consume GROUP COUNT`;
const EPOCH_MS = 1704067200000;
const BASE62 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const NODE = Math.floor(Math.random() * 1024);

/** @param {Valkey} client */
async function checkFence(client) {
  await client.set("{emq}:version", "echomq:3.0.0", "NX");
  const version = await client.get("{emq}:version");
  if (!version?.startsWith("echomq:3.")) throw new Error(`this bus speaks ${version}, not echomq:3`);
}

/** @param {number} ms @param {number} low */
function branded(ms, low) {
  const snowflake = (BigInt(ms - EPOCH_MS) << 22n) | BigInt(low); // A number holds only 53 bits.
  const digits = Array.from({ length: 11 }, (_, place) => (snowflake / 62n ** BigInt(10 - place)) % 62n);
  return "EVT" + digits.map((digit) => BASE62[Number(digit)]).join("");
}

/** @param {Valkey} client @param {string} key @param {string[]} pairs */
async function append(client, key, pairs) {
  const fields = pairs.flatMap((pair) => {
    const [name, ...value] = pair.split("=");
    return [name === "id" || name.startsWith("~") ? `~${name}` : name, value.join("=")];
  });
  for (let tries = 0; tries < 1000; tries++) {
    const [ms, low] = [Date.now(), NODE << 12];
    try {
      await client.xadd(key, `${ms}-${low}`, "id", branded(ms, low), ...fields);
      return branded(ms, low);
    } catch (error) {
      if (!String(error).includes("equal or smaller")) throw error;
      await sleep(1); // The stream already has a later id in this millisecond.
    }
  }
  throw new Error("the stream's newest id is ahead of this clock");
}

/** @param {Valkey} client @param {string} key @param {string} group @param {number} count */
async function consume(client, key, group, count) {
  await client.xgroup("CREATE", key, group, "0", "MKSTREAM").catch((error) => {
    if (!String(error).includes("BUSYGROUP")) throw error;
  });
  const member = `node-${process.pid}`;
  while (count > 0) {
    const reply = /** @type {[string, [string, string[]][]][] | null} */ (
      await client.xreadgroup("GROUP", group, member, "COUNT", 1, "BLOCK", 1000, "STREAMS", key, ">")
    );
    for (const [entry, flat] of reply?.[0][1] ?? []) {
      const fields = Object.fromEntries(flat.flatMap((name, at) => (at % 2 ? [] : [[name, flat[at + 1]]])));
      console.log(JSON.stringify({ entry, fields }));
      await client.xack(key, group, entry); // Only after the work, so that a crash loses nothing.
      count--;
    }
  }
}

async function main() {
  const [url, stream, verb, ...rest] = process.argv.slice(2);
  if (!stream?.includes("/") || !["append", "consume"].includes(verb)) throw new Error(USAGE);
  const [queue, name] = stream.split("/");
  const key = `emq:{${queue}}:stream:${name}`;
  const client = new Valkey(url);
  try {
    await checkFence(client);
    if (verb === "append") console.log(await append(client, key, rest));
    else await consume(client, key, rest[0], Number(rest[1]));
  } finally {
    client.disconnect();
  }
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
