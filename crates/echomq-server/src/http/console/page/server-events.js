// Reads the daemon's server-sent events. The browser's own `EventSource` would need the token in the URL.

/** @typedef {{kind: string, id?: string, data: string}} Message */

/**
 * Gives the messages that arrive together. One that is cut off by a lost connection is never given.
 * @param {Response} response
 * @returns {AsyncGenerator<Message[]>}
 */
export async function* messagesOf(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (unfinished + chunk.value).split("\n\n");
    unfinished = blocks.pop() ?? "";
    yield blocks.map(parse).filter((message) => message.data);
  }
}

/** @param {string} block The daemon puts a message's data on one line. */
function parse(block) {
  /** @type {Message} */
  const message = { kind: "message", data: "" };
  for (const line of block.split("\n")) {
    const colon = line.indexOf(":");
    const name = line.slice(0, colon);
    const value = line.slice(colon + 1).trimStart();
    if (name === "event") message.kind = value;
    if (name === "id") message.id = value;
    if (name === "data") message.data = value;
  }
  return message;
}
