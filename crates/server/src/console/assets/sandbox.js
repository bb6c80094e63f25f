// One sandbox: its heading, and whichever tab is open.

import { get, route } from "./api.js";
import { changesTab } from "./changes.js";
import { fill, h, update } from "./dom.js";
import { filesTab } from "./files.js";
import { lifecycleButtons, notRunning, stateBadge } from "./lifecycle.js";
import { networkTab } from "./network.js";
import { overviewTab } from "./overview.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";
import { slot, watch } from "./watching.js";
import { blank, wrapped } from "./widgets.js";

/**
 * @callback Tab
 * @param {AbortSignal} signal
 * @param {import("./api.js").Sandbox} sandbox
 * @param {() => void} refresh Fetches the sandbox now.
 * @returns {{element: HTMLElement, changed?: (sandbox: import("./api.js").Sandbox) => void}}
 */

/**
 * A command or a file call starts a stopped sandbox, which merely looking must not do. So a tab that is `live` is
 * made anew whenever the sandbox's state changes.
 */
const TABS = [
  { id: "overview", title: "Overview", make: overviewTab },
  { id: "commands", title: "Commands", make: timelineTab },
  { id: "terminal", title: "Terminal", make: terminalTab, live: true },
  { id: "files", title: "Files", make: filesTab, live: true },
  { id: "changes", title: "Changes", make: changesTab, needs: "project" },
  { id: "network", title: "Network", make: networkTab },
];

/** What the record still has of a sandbox that has gone. @returns {Promise<HTMLElement[]>} */
async function remains(signal, name) {
  const query = { sandbox: name, order: "newest", page_size: 1 };
  const [last] = (await get("/arenite/v1/events", { query, signal })).events;
  if (!last) return [h("div.card", {}, blank(`There is no sandbox named ${name}`))];
  const sandbox = { id: last.sandbox_id, name, state: "deleted" };
  const timeline = timelineTab(signal, sandbox);
  timeline.changed(sandbox);
  return [h("div.row.title.heading", {}, h("h1", {}, name), stateBadge(sandbox)), timeline.element];
}

/** @param {AbortSignal} signal @param {string} name @param {string} [tabId] */
export function sandboxView(signal, name, tabId) {
  const [summary, buttons, panel] = [h("div.row.title.grow"), h("div.row"), h("div")];
  const links = TABS.map(({ id, title, needs }) =>
    h("a", { href: `#/sandboxes/${name}/${id}`, hidden: Boolean(needs) }, title),
  );
  const top = h("div.row.heading", {}, summary, buttons);
  const element = h("div.stack", {}, top, h("nav.tabs", { "aria-label": "Sandbox" }, links), panel);
  const panels = slot(signal);
  let shown;

  function draw(sandbox) {
    const { display_name } = sandbox;
    const alias = display_name && display_name !== name ? wrapped(display_name, ".muted") : null;
    update(summary, [h("h1", {}, name), stateBadge(sandbox), alias]);
    const changed = (verb) => (verb === "Delete" ? (location.hash = "#/sandboxes") : refresh());
    update(buttons, lifecycleButtons(sandbox, changed, ["Fork", "Snapshot"]));

    const applies = ({ needs }) => !needs || Boolean(sandbox[needs]);
    const tab = TABS.find((each) => each.id === tabId && applies(each)) ?? TABS[0];
    links.forEach((link, index) => {
      link.hidden = !applies(TABS[index]);
      link.ariaCurrent = TABS[index] === tab ? "page" : null;
    });
    const key = `${tab.id} ${sandbox.id} ${tab.live && sandbox.state}`;
    if (shown?.key !== key) {
      const own = panels.next();
      const barred = tab.live && sandbox.state !== "running";
      shown = {
        key,
        ...(barred ? { element: notRunning(sandbox, refresh) } : tab.make(own, sandbox, refresh)),
      };
      fill(panel, shown.element);
    }
    shown.changed?.(sandbox);
  }

  const refresh = watch(signal, 2000, async (own) => {
    try {
      draw(await get(route`/arenite/v1/sandboxes/${name}`, { signal: own }));
    } catch (error) {
      if (error.status !== 404 && error.status !== 400) throw error;
      fill(element, await remains(panels.next(), name));
      return true;
    }
  });
  return {
    element,
    /** The tab opens once the state is known afresh: the sandbox may have stopped since the last look. */
    showTab(id) {
      tabId = id;
      refresh();
    },
  };
}
