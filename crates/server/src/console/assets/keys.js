// What xterm sends for a key or a paste.

const CURSOR = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const FUNCTION = { F1: "P", F2: "Q", F3: "R", F4: "S" };
const NUMBERED = {
  Insert: 2,
  Delete: 3,
  PageUp: 5,
  PageDown: 6,
  F5: 15,
  F6: 17,
  F7: 18,
  F8: 19,
  F9: 20,
  F10: 21,
  F11: 23,
  F12: 24,
};
const SINGLE = { Enter: "\r", Tab: "\t", Escape: "\x1b", Backspace: "\x7f" };
const CONTROL = { " ": "\0", "/": "\x1f", Backspace: "\b" };

const APPLE = /Mac|iP/.test(navigator.platform);

/**
 * @param {KeyboardEvent} event
 * @param {boolean} applicationCursor
 * @returns {?string} Null for ordinary text, which arrives as input, and for keys that stay with the browser.
 */
export function sequenceOf(event, applicationCursor) {
  const { key, shiftKey: shift, altKey: alt, ctrlKey: ctrl } = event;
  if (event.metaKey || event.isComposing) return null;
  // These leave the terminal, scroll it, and paste.
  if (shift && ["Tab", "PageUp", "PageDown", "Insert"].includes(key)) return null;
  if (ctrl && shift && /^[a-z]$/i.test(key)) return null;

  const modifiers = 1 + shift + 2 * alt + 4 * ctrl;
  const letter = CURSOR[key] ?? FUNCTION[key];
  if (letter && modifiers > 1) return `\x1b[1;${modifiers}${letter}`;
  if (letter) return `\x1b${applicationCursor || key in FUNCTION ? "O" : "["}${letter}`;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${modifiers > 1 ? `;${modifiers}` : ""}~`;

  const prefix = alt ? "\x1b" : "";
  if (ctrl && key in CONTROL) return prefix + CONTROL[key];
  if (key in SINGLE) return prefix + SINGLE[key];
  // AltGr, and a Mac's Option, type characters.
  if (key.length > 1 || event.getModifierState("AltGraph") || (alt && APPLE)) return null;
  if (!ctrl) return alt ? prefix + key : null;
  // In a layout with other letters, Ctrl-C is where C would be.
  const latin = key > "\x7f" && event.code.startsWith("Key") ? event.code[3] : key;
  return /^[@-_a-z]$/.test(latin) ? prefix + String.fromCharCode(latin.charCodeAt(0) & 0x1f) : null;
}

/** Control characters go, since they could end the brackets and run the rest. @param {string} text @param {boolean} bracketed */
export function pasted(text, bracketed) {
  const plain = text.replace(/\r?\n/g, "\r").replace(/[^\P{Cc}\t\r]/gu, "");
  return bracketed ? `\x1b[200~${plain}\x1b[201~` : plain;
}
