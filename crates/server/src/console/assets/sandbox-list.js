// All the sandboxes. They are filtered here, and only one page of them is in the document.

import { get } from "./api.js";
import { instructions } from "./connect.js";
import { createSandbox } from "./create.js";
import { fill, h, update } from "./dom.js";
import { count, tagsOf } from "./format.js";
import { lifecycleButtons, stateBadge } from "./lifecycle.js";
import { watch } from "./watching.js";
import { blank, button, clipped, input, row, table, tag, when } from "./widgets.js";

/** @typedef {import("./api.js").Sandbox} Sandbox */

const PAGE = 50;
const TAGS_IN_A_ROW = 3;
const STATES = ["All", "Running", "Paused", "Suspended", "Stopped"];

/** Outlives the view, so that coming back from a sandbox finds the list as it was left. */
const choice = { text: "", state: "All", page: 0 };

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

function matches(sandbox, words) {
  const { name, id, display_name, image, state } = sandbox;
  const text = [name, id, display_name, image, state, ...tagsOf(sandbox)].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function sandboxRow(sandbox, changed) {
  const { name, display_name } = sandbox;
  const tags = tagsOf(sandbox);
  const more = tags.length > TAGS_IN_A_ROW && h("small.muted", {}, `+${tags.length - TAGS_IN_A_ROW}`);
  return row(
    sandbox.id,
    [
      h("a.name.clip", { href: `#/sandboxes/${name}`, title: name }, name),
      display_name && display_name !== name && h("small.muted", {}, clipped(display_name)),
    ],
    stateBadge(sandbox),
    clipped(sandbox.image),
    h("div.tags", {}, tags.slice(0, TAGS_IN_A_ROW).map(tag), more),
    count(sandbox.command_count),
    when(sandbox.create_time),
    h("td.actions", {}, lifecycleButtons(sandbox, changed, ["Fork"])),
  );
}

/** @param {AbortSignal} signal */
export function listView(signal) {
  let all = [];
  const choose = (change) => {
    Object.assign(choice, { page: 0 }, change);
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
  const none = h("div.stack", {}, h("div.card", {}, welcome), instructions());
  const body = h("div", {}, h("p.muted", {}, "Loading…"));

  function draw() {
    const words = choice.text.toLowerCase().split(/\s+/).filter(Boolean);
    const found = all.filter((sandbox) => matches(sandbox, words));
    const inState = (state) =>
      found.filter((sandbox) => state === "All" || sandbox.state === state.toLowerCase());
    const segment = (state) =>
      h(
        "button",
        { "aria-pressed": String(state === choice.state), onclick: () => choose({ state }) },
        `${state} `,
        h("span", {}, count(inState(state).length)),
      );
    update(states, STATES.map(segment));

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
  return h("div.stack", {}, h("div.row", {}, h("h1.grow", {}, "Sandboxes"), create), body);
}
