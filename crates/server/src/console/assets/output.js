// The output of a command or a cell: live from the sandbox, or from the transcript that the server keeps.

import { get, lines, nullIfMissing, request } from "./api.js";
import { h } from "./dom.js";
import { decodeBase64 } from "./format.js";
import { KEPT, log } from "./log.js";
import { picture } from "./preview.js";
import { watch } from "./watching.js";

/** In bytes a second. */
const FLOOD = 3 * KEPT;
const PAUSE = 400;

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXTS = ["text/plain", "text/markdown", "application/json", "text/latex"];

/** An escape sequence that a chunk cuts short waits for its rest. */
const CUT_ESCAPE = /\x1b(\[[0-?]{0,64})?$/;

/** Turns one stream's chunks, in base64, into text. */
function decoder() {
  const utf8 = new TextDecoder();
  let held = "";
  return (data) => {
    const text = held + utf8.decode(decodeBase64(data), { stream: true });
    held = text.slice(-70).match(CUT_ESCAPE)?.[0] ?? "";
    return text.slice(0, text.length - held.length);
  };
}

/**
 * For a command that has no terminal.
 * @param {AbortSignal} signal
 * @param {string} command The command's route.
 * @param {object} owner
 * @param {() => void} owner.missing The sandbox no longer has its output.
 * @param {() => void} owner.flooded It comes faster than is worth reading.
 */
export function liveOutput(signal, command, { missing, flooded }) {
  const { element, write, replace } = log(signal);
  let decoders = { stdout: decoder(), stderr: decoder() };
  let after = 0;
  let [isSilent, hasLost] = [true, false];
  watch(signal, PAUSE, async (signal) => {
    const query = { after, tail_bytes: KEPT };
    const response = await request("GET", `${command}/events`, { query, signal }).catch(nullIfMissing);
    if (!response) return (missing(), true);
    let [received, since] = [0, performance.now()];
    for await (const { start, output, dropped, end } of lines(response)) {
      if (dropped) hasLost = true;
      if (start) after = start.sequence_number;
      if (end && isSilent && hasLost) missing();
      else if (end && isSilent) write("remark", "No output.");
      if (end) return true;
      if (!output) continue;
      // The first event is the start.
      if (output.sequence_number > Math.max(after, 1) + 1) {
        decoders = { stdout: decoder(), stderr: decoder() };
        replace(true, () => write(output.stream, decoders[output.stream](output.data)));
      } else {
        write(output.stream, decoders[output.stream](output.data));
      }
      [after, isSilent] = [output.sequence_number, false];
      if (performance.now() - since > 1000) [received, since] = [0, performance.now()];
      received += output.data.length * 0.75;
      if (received > FLOOD) flooded();
      if (signal.aborted) return;
    }
  });
  return element;
}

/** Markup is never drawn, so HTML and SVG give way to the result's plain form. */
function drawResult(signal, formats, pictures) {
  const type = PICTURES.find(
    (each) => typeof formats[each] === "string" && /^[\w+/=\s]+$/.test(formats[each]),
  );
  if (type) {
    try {
      const label =
        typeof formats["text/plain"] === "string" ? formats["text/plain"].slice(0, 200) : "A picture";
      const node =
        pictures.unused.get(formats[type]) ?? picture(signal, decodeBase64(formats[type]), type, label);
      pictures.unused.delete(formats[type]);
      pictures.used.set(formats[type], node);
      return node;
    } catch {
      return h("div.remark", {}, "This picture is damaged.");
    }
  }
  const value = formats[TEXTS.find((each) => each in formats)];
  if (value === undefined)
    return h("div.remark", {}, `A result that cannot be shown: ${Object.keys(formats)}`);
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return h("div.result", {}, text.length > 20_000 ? `${text.slice(0, 20_000)}…` : text);
}

/**
 * @param {AbortSignal} signal
 * @param {string} execution The route of the transcript.
 * @param {() => string} absence What to say if there is none.
 */
export function keptOutput(signal, execution, absence) {
  const { element, write, insert, replace } = log(signal);
  let pictures = { used: new Map() };
  let shown;

  function add(output) {
    if (output.type === "result") return insert(drawResult(signal, output.formats, pictures));
    if (output.type !== "error")
      return write(output.type === "stderr" ? "stderr" : "stdout", output.text ?? "");
    const [summary, traceback] = [`${output.name}: ${output.value}`, output.traceback.trimEnd()];
    insert(h("div"));
    write("stderr", `${traceback.includes(output.name) ? traceback : `${traceback}\n${summary}`.trim()}\n`);
  }

  watch(signal, PAUSE, async (signal) => {
    const transcript = await get(execution, { signal }).catch(nullIfMissing);
    if (!transcript) return (replace(false, () => write("remark", absence())), true);
    const { outputs, outputs_truncated, finished } = transcript;
    const latest = JSON.stringify([outputs, finished && !outputs.length]);
    if (latest !== shown) {
      shown = latest;
      pictures = { unused: pictures.used, used: new Map() };
      replace(outputs_truncated, () => {
        outputs.forEach(add);
        if (finished && !outputs.length) write("remark", "No output.");
      });
    }
    return finished;
  });
  return element;
}

/** A log with only a remark. @param {AbortSignal} signal @param {string} text */
export function noOutput(signal, text) {
  const { element, write, replace } = log(signal);
  replace(false, () => write("remark", text));
  return element;
}
