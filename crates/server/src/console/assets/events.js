// What has happened in the workspace, also to sandboxes that have gone.

import { get } from "./api.js";
import { h } from "./dom.js";
import { describeChange } from "./event-words.js";
import { watch } from "./watching.js";
import { blank, button, heading, link, row, table } from "./widgets.js";

/** Commands and cells are on their sandbox's page. */
const CHANGES =
  "created,started,paused,resumed,suspended,stopped,deleted,changed,copied,limit_reached,secret_used";
const PAGE = 100;

function eventRow(event) {
  const { sequence_number, time, sandbox } = event;
  const clock = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return row(
    String(sequence_number),
    h("td.narrow", {}, h("time.muted", { datetime: time }, clock)),
    h("td.short", {}, sandbox && link("sandboxes", sandbox, ".name")),
    h("td.wrap", {}, describeChange(event)),
  );
}

/** @param {AbortSignal} signal */
export function eventsView(signal) {
  const empty = blank(
    "Nothing has happened yet",
    "Each change of a sandbox’s state is listed here, with its cause.",
  );
  const list = table("Events", ["Time", "Sandbox", "What happened"], empty);
  /** The token of each page after the first, up to the one that is shown. */
  const tokens = [];
  let nextToken;
  function turn(change) {
    change();
    older.disabled = true;
    refresh();
    scrollTo(0, 0);
  }
  const newer = button("Newer", () => turn(() => tokens.pop()));
  const older = button("Older", () => turn(() => tokens.push(nextToken)));
  const footer = h("footer", { hidden: true }, h("span.grow"), newer, older);
  const refresh = watch(signal, 2500, async (signal) => {
    const query = { event: CHANGES, order: "newest", page_size: PAGE, page_token: tokens.at(-1) };
    const page = await get("/arenite/v1/events", { query, signal });
    list.show(page.events.map(eventRow));
    nextToken = page.next_page_token;
    [newer.disabled, older.disabled] = [!tokens.length, !nextToken];
    footer.hidden = newer.disabled && older.disabled;
  });
  return h("div.stack", {}, heading("Events"), h("div.card", {}, list.element, footer));
}
