// One figure over time.

import { fill, h } from "./dom.js";

/** @typedef {{time: number, value: ?number}} Point Milliseconds since 1970, and null where nothing was measured. */

const LEAST_SPAN = 30_000;
const LONGEST_GAP = 60_000;

const clock = (time) => new Date(time).toLocaleTimeString();

/** Splits where a figure is missing or nobody was looking, so that no line is made up. @param {Point[]} points */
function stretches(points) {
  const all = [[]];
  points.forEach((point, index) => {
    if (point.value == null || point.time - points[index - 1]?.time > LONGEST_GAP) all.push([]);
    if (point.value != null) all.at(-1).push(point);
  });
  return all.filter((stretch) => stretch.length);
}

/**
 * @param {object} look
 * @param {string} look.title
 * @param {string} look.note Follows the current value.
 * @param {(value: number) => string} look.format
 * @param {number} look.leastTop Keeps noise from filling the height. The top is always a power of two.
 * @param {string} [look.tone]
 */
export function plot({ title, note, format, leastTop, tone }) {
  const [area, curve, marker] = [h("path.area"), h("path.curve"), h("path.marker")];
  const grid = h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" });
  const svg = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" },
    grid,
    area,
    curve,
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

    const pointed = pointer === null ? null : points.find((point) => x(point) >= pointer);
    const value = (pointed ?? points.at(-1))?.value;
    marker.setAttribute("d", pointed ? `M${x(pointed)} 0V100` : "");
    reading.textContent = value == null ? "–" : format(value);
    remark.textContent = pointed ? `at ${clock(pointed.time)}` : value == null ? "not measured" : note;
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
    /** @param {Point[]} latest */
    draw(latest) {
      points = latest;
      draw();
    },
  };
}
