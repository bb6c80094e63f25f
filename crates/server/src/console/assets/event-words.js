// The server's events, in words.

import { sentence, visible } from "./format.js";
import { badge } from "./widgets.js";

/** @typedef {Record<string, any>} Event As `/openapi.json` describes it. */

/** Why a sandbox's state changed. */
const REASONS = {
  use: "because it was used",
  idle: "because it was idle",
  lifetime: "at the end of its lifetime",
  timeout: "at its timeout",
  paused_retention: "after it was paused for too long",
  shutdown: "when the server shut down",
  out_of_memory: "because it ran out of memory",
  out_of_disk: "because it ran out of disk space",
  crash: "because it crashed",
  lost: "because its processes were gone",
  server_restart: "when the server restarted",
  failed_to_start: "because it failed to start",
  client_gone: "because its client had gone",
};

/** What ended a command or a cell. */
const ENDINGS = {
  out_of_memory: "out of memory",
  out_of_disk: "out of disk",
  out_of_processes: "out of processes",
  timed_out: "timed out",
  crash: "crashed",
  signal: "killed",
  failed_to_start: "did not start",
};

const SIGINT = 2;

const spaced = (word) => word.replaceAll("_", " ");
const asker = (by) => (by === "owner" ? "the owner" : `the token ${by}`);

function reasonOf({ cause, by }) {
  if (cause === "request" || !cause) return by ? `by ${asker(by)}` : "";
  return REASONS[cause] ?? `(${spaced(cause)})`;
}

/** For any event but those of commands and cells. @param {Event} event */
export function describeChange(event) {
  const what = spaced(event.event).replace(/^./, (first) => first.toUpperCase());
  const summary = `${what} ${reasonOf(event)}`.trim();
  return event.detail ? `${summary}: ${visible(event.detail)}` : summary;
}

/** @param {Event} event */
export const isRunning = ({ event }) => event === "command" || event === "cell";

/** An exit code of 0 is not enough: a child may have been killed for memory. @param {Event} event */
export const hasFailed = (event) =>
  Boolean(event.execution_id) &&
  !isRunning(event) &&
  (event.status !== "completed" || Boolean(event.cause) || Boolean(event.exit_code));

/** @param {Event} event */
export function outcomeBadge(event) {
  const { status, cause, exit_code } = event;
  if (isRunning(event)) return badge("running", "cool");
  if (!hasFailed(event)) return badge(exit_code === 0 ? "exit 0" : "done", "good");
  if (cause in ENDINGS) return badge(ENDINGS[cause], "bad");
  const isInterrupted = cause === "request" && (event.event === "cell_ended" || event.signal === SIGINT);
  if (cause) return badge(isInterrupted ? "interrupted" : "killed", "warn");
  return badge(status === "completed" ? `exit ${exit_code}` : spaced(status), "bad");
}

/** What its badge leaves out. Empty if nothing does. @param {Event} event */
export function describeEnding(event) {
  const { cause, detail } = event;
  if (detail && event.status === "failed" && !cause) return `It raised ${visible(detail)}.`;
  if (detail) return sentence(visible(detail));
  if (!cause || isRunning(event) || cause in ENDINGS) return "";
  return `It was ended ${reasonOf(event)}`.trim() + ".";
}

/** The script of `sh -c` stands alone. @param {Event} event @param {string} [text] All of what the event has the start of. */
export const codeOf = (event, text = event.text ?? "") =>
  event.command_id ? text.replace(/^(\S*\/)?(ba)?sh (-l )?-l?c /, "") : text;
