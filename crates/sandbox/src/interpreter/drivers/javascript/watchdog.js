// A worker thread that unwinds the main thread when that is too busy to notice SIGINT. See `interrupts.js`.
"use strict";
const { parentPort, workerData } = require("node:worker_threads");
// `process.on` gives a worker no signals.
const { Signal } = require("internal/test/binding").internalBinding("signal_wrap");

const SIGINT = 2;
const PATIENCE_MS = 200;
const { state, signalCount, RUNNING, UNWINDING } = workerData;
let ownCount = Atomics.load(signalCount, 0);

function onSignal() {
  const isBusy = Atomics.wait(signalCount, 0, ownCount, PATIENCE_MS) === "timed-out";
  ownCount += 1;
  if (!isBusy) return;
  const session = new (require("node:inspector").Session)();
  if (Atomics.compareExchange(state, 0, RUNNING, UNWINDING) !== RUNNING) return;
  session.connectToMainThread();
  session.post("Runtime.terminateExecution", () => {
    session.disconnect();
    // In this order, the message cannot reach a later cell.
    parentPort.postMessage("unwound");
    Atomics.store(state, 0, RUNNING);
  });
}

const signal = new Signal();
signal.onsignal = onSignal;
signal.start(SIGINT);
parentPort.postMessage("ready");
