// A worker on ioredis, which takes over abandoned jobs with XAUTOCLAIM.
const { Redis } = require("ioredis");

const [port, consumer, fatalEvent] = process.argv.slice(2);
const client = new Redis(Number(port), "127.0.0.1");

/** @param {[string, string[]][]} jobs */
async function handle(jobs) {
  for (const [id, [, number]] of jobs) {
    if (number === fatalEvent) {
      console.log("hanging");
      await new Promise(() => {});
    }
    console.log(number);
    await client.xack("jobs", "workers", id);
  }
}

async function work() {
  await client.xgroup("CREATE", "jobs", "workers", "0", "MKSTREAM").catch((error) => {
    if (!error.message.startsWith("BUSYGROUP")) throw error;
  });
  for (let cursor = "0"; ; ) {
    /** @type {any} */
    const claimed = await client.xautoclaim("jobs", "workers", consumer, 1000, cursor, "COUNT", 7);
    cursor = claimed[0];
    await handle(claimed[1]);

    /** @type {any} */
    const read = await client.xreadgroup("GROUP", "workers", consumer, "COUNT", 20, "BLOCK", 100, "STREAMS", "jobs", ">");
    await handle(read ? read[0][1] : []);
  }
}

work();
