// Describes what a cell has thrown.
"use strict";
const { inspect, types } = require("node:util");
const { LINE_BREAK } = require("./edits");

const FRAME = /^\s+at /;
const DRIVER_FRAME = /^\s+at (.* \()?(arenite:|eval at |\[eval\])/;
const NODE_FRAME = /^\s+at (.* \()?(node:|<anonymous>)/;
const PLACE = /\b(cell-\d+):(\d+):(\d+)/;

const columnMappers = new Map();

function addSource(name, sourceColumn) {
  columnMappers.set(name, sourceColumn);
}

/** Leaves out the driver's frames, and gives the columns of the cell as it was written. */
function cleanStack(stack) {
  const lines = [];
  for (const line of stack.split("\n")) {
    if (!FRAME.test(line)) {
      lines.push(line);
    } else if (!DRIVER_FRAME.test(line)) {
      const mapped = line.replace(PLACE, (place, name, row, column) => {
        const sourceColumn = columnMappers.get(name);
        return sourceColumn ? `${name}:${row}:${sourceColumn(Number(row), Number(column))}` : place;
      });
      lines.push(mapped.replace(/at (async )?eval \((cell-[\d:]+)\)/, "at $1$2"));
    }
  }
  while (NODE_FRAME.test(lines.at(-1))) lines.pop();
  return lines.join("\n");
}

function excerpt(cell, { line, column }) {
  const text = cell.source.split(LINE_BREAK)[line - 1] ?? "";
  const start = Math.max(0, column - 200);
  const indent = text.slice(start, column - 1).replace(/[^\t]/g, " ");
  return `${cell.name}:${line}\n${text.slice(start, column + 200)}\n${indent}^\n\n`;
}

/** A cell can make reading it throw, through `Error.prepareStackTrace`. */
function stackOf(error) {
  try {
    return error.stack;
  } catch {
    return undefined;
  }
}

function describe(error, cell) {
  // A DOMException, as from `fetch`, is an error in all but V8's eyes.
  const isError = types.isNativeError(error) || (typeof stackOf(error) === "string" && "message" in error);
  if (!isError) {
    const value = inspect(error);
    return { name: "Error", value, traceback: value };
  }
  const [name, value] = [String(error.name), String(error.message)];
  let traceback = cleanStack(String(stackOf(error) ?? `${name}: ${value}`));
  const position = Object.getOwnPropertyDescriptor(error, "position");
  const place = position?.value?.line && !position.enumerable ? position.value : cell?.position;
  if (place && cell) {
    traceback = `${excerpt(cell, place)}${traceback}\n    at ${cell.name}:${place.line}:${place.column}`;
  }
  if (error.cause !== undefined) traceback += `\nCaused by: ${cleanStack(inspect(error.cause))}`;
  return { name, value, traceback };
}

/** Never throws, whatever the value's getters do. `cell` is optional. */
function describeError(error, cell) {
  try {
    return describe(error, cell);
  } catch {
    const value = "the cell threw a value that cannot be shown";
    return { name: "Error", value, traceback: value };
  }
}

module.exports = { addSource, describeError };
