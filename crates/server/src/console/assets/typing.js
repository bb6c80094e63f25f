// A screen that takes keys and the mouse. An unseen text area has the focus, so that input methods and pasting work.

import { request } from "./api.js";
import { h } from "./dom.js";
import { pasted, sequenceOf } from "./keys.js";
import { reportMouse } from "./mouse.js";
import { complain } from "./notices.js";
import { screenOf } from "./screen.js";

const MODIFIERS = ["Shift", "Control", "Alt", "AltGraph", "Meta", "CapsLock"];

/** Sends with one request at a time, since two could overtake each other. */
function sender(command) {
  const waiting = [];
  let busy = false;
  /** @param {string | Uint8Array} input */
  return async (input) => {
    if (input.length) waiting.push(input);
    if (busy) return;
    busy = true;
    while (waiting.length) {
      await request("POST", `${command}/stdin`, { body: new Blob(waiting.splice(0)) }).catch((error) => {
        waiting.length = 0;
        complain(error);
      });
    }
    busy = false;
  };
}

/**
 * @param {AbortSignal} signal
 * @param {string} command The command's route.
 * @param {{resize: (size: import("./screen.js").Size) => Promise<unknown>, ended: () => void, missing: () => void}} owner
 */
export function interactiveScreen(signal, command, { resize, ended, missing }) {
  const send = sender(command);
  let modes = {};
  function received(frame) {
    modes = frame;
    if (frame.ended) ended();
  }
  const screen = screenOf(signal, command, { resize, received, missing });
  const { element } = screen;

  function type(text) {
    if (modes.ended) return;
    screen.scrollToEnd();
    send(text);
  }
  function flush(event) {
    if (event.isComposing) return;
    type(keyboard.value);
    keyboard.value = "";
  }
  const keyboard = h("textarea", {
    "aria-label": "Terminal",
    "aria-describedby": "terminal-help",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
    oninput: flush,
    oncompositionend: flush,
  });
  element.append(keyboard);
  const hasSelection = () => !getSelection().isCollapsed && element.contains(getSelection().anchorNode);
  function focus() {
    if (hasSelection()) getSelection().removeAllRanges();
    if (document.activeElement === keyboard) keyboard.setSelectionRange(0, keyboard.value.length);
    keyboard.focus({ preventScroll: true });
  }

  // While text is selected the focus is on the screen. The next key brings it back.
  element.addEventListener("keydown", (event) => {
    if (MODIFIERS.includes(event.key) || event.isComposing) return;
    if (event.shiftKey && ["Tab", "PageUp", "PageDown"].includes(event.key)) return;
    const isC = event.key.toLowerCase() === "c" || (event.key > "\x7f" && event.code === "KeyC");
    const asksToCopy = (isC || event.key === "Insert") && (event.ctrlKey || event.metaKey);
    if (asksToCopy && (hasSelection() || event.shiftKey)) {
      event.preventDefault();
      if (hasSelection()) document.execCommand("copy");
      return focus();
    }
    if (event.target !== keyboard) focus();
    const sequence = !modes.ended && sequenceOf(event, modes.application_cursor);
    if (!sequence) return;
    event.preventDefault();
    type(sequence);
  });
  element.addEventListener("paste", (event) => {
    event.preventDefault();
    type(pasted(event.clipboardData.getData("text/plain"), modes.bracketed_paste));
  });
  element.addEventListener("click", () => hasSelection() || focus());
  for (const [name, sequence] of Object.entries({ focusin: "\x1b[I", focusout: "\x1b[O" })) {
    element.addEventListener(name, ({ relatedTarget }) => {
      if (modes.reports_focus && !modes.ended && !signal.aborted && !element.contains(relatedTarget))
        send(sequence);
    });
  }
  reportMouse(screen, () => modes, send);
  element.addEventListener("pointerdown", (event) => modes.mouse && !event.shiftKey && focus());
  return { element, focus };
}
