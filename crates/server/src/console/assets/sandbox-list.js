// All the sandboxes. They are filtered here, and only one page of them is in the document.

import { get } from "./api.js";
import { instructions } from "./connect.js";
import { createSandbox } from "./create.js";
import { fill, h, update } from "./dom.js";
import { count, tagsOf } from "./format.js";
import { lifecycleButtons, stateBadge } from "./lifecycle.js";
import { remembered } from "./remembered.js";
import { watch } from "./watching.js";
import { blank, button, heading, input, link, row, segments, table, tag, when, wrapped } from "./widgets.js";

/** @typedef {import("./api.js").Sandbox} Sandbox */

const PAGE = 50;
const TAGS_IN_A_ROW = 3;
const STATES = ["All", "Running", "Paused", "Suspended", "Stopped"];

/** Newest first. @returns {Promise<Sandbox[]>} */
async function fetchAll(signal) {
  const all = [];
  let page_token;
  do {
    const page = await get("/arenite/v1/sandboxes", { query: { page_size: 5000, page_token }, signal });
    all.push(...page.sandboxes);
    page_token = page.next_page_token;
  } while (page_token);
  return all.sort((a, b) => Date.parse(b.create_time) - Date.parse(a.create_time));
}

/** `key=value` must be a whole tag or setting, and `key=` takes any value. Other words may be part of anything. */
function matches(sandbox, words) {
  const { name, id, display_name, image, state, group } = sandbox;
  const pairs = [...Object.entries({ name, image, state, group }), ...Object.entries(sandbox.tags)]
    .filter(([, value]) => value != null)
    .map((pair) => pair.join("=").toLowerCase());
  const text = [name, id, display_name, image, state, group, ...tagsOf(sandbox)].join(" ").toLowerCase();
  return words.every((word) => {
    if (!word.includes("=")) return text.includes(word);
    const isKeyAlone = word.indexOf("=") === word.length - 1;
    return pairs.some((pair) => (isKeyAlone ? pair.startsWith(word) : pair === word));
  });
}

/** Quotes keep spaces within a word. @param {string} text */
const wordsOf = (text) =>
  (text.toLowerCase().match(/([^\s"]|"[^"]*"?)+/g) ?? []).map((word) => word.replaceAll('"', ""));

function sandboxRow(sandbox, changed) {
  const { name, display_name } = sandbox;
  const tags = tagsOf(sandbox);
  const more = tags.length > TAGS_IN_A_ROW && h("small.muted", {}, `+${tags.length - TAGS_IN_A_ROW}`);
  return row(
    sandbox.id,
    [
      link("sandboxes", name, ".name"),
      display_name && display_name !== name && h("small.muted", {}, wrapped(display_name)),
    ],
    stateBadge(sandbox),
    wrapped(sandbox.image),
    h("div.tags", {}, tags.slice(0, TAGS_IN_A_ROW).map(tag), more),
    count(sandbox.command_count),
    when(sandbox.create_time),
    h("td.actions", {}, lifecycleButtons(sandbox, changed, ["Fork"])),
  );
}

/** @param {AbortSignal} signal */
export function listView(signal) {
  let all = [];
  const { now: choice, set: remember } = remembered("sandboxes", { text: "", state: "All", page: 0 });
  const choose = (change) => {
    remember({ page: 0, ...change });
    draw();
  };
  const filter = input(
    {
      type: "search",
      value: choice.text,
      "aria-label": "Filter",
      "aria-keyshortcuts": "/",
      placeholder: "Filter by name, image or tag=value",
      oninput: () => choose({ text: filter.value }),
    },
    ".filter",
  );
  const states = h("div.segments", { role: "group", "aria-label": "State" });
  const headings = ["Name", "State", "Image", "Tags", "Commands", "Created", ""];
  const list = table(
    "Sandboxes",
    headings,
    blank("No sandbox matches", "Try fewer words, or another state."),
  );
  const range = h("span.muted.grow", { "aria-live": "polite" });
  const previous = h("button", { onclick: () => choose({ page: choice.page - 1 }) }, "Previous");
  const next = h("button", { onclick: () => choose({ page: choice.page + 1 }) }, "Next");
  const footer = h("footer", {}, range, previous, next);
  const some = h("div.stack", {}, h("div.row", {}, filter, states), h("div.card", {}, list.element, footer));
  const welcome = blank(
    "No sandboxes yet",
    "Make one here, or connect a program or an agent. Sandboxes appear as they are made.",
  );
  const none = h("div.stack", {}, h("div.card", {}, welcome), instructions(signal));
  const body = h("div", {}, h("p.muted", {}, "Loading…"));

  function draw() {
    const words = wordsOf(choice.text);
    const found = all.filter((sandbox) => matches(sandbox, words));
    const inState = (state) =>
      found.filter((sandbox) => state === "All" || sandbox.state === state.toLowerCase());
    const totals = STATES.map((state) => [state, inState(state).length]);
    update(
      states,
      segments(totals, choice.state, (state) => choose({ state })),
    );

    const shown = inState(choice.state);
    const last = Math.max(0, Math.ceil(shown.length / PAGE) - 1);
    choice.page = Math.min(choice.page, last);
    const start = choice.page * PAGE;
    const page = shown.slice(start, start + PAGE);
    list.show(page.map((sandbox) => sandboxRow(sandbox, () => refresh())));
    const text = `${count(start + 1)}–${count(start + page.length)} of ${count(shown.length)}`;
    if (range.textContent !== text) range.textContent = text;
    previous.disabled = choice.page === 0;
    next.disabled = choice.page === last;
    footer.hidden = last === 0;
    const wanted = all.length ? some : none;
    if (!wanted.parentNode) fill(body, wanted);
  }

  const refresh = watch(signal, 2500, async (signal) => {
    all = await fetchAll(signal);
    draw();
  });
  addEventListener(
    "keydown",
    (event) => {
      if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, dialog"))
        return;
      event.preventDefault();
      filter.focus();
    },
    { signal },
  );

  const create = button("New sandbox", () => createSandbox(), ".primary");
  return h("div.stack", {}, heading("Sandboxes", create), body);
}
