// One figure over time.

import { fill, h } from "./dom.js";

/**
 * @typedef {object} Point
 * @property {number} time In milliseconds since 1970.
 * @property {?number} value Null where nothing was measured.
 * @property {boolean} afterGap Whether the time before it was not sampled.
 */

const LEAST_SPAN = 30_000;

const clock = (time) => new Date(time).toLocaleTimeString();

/** Splits where a figure is missing or time was not sampled, so that no line is made up. @param {Point[]} points */
function stretches(points) {
  const all = [[]];
  for (const point of points) {
    if (point.value == null || point.afterGap) all.push([]);
    if (point.value != null) all.at(-1).push(point);
  }
  return all.filter((stretch) => stretch.length);
}

/**
 * @param {object} look
 * @param {string} look.title
 * @param {(value: number) => string} look.format
 * @param {number} look.leastTop Keeps noise from filling the height. The top is always a power of two.
 * @param {string} [look.tone]
 */
export function plot({ title, format, leastTop, tone }) {
  const [area, curve, dots, marker] = [h("path.area"), h("path.curve"), h("path.dots"), h("path.marker")];
  const grid = h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" });
  const svg = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" },
    grid,
    area,
    curve,
    dots,
    marker,
  );
  const [reading, remark, values, times] = [
    h("strong", {}, "–"),
    h("span.muted"),
    h("div.axis.y"),
    h("div.axis.x"),
  ];
  const caption = h("figcaption", {}, h("h2", {}, title), reading, " ", remark);
  const element = h(
    `figure.card.padded.plot${tone ? `.${tone}` : ""}`,
    { "aria-label": title },
    caption,
    values,
    svg,
    times,
  );
  let points = [];
  let present = { note: "", isCurrent: false };
  /** How far along the pointer is, from 0 to 100. */
  let pointer = null;

  function draw() {
    const end = points.at(-1)?.time ?? Date.now();
    const start = Math.min(points[0]?.time ?? end, end - LEAST_SPAN);
    const peak = Math.max(0, ...points.map(({ value }) => value ?? 0));
    const top = 2 ** Math.ceil(Math.log2(Math.max(peak, leastTop)));
    const x = ({ time }) => (100 * (time - start)) / (end - start);
    const trace = (stretch) =>
      stretch.map((point) => `${x(point)} ${100 - (100 * point.value) / top}`).join("L");
    const parts = stretches(points);
    curve.setAttribute("d", parts.map((part) => `M${trace(part)}h0`).join(""));
    const lone = parts.filter((part) => part.length === 1);
    dots.setAttribute("d", lone.map((part) => `M${trace(part)}h0`).join(""));
    area.setAttribute("d", parts.map((part) => `M${x(part[0])} 100L${trace(part)}V100Z`).join(""));
    fill(
      values,
      [top, top / 2, 0].map((value) => h("span", {}, format(value))),
    );
    fill(
      times,
      [start, end].map((time) => h("span", {}, clock(time))),
    );
    svg.setAttribute("aria-label", `${title} since ${clock(start)}: at most ${format(peak)}`);

    const [value, words] =
      pointer === null ? latestReading(peak) : readingAt(x, start + ((end - start) * pointer) / 100);
    marker.setAttribute("d", pointer === null ? "" : `M${pointer} 0V100`);
    reading.textContent = value == null ? "–" : format(value);
    remark.textContent = words;
  }

  /** The last sample of a sandbox that does not run is not its use now. */
  function latestReading(peak) {
    const value = points.at(-1)?.value;
    if (present.isCurrent) return [value, value == null ? "not measured" : present.note];
    return [null, peak ? `${present.note}, peak ${format(peak)}` : present.note];
  }

  function readingAt(x, time) {
    const distance = (point) => Math.abs(x(point) - pointer);
    const next = points.findIndex((point) => point.time >= time);
    const [nearest] = points.slice(Math.max(0, next - 1), next + 1).sort((a, b) => distance(a) - distance(b));
    const isInGap = next <= 0 || points[next].afterGap;
    if (!nearest || (isInGap && distance(nearest) > 1)) return [null, `not sampled at ${clock(time)}`];
    return [nearest.value, `at ${clock(nearest.time)}`];
  }

  svg.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = svg.getBoundingClientRect();
    pointer = (100 * (clientX - left)) / width;
    draw();
  });
  svg.addEventListener("pointerleave", () => {
    pointer = null;
    draw();
  });
  return {
    element,
    /** @param {Point[]} latest @param {{note: string, isCurrent: boolean}} now The note follows the value. */
    draw(latest, now) {
      [points, present] = [latest, now];
      draw();
    },
  };
}
