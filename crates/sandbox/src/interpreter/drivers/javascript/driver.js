// Serves requests: runs each cell, and sends its results and its error.
"use strict";
const { writeSync } = require("node:fs");
const process = require("node:process");
const { setImmediate, setInterval } = require("node:timers");
const { inspect } = require("node:util");
// First, since its thread starts while the rest loads.
const interrupts = require("./interrupts");
const { Cell } = require("./cell");
const { readFrame, readRequest, send } = require("./channel");
const { letPackagesArriveLater } = require("./imports");
const realm = require("./realm");
const { describeError } = require("./traceback");
const typescript = realm.isTypeScript ? require("./typescript") : null;

const MAX_TEXT_LENGTH = 4 << 20;
/** The host refuses a message that is nested 128 deep. */
const MAX_JSON_DEPTH = 100;
const MAX_LATE_ERRORS = 10;
const STDERR = 2;

let isInCell = false;
/** Thrown between cells, when output is discarded. */
const lateErrors = [];

function shortened(text) {
  const more = text.length - MAX_TEXT_LENGTH;
  return more > 0 ? `${text.slice(0, MAX_TEXT_LENGTH)}\n... ${more} more characters` : text;
}

function isDeeperThan(depth, data) {
  if (typeof data !== "object" || data === null) return false;
  return depth === 0 || Object.values(data).some((item) => isDeeperThan(depth - 1, item));
}

function show(value, main) {
  if (!isInCell) return;
  const formats = { "text/plain": shortened(inspect(value)) };
  try {
    const isPlain = Array.isArray(value) || Object.getPrototypeOf(value) === realm.Object.prototype;
    const json = isPlain && JSON.stringify(value);
    const data = json && json.length < MAX_TEXT_LENGTH && JSON.parse(json);
    if (data && !isDeeperThan(MAX_JSON_DEPTH, data)) formats["application/json"] = data;
  } catch {
    // It has no JSON form.
  }
  send({ result: { main, formats } });
}

function report(error, cell) {
  const { name, value, traceback } = describeError(error, cell);
  send({ error: { name: shortened(name), value: shortened(value), traceback: shortened(traceback) } });
}

function printError(text) {
  try {
    writeSync(STDERR, text);
  } catch {
    // A cell has closed it.
  }
}

/** A callback that throws must not cost the state. */
function onUncaught(error) {
  const { traceback } = describeError(error);
  if (isInCell) printError(`Uncaught ${traceback}\n`);
  else if (lateErrors.length < MAX_LATE_ERRORS) lateErrors.push(`Uncaught, before this cell: ${traceback}\n`);
}

const { on, listeners } = require("node:events").prototype;
const LISTENERS = { SIGINT: interrupts.countSignal, uncaughtException: onUncaught, unhandledRejection: onUncaught };

/** A cell may have removed them. */
function listen() {
  for (const [event, listener] of Object.entries(LISTENERS)) {
    const isListening = Array.prototype.includes.call(Reflect.apply(listeners, process, [event]), listener);
    if (!isListening) Reflect.apply(on, process, [event, listener]);
  }
}

/** Returns the pairs that undo this. A value of `undefined` deletes the variable. */
function setVariables(pairs) {
  const env = Object(process.env);
  const before = pairs.map(([name]) => [name, env[name]]);
  for (const [name, value] of pairs) {
    if (value === undefined) Reflect.deleteProperty(env, name);
    else Reflect.set(env, name, value);
  }
  return before;
}

/**
 * An interrupt can unwind any code that runs between `beginCell` and `endCell`, and drop all pending promise
 * reactions. So the way from an interrupt to the next request uses only callbacks.
 */
function serve({ number, count, source, variables }) {
  const cell = new Cell(`cell-${count}`, source);
  const before = setVariables(variables);
  let hasOutcome = false;

  function finish() {
    if (cell.isOver) return;
    interrupts.endCell();
    cell.end();
    if (!hasOutcome) send({ error: { name: "Interrupted", value: "the cell was interrupted", traceback: "" } });
    setVariables(before);
    listen();
    isInCell = false;
    send({ end: number });
    serveNext();
  }

  async function run() {
    try {
      const [value] = await cell.run();
      if (value !== undefined && !cell.isOver) show(value, true);
    } catch (error) {
      if (!cell.isOver) report(error, cell);
    }
    hasOutcome = true;
    // What the cell has queued with `then` or `nextTick` is still part of it.
    setImmediate(finish);
  }

  listen();
  isInCell = true;
  send({ begin: number });
  for (const text of lateErrors.splice(0)) printError(text);
  interrupts.beginCell(finish);
  run();
}

/** A signal that came too late for the last cell is handled before an immediate, and so spares this one. */
function serveNext() {
  readRequest().then((request) => setImmediate(() => serve(request)));
}

async function start() {
  realm.global.display = (...values) => {
    for (const value of values) show(value, false);
  };
  // Or what a cell writes could still be waiting here when its end is told.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  // Or a cell that waits for nothing that Node knows of would end it.
  setInterval(() => {}, 1 << 30);
  listen();
  letPackagesArriveLater();
  if (typescript) typescript.setExecutable(await readFrame());
  await interrupts.ready;
  serveNext();
}

start();
