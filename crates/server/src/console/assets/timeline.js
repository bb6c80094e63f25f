// A sandbox's commands, cells and changes of state, beside the details of one: the newest, until another is chosen.

import { post, route } from "./api.js";
import { fill, h, update } from "./dom.js";
import { codeOf, describeChange, hasFailed, isRunning, outcomeBadge } from "./event-words.js";
import { executionPane } from "./execution.js";
import { duration } from "./format.js";
import { followHistory } from "./history.js";
import { slot } from "./watching.js";
import { attempt, blank, button, clipped, input, segments, submitting, when } from "./widgets.js";

const FILTERS = { All: () => true, Running: isRunning, Failed: hasFailed };

/** @param {import("./history.js").Entry} entry */
function item({ key, event }, current, onclick) {
  if (!event.execution_id) {
    return h(
      "div.happening",
      { "data-key": key },
      h("span.grow", {}, describeChange(event)),
      when(event.time),
    );
  }
  const { language, pty, duration_ms, start_time = event.time } = event;
  const notes = [
    language && `${language} cell`,
    pty && "terminal",
    duration_ms != null && duration(duration_ms),
  ];
  return h(
    "button.command",
    { "data-key": key, "aria-current": current && "true", onclick },
    clipped(
      codeOf(event)
        .trim()
        .replace(/\s+/g, (gap) => (gap.includes("\n") ? " ↵ " : " ")),
      ".mono",
    ),
    outcomeBadge(event),
    h("small", {}, when(start_time), ...notes.filter(Boolean).map((note) => ` · ${note}`)),
  );
}

/** @param {string} id The sandbox's. @param {(command: string) => void} started */
function commandForm(id, started) {
  const line = input(
    { "aria-label": "Shell command", placeholder: "Run a shell command", required: true },
    ".grow.mono",
  );
  const run = h("button", {}, "Run");
  async function start() {
    const script = line.value;
    const json = { cmd: "sh", args: ["-c", script] };
    started((await post(route`/arenite/v1/sandboxes/${id}/commands`, json)).command_id);
    if (line.value === script) line.value = "";
  }
  return h("form.row.grow", { onsubmit: submitting(() => attempt(run, start)) }, line, run);
}

/** @type {import("./sandbox.js").Tab} */
export function timelineTab(signal, sandbox) {
  const items = h("div", { role: "group", "aria-label": "Commands" });
  const filters = h("div.segments", { role: "group", "aria-label": "Show" });
  const detail = h("section.card.pane", { "aria-label": "Command" });
  const panes = slot(signal);
  let filter = "All";
  /** Tells the entry that the person has chosen, which no other ever replaces. */
  let isChosen = null;
  let shown = null;

  const history = followHistory(signal, sandbox, {
    changed: draw,
    isNeeded: (entry) => entry.key === shown?.key || Boolean(isChosen?.(entry)),
  });

  function choose(test) {
    isChosen = test;
    draw();
  }
  const chooseKey = (key) => choose((entry) => entry.key === key);
  // Nor may a newer one take the place of one that is being read.
  for (const type of ["pointerdown", "focusin", "wheel"]) {
    detail.addEventListener(type, () => shown && !isChosen && chooseKey(shown.key), { passive: true });
  }

  function entryToShow() {
    const current = history.entries.find(({ key }) => key === shown?.key);
    if (isChosen) return history.entries.find(isChosen) ?? current;
    // The pointer may be on its way to Kill.
    if (current && isRunning(current.event) && detail.matches(":hover")) return current;
    return history.entries.find(({ event }) => event.execution_id);
  }

  function drawDetail(entry) {
    if (!entry) {
      panes.next();
      shown = null;
      return update(detail, [
        blank("Nothing has run yet", "Commands and cells appear here, with their output."),
      ]);
    }
    if (entry.key === shown?.key) return shown.changed(entry.event, sandbox);
    shown = { key: entry.key, ...executionPane(panes.next(), entry.event, sandbox) };
    fill(detail, shown.parts);
  }

  function draw() {
    drawDetail(entryToShow());
    const passing = (name) => history.entries.filter(({ event }) => FILTERS[name](event));
    const entries = passing(filter).map((entry) =>
      item(entry, entry.key === shown?.key, () => chooseKey(entry.key)),
    );
    update(items, entries.length || filter === "All" ? entries : [h("p.muted.padded", {}, "None.")]);
    const choices = [["All"], ["Running", passing("Running").length], ["Failed", passing("Failed").length]];
    update(filters, segments(choices, filter, setFilter));
    older.hidden = !history.hasOlder || filter === "Running";
    newest.hidden = !isChosen;
  }

  function setFilter(name) {
    filter = name;
    draw();
  }

  const older = h("div.padded", { hidden: true }, button("Show older", history.showOlder));
  const newest = button("Follow the newest", () => choose(null), ".quiet");
  newest.hidden = true;
  const form = commandForm(sandbox.id, (id) => choose(({ event }) => event.command_id === id));
  const header = h("header", {}, form);
  const footer = h("footer", {}, filters, h("span.grow"), newest);
  const list = h("section.card.pane", {}, header, h("div.scroll", {}, items, older), footer);
  return {
    element: h("div.split", {}, list, detail),
    changed(latest) {
      sandbox = latest;
      // A command would start a stopped sandbox.
      header.hidden = sandbox.state !== "running";
      if (history.entries.length) draw();
    },
  };
}
