// One command or cell: its code, its output, how it ended, and the buttons that stop it.

import { get, post, route } from "./api.js";
import { fill, h, update } from "./dom.js";
import { codeOf, describeEnding, hasFailed, isRunning, outcomeBadge } from "./event-words.js";
import { bytes, duration, visible } from "./format.js";
import { keptOutput, liveOutput, noOutput } from "./output.js";
import { screenOf } from "./screen.js";
import { slot } from "./watching.js";
import { button, tag } from "./widgets.js";

/** @typedef {import("./event-words.js").Event} Event */

/** An event has at most 1,024 bytes of the code, cut between characters. */
const mayBeCut = (text) => new Blob([text]).size > 1000;

/** Spells out what could hide a part of it. @param {string} code */
const showCode = (code) =>
  code
    .trimEnd()
    .replace(/\r\n/g, "\n")
    .replace(/[^\n\t]+/g, visible);

/** @param {Event} event */
function figures(event) {
  const { start_time = event.time, duration_ms, cpu_ms, peak_memory_bytes } = event;
  const parts = [
    `Started at ${new Date(start_time).toLocaleTimeString()}`,
    event.cause && event.exit_code != null && `exit ${event.exit_code}`,
    duration_ms != null && `took ${duration(duration_ms)}`,
    cpu_ms != null && `${duration(cpu_ms)} of CPU`,
    peak_memory_bytes && `${bytes(peak_memory_bytes)} at most`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** Whether the sandbox's agent has the command, and so more of its output than the transcript. */
function isInAgent(event, { state, start_time }) {
  if (!event.command_id || state !== "running") return false;
  return isRunning(event) || Date.parse(event.start_time) >= Date.parse(start_time);
}

/**
 * @param {AbortSignal} signal
 * @param {Event} event
 * @param {import("./api.js").Sandbox} sandbox
 */
export function executionPane(signal, event, sandbox) {
  const base = route`/arenite/v1/sandboxes/${sandbox.id}`;
  const execution = base + route`/executions/${event.execution_id}`;
  const command = event.command_id && base + route`/commands/${event.command_id}`;
  const code = h("pre.grow.code", { tabindex: "0", "aria-label": "Code" }, showCode(codeOf(event)));
  const [labels, footer, body] = [h("div.row"), h("footer"), h("div.body")];
  const ending = h("p.ending", { role: "status" });
  const outputs = slot(signal);
  let isLive;
  /** The transcript is small however much is printed, so it stands in until a flood has ended. */
  let hasFlooded = false;

  function showKept() {
    const own = outputs.next();
    const isGone = sandbox.state === "deleted";
    const absence = () => (event.has_transcript ? "Its output is no longer kept." : "No output.");
    const isKept = isRunning(event) || (event.has_transcript && !isGone);
    fill(body, isKept ? keptOutput(own, execution, absence) : noOutput(own, absence()));
  }

  function showLive() {
    const own = outputs.next();
    const owner = { missing: showKept, flooded };
    fill(body, event.pty ? screenOf(own, command, owner).element : liveOutput(own, command, owner));
  }

  function flooded() {
    hasFlooded = true;
    showOutput();
  }

  function showOutput() {
    const wasLive = isLive;
    isLive = isInAgent(event, sandbox) && !(hasFlooded && isRunning(event));
    if (isLive === wasLive) return;
    if (isLive) showLive();
    else showKept();
  }

  function stoppers() {
    if (!isRunning(event)) return [];
    const stop = () => post(`${execution}/stop`);
    if (!command) return [button("Interrupt", stop)];
    return [
      button("Interrupt", () => post(`${command}/signal`, { signal: "INT" })),
      button("Kill", stop, ".danger"),
    ];
  }

  /** @param {Event} latest @param {import("./api.js").Sandbox} latestSandbox */
  function changed(latest, latestSandbox) {
    [event, sandbox] = [latest, latestSandbox];
    showOutput();
    update(labels, [event.language && tag(event.language), outcomeBadge(event)]);
    update(footer, [h("small.muted.grow", {}, figures(event)), ...stoppers()]);
    const words = describeEnding(event);
    if (ending.textContent !== words) ending.textContent = words;
    ending.classList.toggle("failed", hasFailed(event));
  }

  if (mayBeCut(event.text ?? "")) {
    code.append("…");
    const whole = ({ code: text, code_truncated }) =>
      (code.textContent = showCode(codeOf(event, text)) + (code_truncated ? "…" : ""));
    // The start of it is shown already.
    if (sandbox.state !== "deleted") get(execution, { signal }).then(whole, () => {});
  }
  changed(event, sandbox);
  return { parts: [h("header.top", {}, code, labels), body, ending, footer], changed };
}
