// Reads a patch in git's format.

/**
 * @typedef {{kind: "added" | "removed" | "same" | "note", text: string, before?: number, after?: number}} PatchLine
 * @typedef {{path: string, remark: string, added: number, removed: number, lines: PatchLine[]}} FileChange
 */

const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** Git quotes an unusual name as C would. @param {string} name */
function unquoted(name) {
  if (!name.startsWith('"')) return name;
  const parts = name.slice(1, -1).match(/\\[0-7]{3}|\\.|[^\\]+/gs) ?? [];
  const bytes = parts.flatMap((part) => {
    if (/^\\[0-7]/.test(part)) return parseInt(part.slice(1), 8);
    return [...new TextEncoder().encode(part[0] === "\\" ? (ESCAPES[part[1]] ?? part[1]) : part)];
  });
  return new TextDecoder().decode(Uint8Array.from(bytes));
}

/** The two names are alike, unless a later line gives the new one. @param {string} names As in `a/x b/x`. */
const pathOf = (names) => unquoted(names.slice((names.length + 1) / 2)).slice(2);

function readHeader(file, line) {
  const [, word, rest] = /^(new file|deleted file|new mode|rename from|rename to) (.*)/.exec(line) ?? [];
  if (word === "new file") file.remark = rest.endsWith("120000") ? "new link" : "new";
  else if (word === "deleted file") file.remark = "deleted";
  else if (word === "new mode") file.remark = `mode ${rest.slice(-3)}`;
  else if (word === "rename from") file.remark = `was ${unquoted(rest)}`;
  else if (word === "rename to") file.path = unquoted(rest);
  else if (/^(GIT binary patch|Binary files)/.test(line))
    file.lines.push({ kind: "note", text: "A binary file" });
}

/** @param {string} patch @returns {FileChange[]} */
export function parsePatch(patch) {
  const files = [];
  let file, before, after;
  for (const line of patch.split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    const text = line.slice(1);
    if (line.startsWith("diff --git ")) {
      file = { path: pathOf(line.slice("diff --git ".length)), remark: "", added: 0, removed: 0, lines: [] };
      files.push(file);
      before = null;
    } else if (!file) {
      continue;
    } else if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ kind: "note", text: line });
    } else if (before === null) {
      readHeader(file, line);
    } else if (line[0] === "+") {
      file.added++;
      file.lines.push({ kind: "added", text, after: after++ });
    } else if (line[0] === "-") {
      file.removed++;
      file.lines.push({ kind: "removed", text, before: before++ });
    } else if (line[0] === " ") {
      file.lines.push({ kind: "same", text, before: before++, after: after++ });
    } else if (line[0] === "\\") {
      file.lines.push({ kind: "note", text: text.trim() });
    }
  }
  return files;
}
