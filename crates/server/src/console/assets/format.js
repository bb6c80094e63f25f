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

/** As a shell would take it, except that the script of `sh -c` stands alone. @param {{cmd: string, args: string[]}} command */
export function commandLine({ cmd, args }) {
  const flags = args.slice(0, -1).join(" ");
  if (/(^|\/)(ba)?sh$/.test(cmd) && /^(-l )?-l?c$/.test(flags)) return args.at(-1);
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return [cmd, ...args].map(quote).join(" ");
}

/** @param {import("./api.js").Sandbox} sandbox */
export const tagsOf = ({ tags }) =>
  Object.entries(tags).map(([key, value]) => (value ? `${key}=${value}` : key));
