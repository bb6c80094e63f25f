// One sandbox's events, as entries: one for each command or cell, and one for each other event.

import { get, lines, request, route } from "./api.js";
import { isRunning } from "./event-words.js";
import { watch } from "./watching.js";

/** @typedef {{key: string, time: number, order: number, event: import("./event-words.js").Event}} Entry */

const PAGE = 100;

/** However many events come, `changed` is called at most this often. */
const CHANGE_PAUSE = 150;

/**
 * Holds the newest entries, and all that are running or that `isNeeded`.
 * @param {AbortSignal} signal
 * @param {import("./api.js").Sandbox} sandbox
 * @param {{changed: () => void, isNeeded: (entry: Entry) => boolean}} viewer
 */
export function followHistory(signal, { id, state }, { changed, isNeeded }) {
  /** @type {Map<string, Entry>} */
  const known = new Map();
  let wanted = PAGE;
  let after = null;
  let timer = null;
  const history = { /** Newest first. @type {Entry[]} */ entries: [], hasOlder: false, showOlder };

  function publish() {
    clearTimeout(timer);
    timer = null;
    const all = [...known.values()].sort((a, b) => b.time - a.time || b.order - a.order);
    history.entries = all.filter(
      (entry, index) => index < wanted || isRunning(entry.event) || isNeeded(entry),
    );
    history.hasOlder ||= history.entries.length < all.length;
    known.clear();
    for (const entry of history.entries) known.set(entry.key, entry);
    if (!signal.aborted) changed();
  }

  function add(event) {
    const key = event.execution_id ?? String(event.sequence_number);
    const old = known.get(key);
    const order = Math.min(event.sequence_number ?? Infinity, old?.order ?? Infinity);
    // An end says all that its start did.
    const latest = old && isRunning(event) ? old.event : event;
    known.set(key, {
      key,
      order,
      event: latest,
      time: old?.time ?? Date.parse(event.start_time ?? event.time),
    });
  }

  /** @returns {Promise<number>} The number of the last event that this has covered. */
  async function load(signal) {
    let page_token, covered;
    // Most entries have two events.
    for (let fetched = 0; fetched < 2 * wanted && page_token !== null;) {
      const query = { sandbox: id, order: "newest", page_size: Math.min(1000, 2 * wanted), page_token };
      const page = await get("/arenite/v1/events", { query, signal });
      page.events.forEach(add);
      fetched += page.events.length;
      covered ??= page.last_sequence_number;
      page_token = page.next_page_token ?? null;
    }
    history.hasOlder = page_token !== null;
    if (state !== "deleted") {
      (await get(route`/arenite/v1/sandboxes/${id}/executions`, { signal })).executions.forEach(add);
    }
    publish();
    return covered;
  }

  async function showOlder() {
    wanted += PAGE;
    await load(signal);
  }

  function startOver() {
    after = null;
    known.clear();
  }

  watch(signal, 1000, async (signal) => {
    after ??= await load(signal);
    if (state === "deleted") return true;
    const query = { sandbox: id, after };
    const response = await request("GET", "/arenite/v1/events:stream", { query, signal }).catch((error) => {
      // The server has another record now, as after a restore.
      if (error.status === 400) startOver();
      throw error;
    });
    for await (const event of lines(response)) {
      if (event.event === "dropped") return startOver();
      after = event.sequence_number;
      add(event);
      timer ??= setTimeout(publish, CHANGE_PAUSE);
    }
  });
  return history;
}
