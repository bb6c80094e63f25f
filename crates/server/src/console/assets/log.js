// Output as a log that follows its end. It is held in blocks, and the browser lays out only those in view.

import { fill, h } from "./dom.js";

/** In characters, as are the next three. */
export const KEPT = 200_000;
const BLOCK = 4000;
const LONGEST_LINE = 10_000;
/** What a piece of a line counts as, beyond its text. */
const PIECE_COST = 20;

const DRAW_PAUSE = 50;
const CUT = "Earlier output is not shown.";

/** Colours and cursor movements mean nothing here. */
const ESCAPE = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0B]|[=>78])/g;

const span = ({ kind, text }) => h(`span.${kind}`, {}, text);

/** @param {AbortSignal} signal */
export function log(signal) {
  const cut = h("div.remark");
  const [settled, last] = [h("div"), h("div")];
  const content = h("div", {}, cut, settled, last);
  const element = h("div.output", { tabindex: "0", role: "log", "aria-label": "Output" }, content);
  /** Each has whole lines as `pieces`, or else only a `node`. */
  let blocks = [];
  let size = 0;
  /** The pieces of the last line, which has not ended. */
  let line = [];
  let lineSize = 0;
  let returned = false;
  let timer = null;

  let following = true;
  let lastTop = 0;
  const follow = () =>
    following && (lastTop = element.scrollTop = element.scrollHeight - element.clientHeight);
  element.addEventListener("scroll", () => {
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    following = isAtEnd || (following && element.scrollTop >= lastTop - 1);
    lastTop = element.scrollTop;
  });
  // A block has its true height only once it is in view.
  const observer = new ResizeObserver(follow);
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());

  function draw() {
    timer = null;
    for (const block of blocks) {
      block.node ??= h("div.block");
      if (!block.node.parentNode) settled.append(block.node);
      if (!block.pieces?.length) continue;
      block.node.append(...block.pieces.splice(0).map(span));
      block.node.style.containIntrinsicBlockSize = `auto ${block.lines}lh`;
    }
    fill(last, line.map(span));
    follow();
  }
  const drawSoon = () => (timer ??= setTimeout(draw, DRAW_PAUSE));

  function settleLine() {
    if (!line.length) return;
    if (!blocks.at(-1)?.pieces || blocks.at(-1).size >= BLOCK) blocks.push({ pieces: [], size: 0, lines: 0 });
    const block = blocks.at(-1);
    block.pieces.push(...line);
    block.size += lineSize;
    for (const { text } of line) block.lines += text.split("\n").length - 1;
    size += lineSize;
    [line, lineSize] = [[], 0];
    while (size - blocks[0].size >= KEPT) {
      const oldest = blocks.shift();
      size -= oldest.size;
      oldest.node?.remove();
      cut.textContent = CUT;
    }
  }

  function add(kind, text) {
    for (let start = 0; start < text.length;) {
      const part = text.slice(start, start + BLOCK);
      const piece = part.slice(0, part.lastIndexOf("\n") + 1) || part.replace(/(?<=.)[\ud800-\udbff]$/, "");
      start += piece.length;
      line.push({ kind, text: piece });
      lineSize += piece.length + PIECE_COST;
      if (piece.endsWith("\n") || lineSize > LONGEST_LINE) settleLine();
    }
  }

  return {
    element,
    /**
     * After a carriage return, the last line is written over.
     * @param {"stdout" | "stderr" | "remark"} kind @param {string} text
     */
    write(kind, text) {
      for (const part of text.replace(ESCAPE, "").replaceAll("\r\n", "\n").split(/(\r)/)) {
        if (!part) continue;
        if (returned && part !== "\r" && part[0] !== "\n") [line, lineSize] = [[], 0];
        returned = part === "\r";
        if (!returned) add(kind, part);
      }
      drawSoon();
    },
    /** Adds something that has lines of its own, such as a picture. @param {HTMLElement} node */
    insert(node) {
      settleLine();
      blocks.push({ node, size: 0 });
      drawSoon();
    },
    /** What `write` and `insert` add in `refill` takes the place of all. @param {boolean} lacksStart @param {() => void} [refill] */
    replace(lacksStart, refill) {
      const { scrollTop } = element;
      [blocks, size, line, lineSize, returned] = [[], 0, [], 0, false];
      cut.textContent = lacksStart ? CUT : "";
      refill?.();
      clearTimeout(timer);
      fill(settled);
      draw();
      if (!following) element.scrollTop = scrollTop;
    },
  };
}
