// Draws a command's terminal. The server does the emulation, and sends the rows that changed as styled text.

import { lines, request } from "./api.js";
import { fill, h } from "./dom.js";
import { watch } from "./watching.js";

/**
 * @typedef {{cols: number, rows: number}} Size
 * @typedef {null | number | string} Colour The default, a number in the palette, or `#rrggbb`.
 *
 * @typedef {object} Frame
 * @property {{row: number, spans: object[]}[]} lines
 * @property {?[number, number]} cursor
 * @property {boolean} application_cursor
 * @property {boolean} bracketed_paste
 * @property {number} back
 * @property {boolean} ended
 */

const NAMED = [
  "#2b2925",
  "#e5675f",
  "#6fbf73",
  "#dcb44f",
  "#5f9be8",
  "#c586d6",
  "#56b9c2",
  "#d4d0c7",
  "#7d786d",
  "#ff8f87",
  "#93dd96",
  "#f3d27a",
  "#8bbcff",
  "#e0a8ef",
  "#84dae2",
  "#ffffff",
];

/** @param {Colour} value @returns {?string} */
function colour(value) {
  if (typeof value !== "number") return value;
  if (value < 16) return NAMED[value];
  const level = (step) => (step ? 55 + 40 * step : 0);
  const cube = [36, 6, 1].map((size) => level(Math.floor((value - 16) / size) % 6));
  return `rgb(${value < 232 ? cube : Array(3).fill(8 + 10 * (value - 232))})`;
}

function drawSpan(span) {
  const element = h("span", {}, span.text);
  element.classList.add(...["bold", "dim", "italic", "underline"].filter((style) => span[style]));
  const [fg, bg] = [colour(span.fg), colour(span.bg)];
  element.style.color = span.inverse ? (bg ?? "var(--screen)") : (fg ?? "");
  element.style.backgroundColor = span.inverse ? (fg ?? "var(--screen-text)") : (bg ?? "");
  element.style.width = `${span.cells}ch`;
  return element;
}

/**
 * The screen takes its size from its element, and starts once that is in the document.
 * @param {AbortSignal} signal
 * @param {string} command The command's route.
 * @param {object} [owner] Whoever types at it. Without one the command's own terminal is left alone.
 * @param {(size: Size) => Promise<unknown>} [owner.resize]
 * @param {(frame: Frame) => void} [owner.drawn]
 */
export function screenOf(signal, command, { resize, drawn } = {}) {
  const [rows, cursor, ruler] = [h("div"), h("div.cursor", { hidden: true }), h("div.ruler")];
  const screen = h("div.screen", {}, rows, cursor, ruler);
  const element = h(
    "div.terminal",
    { role: "group", "aria-label": "Screen", tabindex: !resize && "0" },
    screen,
  );
  let size, applied, reopen;
  let back = 0;
  let opening = false;

  /** @param {Frame} frame */
  function draw(frame) {
    for (const { row, spans } of frame.lines) fill(rows.children[row], spans.map(drawSpan));
    cursor.hidden = !frame.cursor || frame.ended;
    if (frame.cursor) {
      cursor.style.top = `calc(${frame.cursor[0]} * var(--row))`;
      cursor.style.left = `${frame.cursor[1]}ch`;
    }
    drawn?.(frame);
  }

  async function follow(signal) {
    const query = { ...size, back };
    opening = true;
    if (applied !== size) await resize?.((applied = size));
    for await (const frame of lines(await request("GET", `${command}/screen`, { query, signal }))) {
      if (opening)
        fill(
          rows,
          Array.from({ length: query.rows }, () => h("div.line")),
        );
      draw(frame);
      if (opening && back !== query.back) return reopen();
      if (opening) back = frame.back;
      opening = false;
      if (frame.ended) return true;
    }
  }

  /** Each opening replays the whole output, so scrolling waits for the one under way. */
  function scrollBack(to) {
    const wanted = Math.min(1000, Math.max(0, Math.round(to)));
    if (wanted === back) return;
    back = wanted;
    if (!opening) reopen?.();
  }

  function measure() {
    const cell = ruler.getBoundingClientRect();
    if (!cell.height || signal.aborted) return;
    const fit = (room, each) => Math.min(500, Math.max(2, Math.floor(room / each)));
    const next = {
      cols: fit(screen.clientWidth, cell.width / 100),
      rows: fit(screen.clientHeight, cell.height),
    };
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
  observer.observe(screen);
  signal.addEventListener("abort", () => observer.disconnect());

  element.addEventListener(
    "wheel",
    (event) => {
      if (event.ctrlKey) return;
      event.preventDefault();
      const distance = event.deltaMode ? event.deltaY : event.deltaY / ruler.offsetHeight;
      scrollBack(back - Math.sign(distance) * Math.ceil(Math.abs(distance)));
    },
    { passive: false },
  );
  element.addEventListener("keydown", (event) => {
    const direction = event.shiftKey && { PageUp: 1, PageDown: -1 }[event.key];
    if (!direction || !size) return;
    event.preventDefault();
    scrollBack(back + direction * (size.rows - 1));
  });
  return { element, scrollToEnd: () => scrollBack(0) };
}
