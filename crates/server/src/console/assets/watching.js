// Keeping a view current. A browser gives a host six connections over all its tabs, so a hidden tab holds none.

import { complain } from "./notices.js";

/**
 * Calls `work` until it returns true or `signal` ends, with a pause between calls. A call's own signal also
 * ends when the tab is hidden, so `work` may be one request or a long stream.
 * @param {AbortSignal} signal
 * @param {number} pause In milliseconds.
 * @param {(signal: AbortSignal) => Promise<boolean | void>} work
 * @returns {() => void} Drops the call under way, if any, and makes the next at once.
 */
export function watch(signal, pause, work) {
  let call, timer, finished, lastProblem;
  const stop = () => {
    call?.abort();
    clearTimeout(timer);
  };
  async function again() {
    stop();
    if (signal.aborted || document.hidden) return;
    const own = (call = new AbortController()).signal;
    try {
      finished = (await work(own)) === true;
      lastProblem = null;
    } catch (error) {
      // The banner and the sign-in form speak for a lost connection and a wrong token.
      const told = own.aborted || error.status === 0 || error.status === 401 || error.message === lastProblem;
      if (!told) complain(error);
      lastProblem = error.message;
      finished = false;
    }
    if (!own.aborted && !finished) timer = setTimeout(again, pause);
  }
  document.addEventListener("visibilitychange", () => finished || again(), { signal });
  signal.addEventListener("abort", stop);
  again();
  return () => void again();
}

/** Holds one thing at a time, such as the chosen file: `next` ends the one before. @param {AbortSignal} signal */
export function slot(signal) {
  let current;
  signal.addEventListener("abort", () => current?.abort());
  return {
    /** @returns {AbortSignal} */
    next() {
      current?.abort();
      current = new AbortController();
      if (signal.aborted) current.abort();
      return current.signal;
    },
  };
}
