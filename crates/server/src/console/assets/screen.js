// Draws a command's terminal. The server does the emulation, and sends the rows that changed as styled text.
// The text of the page is what was printed: a row ends with a newline only where the program printed one.

import { lines, request } from "./api.js";
import { fill, h } from "./dom.js";
import { watch } from "./watching.js";

/**
 * @typedef {{cols: number, rows: number}} Size
 * @typedef {Record<string, any>} Frame As `/openapi.json` describes it.
 */

const STYLES = ["bold", "dim", "italic", "underline", "strikeout", "hidden"];

function drawSpan({ text, cells, ...style }) {
  if (!Object.keys(style).length && /^[ -~]+$/.test(text)) return text;
  const element = h("span", {}, text);
  element.classList.add(...STYLES.filter((name) => style[name]));
  const { fg, bg, inverse } = style;
  element.style.color = inverse ? (bg ?? "var(--screen)") : (fg ?? "");
  element.style.backgroundColor = inverse ? (fg ?? "var(--screen-text)") : (bg ?? "");
  element.style.width = `${cells}ch`;
  if (text === "\t") element.style.tabSize = cells;
  return element;
}

const drawLine = ({ spans = [], wrapped }) => h("span.line", {}, spans.map(drawSpan), !wrapped && "\n");

/** The lines of the history and the screen. One that only scrolls keeps its element, and so its selection. */
function lineList() {
  const element = h("div.lines");
  let all = [];
  let dropped = 0;
  return {
    element,
    /** @param {Frame} frame */
    apply({ fresh, scrolled, history, rows, lines }) {
      const total = history + rows;
      if (fresh) all = [];
      const added = Math.max(Math.min(scrolled, total), total - all.length);
      all.push(...Array.from({ length: added }, () => ({})));
      dropped += all.splice(0, all.length - total).length;
      for (const line of lines) all[history + line.row] = line;
    },
    /** @returns {number} How many lines have gone from the top since the last call. */
    draw() {
      const nodes = all.map((line) => (line.node ??= drawLine(line)));
      const kept = new Set(nodes);
      for (const old of [...element.children]) if (!kept.has(old)) old.remove();
      let next = element.firstChild;
      for (const node of nodes) {
        if (node === next) next = node.nextSibling;
        else element.insertBefore(node, next);
      }
      const gone = dropped;
      dropped = 0;
      return gone;
    },
  };
}

/** Selects all the rows of a line that has wrapped, without its newline. @param {Element} row */
function selectLine(row) {
  const wraps = (line) => line && !line.textContent.endsWith("\n");
  let [first, last] = [row, row];
  while (wraps(first.previousSibling)) first = first.previousSibling;
  while (wraps(last) && last.nextSibling) last = last.nextSibling;
  getSelection().setBaseAndExtent(first, 0, last, last.childNodes.length - (wraps(last) ? 0 : 1));
}

/** Browsers would add markup, and the empty rows below the last output. @param {ClipboardEvent} event */
function copySelection(event) {
  const selection = getSelection();
  if (selection.isCollapsed) return;
  const range = selection.getRangeAt(0);
  const below = new Range();
  below.selectNodeContents(event.currentTarget);
  below.setStart(range.endContainer, range.endOffset);
  const text = String(below).trim() ? String(range) : String(range).replace(/(?<!\n)\n+$/, "\n");
  event.clipboardData.setData("text/plain", text);
  event.preventDefault();
}

/**
 * The screen takes its size from its element, and starts once that is in the document.
 * @param {AbortSignal} signal
 * @param {string} command The command's route.
 * @param {object} [owner]
 * @param {(size: Size) => Promise<unknown>} [owner.resize] Without it the command's own terminal is left alone.
 * @param {(frame: Frame) => void} [owner.received]
 * @param {() => void} [owner.missing] The sandbox does not have the command.
 */
export function screenOf(signal, command, { resize, received, missing } = {}) {
  const list = lineList();
  const [cursor, ruler] = [h("div.cursor", { hidden: true }), h("div.ruler")];
  const screen = h("div.screen", {}, list.element, cursor);
  const viewport = h("div.viewport", { tabindex: resize ? "-1" : "0" }, screen, ruler);
  const room = h("div.room", {}, viewport);
  const element = h("div.terminal", { role: "group", "aria-label": "Screen", oncopy: copySelection }, room);
  let size, reopen, latest, drawing;
  let cell = { width: 0, height: 0 };
  let returning = true;

  function draw() {
    drawing = null;
    const { scrollTop, scrollHeight, clientHeight } = viewport;
    const following = returning || scrollHeight - scrollTop - clientHeight < cell.height / 2;
    returning = false;
    const gone = list.draw();
    screen.style.width = `${latest.cols}ch`;
    viewport.style.maxHeight = `${latest.rows * cell.height}px`;
    cursor.hidden = !latest.cursor || latest.ended;
    cursor.dataset.shape = latest.cursor_shape;
    if (latest.cursor) {
      cursor.style.top = `${(latest.history + latest.cursor[0]) * cell.height}px`;
      cursor.style.left = `${latest.cursor[1]}ch`;
    }
    viewport.scrollTop = following ? viewport.scrollHeight : scrollTop - gone * cell.height;
  }

  async function follow(signal) {
    const query = { ...size, history: true };
    try {
      await resize?.(size);
      for await (const frame of lines(await request("GET", `${command}/screen`, { query, signal }))) {
        list.apply(frame);
        latest = frame;
        returning ||= frame.fresh;
        drawing ??= requestAnimationFrame(draw);
        received?.(frame);
        if (frame.ended) return true;
      }
    } catch (error) {
      if (error.status !== 404 || signal.aborted) throw error;
      missing?.();
      return true;
    }
  }

  function measure() {
    const { width, height } = ruler.getBoundingClientRect();
    if (!height || signal.aborted) return;
    cell = { width: width / 100, height };
    const fit = (space, each) => Math.min(500, Math.max(2, Math.floor(space / each)));
    const next = { cols: fit(viewport.clientWidth, cell.width), rows: fit(room.clientHeight, cell.height) };
    if (next.cols === size?.cols && next.rows === size?.rows) return;
    size = next;
    if (reopen) reopen();
    else reopen = watch(signal, 1000, follow);
  }

  let timer;
  const observer = new ResizeObserver(() => {
    clearTimeout(timer);
    timer = setTimeout(measure, size ? 100 : 0);
  });
  observer.observe(room);
  signal.addEventListener("abort", () => observer.disconnect());

  element.addEventListener("keydown", (event) => {
    const direction = event.shiftKey && { PageUp: -1, PageDown: 1 }[event.key];
    if (!direction || !size) return;
    event.preventDefault();
    viewport.scrollTop += direction * (size.rows - 1) * cell.height;
  });
  element.addEventListener("click", ({ detail, target }) => {
    if (detail === 3 && target.closest(".line") && !getSelection().isCollapsed)
      selectLine(target.closest(".line"));
  });
  return {
    element,
    scrollToEnd: () => (viewport.scrollTop = viewport.scrollHeight),
    rowHeight: () => cell.height,
    /** The cell of the screen that is nearest to the pointer, from 1. @param {MouseEvent} event */
    cellAt({ clientX, clientY }) {
      const { left, bottom } = screen.getBoundingClientRect();
      const within = (value, most) => Math.min(most, Math.max(1, Math.floor(value) + 1));
      return {
        column: within((clientX - left) / cell.width, latest.cols),
        row: within(latest.rows + (clientY - bottom) / cell.height, latest.rows),
      };
    },
  };
}
