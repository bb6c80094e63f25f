// Changes to a cell's text that keep every line where it was.
"use strict";

const LINE_BREAK = /\r\n|[\n\r\u2028\u2029]/;

class Edits {
  constructor(source) {
    this.source = source;
    this.list = [];
  }

  /** Insertions at one place come out in the order of these calls. `text` has no line break. */
  insert(at, text) {
    this.replace(at, at, text);
  }

  replace(start, end, text) {
    this.list.push({ start, end, text });
  }

  /** Returns the new text, and a function from a line and column in it to the column in the source. */
  apply() {
    this.list.sort((a, b) => a.start - b.start || a.end - b.end);
    const shifts = [];
    let code = "";
    let done = 0;
    let line = 1;
    let column = 1;
    let shift = 0;
    for (const { start, end, text } of this.list) {
      const kept = this.source.slice(done, start);
      const keptLines = kept.split(LINE_BREAK);
      if (keptLines.length > 1) [column, shift] = [1, 0];
      line += keptLines.length - 1;
      column += keptLines.at(-1).length;

      const removedLines = this.source.slice(start, end).split(LINE_BREAK);
      const editedColumn = column + shift;
      if (removedLines.length > 1) [column, shift] = [1, 0];
      else shift += text.length;
      line += removedLines.length - 1;
      column += removedLines.at(-1).length;
      shift -= removedLines.at(-1).length;
      shifts.push({ line, from: removedLines.length > 1 ? 1 : editedColumn, least: column, shift });

      code += kept + text + "\n".repeat(removedLines.length - 1);
      done = end;
    }
    return { code: code + this.source.slice(done), sourceColumn: columnMapper(shifts) };
  }
}

function columnMapper(shifts) {
  return (line, column) => {
    const last = shifts.findLast((edit) => edit.line === line && edit.from <= column);
    return last ? Math.max(last.least, column - last.shift) : column;
  };
}

module.exports = { Edits, LINE_BREAK };
