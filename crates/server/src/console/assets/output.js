// The output of a command that has no terminal, as a log that follows its end.

import { lines, request } from "./api.js";
import { fill, h } from "./dom.js";
import { watch } from "./watching.js";

/** In characters. Laying out much more makes the page slow. */
const KEPT = 200_000;
const LONGEST_LINE = 10_000;
const MOST_PIECES = 5000;

/** Colours and cursor movements mean nothing here. One that a chunk cuts short waits for its rest. */
const ESCAPE = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\([0B])/g;
const CUT_ESCAPE = /\x1b(\[[0-?]{0,64})?$/;

/** Turns one stream's chunks, in base64, into plain text. */
function decoder() {
  const utf8 = new TextDecoder();
  let held = "";
  return (data) => {
    const raw = atob(data);
    const bytes = new Uint8Array(raw.length).map((_, index) => raw.charCodeAt(index));
    const text = held + utf8.decode(bytes, { stream: true });
    held = text.match(CUT_ESCAPE)?.[0] ?? "";
    return text.slice(0, text.length - held.length).replace(ESCAPE, "");
  };
}

/** Draws once a frame, however fast text comes. After a carriage return the last line is written over. */
function log() {
  const cut = h(
    "span.remark",
    { hidden: true },
    "Earlier output is not shown. `arenite logs` prints all that is kept.\n",
  );
  const [settled, last] = [h("span"), h("span")];
  const element = h("pre.output", { tabindex: "0", role: "log", "aria-label": "Output" }, cut, settled, last);
  const span = ({ kind, text }) => h(`span.${kind}`, {}, text);
  const pieces = [];
  let size = 0;
  /** The pieces of the last line, which has not ended. */
  let line = [];
  let lineSize = 0;
  let returned = false;
  let frame = null;

  function settle() {
    for (const piece of line) pieces.push(piece);
    size += lineSize;
    [line, lineSize] = [[], 0];
    while (pieces.length > 1 && (size > KEPT || pieces.length > MOST_PIECES)) {
      const oldest = pieces.shift();
      size -= oldest.text.length;
      oldest.node?.remove();
      cut.hidden = false;
    }
  }

  function add(kind, text) {
    if (!text) return;
    line.push({ kind, text });
    lineSize += text.length;
    if (text.endsWith("\n") || lineSize > LONGEST_LINE) settle();
  }

  let following = true;
  function draw() {
    frame = null;
    for (const piece of pieces) if (!piece.node) settled.append((piece.node = span(piece)));
    fill(last, line.map(span));
    if (following) element.scrollTop = element.scrollHeight;
  }

  /** @param {"stdout" | "stderr" | "remark"} kind @param {string} text */
  function write(kind, text) {
    if (frame === null) {
      following = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
      frame = requestAnimationFrame(draw);
    }
    for (const part of text.split(/(\r)/).filter(Boolean)) {
      if (returned && part !== "\r" && part[0] !== "\n") [line, lineSize] = [[], 0];
      returned = part === "\r";
      if (returned) continue;
      const end = part.lastIndexOf("\n") + 1;
      add(kind, part.slice(0, end));
      add(kind, part.slice(end));
    }
  }
  return { element, write };
}

/** @param {AbortSignal} signal @param {string} command The command's route. @param {() => void} ended */
export function outputOf(signal, command, ended) {
  const { element, write } = log();
  const decoders = { stdout: decoder(), stderr: decoder() };
  let after = 0;
  let silent = true;
  watch(signal, 1000, async (signal) => {
    for await (const { output, dropped, end } of lines(
      await request("GET", `${command}/events`, { query: { after }, signal }),
    )) {
      if (output) {
        after = output.sequence_number;
        write(output.stream, decoders[output.stream](output.data));
      } else if (dropped) {
        write("remark", "\nThe server no longer has the output that came here.\n");
      } else if (end) {
        if (silent) write("remark", "No output.");
        ended();
        return true;
      }
      if (output || dropped) silent = false;
    }
  });
  return element;
}
