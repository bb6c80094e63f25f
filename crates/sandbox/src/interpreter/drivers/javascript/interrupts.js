// Turns SIGINT into the end of the running cell, even if that cell never yields.
//
// Both this thread and a second one (`watchdog.js`) count the signals. If this one does not count a signal in
// time, it is busy, and the watchdog has V8 unwind whatever it is running.
"use strict";
const process = require("node:process");
const { Worker } = require("node:worker_threads");
const { sources } = require("./realm");

const IDLE = 0;
const RUNNING = 1;
const UNWINDING = 2;
const state = new Int32Array(new SharedArrayBuffer(4));
const signalCount = new Int32Array(new SharedArrayBuffer(4));
const outputStates = [process.stdout._writableState, process.stderr._writableState];
let onInterrupt = null;

function countSignal() {
  Atomics.add(signalCount, 0, 1);
  Atomics.notify(signalCount, 0);
  onInterrupt?.();
}

function startWatchdog(onReady) {
  const watchdog = new Worker(sources["./watchdog"], {
    eval: true,
    execArgv: ["--expose-internals", "--no-warnings"],
    env: {},
    stdout: true,
    stderr: true,
    workerData: { state, signalCount, RUNNING, UNWINDING },
  });
  watchdog.on("message", (message) => (message === "ready" ? onReady() : onInterrupt?.()));
  // Without it, as at the limit of processes, a busy cell costs a restart of the context, which is reported.
  watchdog.on("error", onReady);
  watchdog.on("exit", onReady);
}

/** Calls `callback` at an interrupt, until `endCell`. */
function beginCell(callback) {
  onInterrupt = callback;
  Atomics.store(state, 0, RUNNING);
}

function endCell() {
  // An unwinding that is under way must hit this loop, and not the driver's later work. The watchdog's message
  // then leads here again.
  while (Atomics.compareExchange(state, 0, RUNNING, IDLE) === UNWINDING);
  onInterrupt = null;
  // Writes are blocking, so one that is under way has been unwound. All later output would queue behind it.
  for (const stream of outputStates) {
    if (stream.writing) stream.onwrite();
  }
}

/** A cell that began sooner could not be interrupted in a loop. */
const ready = new Promise(startWatchdog).catch(() => {});

module.exports = { ready, beginCell, endCell, countSignal };
