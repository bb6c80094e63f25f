// Figures, times and names, as a person reads them.

/** @param {number} value */
export const count = (value) => value.toLocaleString("en");

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = value < 1 ? 0 : Math.floor(Math.log2(value) / 10);
  const scaled = value / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  for (const [unit, size] of [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ]) {
    if (milliseconds >= size)
      return `${Number((milliseconds / size).toFixed(milliseconds < size * 10 ? 1 : 0))} ${unit}`;
  }
  return `${Math.round(milliseconds)} ms`;
}

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** Spells out the characters with which a name could hide or reorder a part of itself. @param {string} text */
export const visible = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

/** @param {import("./api.js").Sandbox} sandbox */
export const tagsOf = ({ tags }) =>
  Object.entries(tags).map(([key, value]) => (value ? `${key}=${value}` : key));

/** Cuts the middle out, since long names often differ only at the end. @param {string} text @param {number} most */
export function shortened(text, most) {
  if (text.length <= most) return text;
  const half = Math.floor(most / 2);
  return `${text.slice(0, half)}…${text.slice(-half)}`.toWellFormed();
}

/** The server's messages begin in lower case, and have no full stop. @param {string} message */
export function sentence(message) {
  const text = message.replace(/^[a-z]+(?=[ ,])/, (word) => word[0].toUpperCase() + word.slice(1));
  return /[.?]$/.test(text) ? text : `${text}.`;
}

/** @param {string} base64 */
export function decodeBase64(base64) {
  const raw = atob(base64);
  return new Uint8Array(raw.length).map((_, index) => raw.charCodeAt(index));
}
