// Reads requests from the host, and sends it messages.
"use strict";
const { read, readSync, writeSync } = require("node:fs");
const { exit } = require("node:process");
const { utf8Slice } = require("node:buffer").Buffer.prototype;

const CHANNEL = 3;
const NEWLINE = 10;
const ZERO = 48;
const chunk = new Uint8Array(1 << 16);
let unread = chunk.subarray(0, 0);

async function fill() {
  if (unread.length > 0) return;
  const size = await new Promise((resolve) => {
    read(CHANNEL, chunk, 0, chunk.length, null, (error, size) => resolve(error ? 0 : size));
  });
  if (size === 0) exit(0);
  unread = chunk.subarray(0, size);
}

/** A line with a length, then that many bytes. */
async function readFrame() {
  let length = 0;
  for (;;) {
    await fill();
    const byte = unread[0];
    unread = unread.subarray(1);
    if (byte === NEWLINE) break;
    // Any other byte answers a message whose sender was interrupted before it could read it.
    if (byte >= ZERO && byte <= ZERO + 9) length = length * 10 + byte - ZERO;
  }
  const frame = new Uint8Array(length);
  for (let size = 0; size < length; ) {
    await fill();
    const part = unread.subarray(0, length - size);
    frame.set(part, size);
    size += part.length;
    unread = unread.subarray(part.length);
  }
  return frame;
}

async function readRequest() {
  const text = Reflect.apply(utf8Slice, await readFrame(), []);
  const [number, count, source, ...variables] = text.split("\0").slice(0, -2);
  return { number: Number(number), count, source, variables: variables.map((one) => one.split(/=(.*)/s, 2)) };
}

function send(message) {
  // Half a surrogate pair is not text, and the host would refuse the whole message.
  const mend = (escape) => (escape === "\\\\" ? escape : "\ufffd");
  writeSync(CHANNEL, JSON.stringify(message).replace(/\\\\|\\ud[89a-f]../g, mend) + "\n");
  readSync(CHANNEL, new Uint8Array(1), 0, 1, null);
}

module.exports = { readFrame, readRequest, send };
