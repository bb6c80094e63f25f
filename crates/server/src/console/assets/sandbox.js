// One sandbox: its heading, and whichever tab is open.

import { get, route } from "./api.js";
import { commandsTab } from "./commands.js";
import { fill, h, update } from "./dom.js";
import { filesTab } from "./files.js";
import { lifecycleButtons, notRunning, stateBadge } from "./lifecycle.js";
import { networkTab } from "./network.js";
import { overviewTab } from "./overview.js";
import { terminalTab } from "./terminal.js";
import { slot, watch } from "./watching.js";
import { blank, clipped } from "./widgets.js";

/**
 * @callback Tab Made anew whenever the sandbox's state changes.
 * @param {AbortSignal} signal
 * @param {import("./api.js").Sandbox} sandbox
 * @param {() => void} refresh Fetches the sandbox now.
 * @returns {{element: HTMLElement, changed?: (sandbox: import("./api.js").Sandbox) => void}}
 */

/** A command or a file call starts a stopped sandbox, which merely looking must not do. Hence `live`. */
const TABS = [
  { id: "overview", title: "Overview", make: overviewTab },
  { id: "commands", title: "Commands", make: commandsTab, live: true },
  { id: "terminal", title: "Terminal", make: terminalTab, live: true },
  { id: "files", title: "Files", make: filesTab, live: true },
  { id: "network", title: "Network", make: networkTab },
];

/** @param {AbortSignal} signal @param {string} name @param {string} [firstTab] */
export function sandboxView(signal, name, firstTab) {
  const summary = h("div.row.title.grow");
  const buttons = h("div.row");
  const links = TABS.map(({ id, title }) => h("a", { href: `#/sandboxes/${name}/${id}` }, title));
  const panel = h("div");
  const element = h(
    "div.stack",
    {},
    h("div.row", {}, summary, buttons),
    h("nav.tabs", { "aria-label": "Sandbox" }, links),
    panel,
  );
  const panels = slot(signal);
  let sandbox, tab, shown;

  function draw() {
    if (!sandbox) return;
    const { display_name } = sandbox;
    const alias = display_name && display_name !== name ? clipped(display_name, ".muted") : null;
    update(summary, [h("h1", {}, name), stateBadge(sandbox), alias]);
    const changed = (verb) => (verb === "Delete" ? (location.hash = "#/sandboxes") : refresh());
    update(buttons, lifecycleButtons(sandbox, changed, ["Fork", "Snapshot"]));
    const key = `${tab.id} ${sandbox.id} ${sandbox.state}`;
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

  function choose(id) {
    tab = TABS.find((each) => each.id === id) ?? TABS[0];
    links.forEach((link, index) => (link.ariaCurrent = TABS[index] === tab ? "page" : null));
  }

  choose(firstTab);
  const refresh = watch(signal, 2000, async (signal) => {
    try {
      sandbox = await get(route`/arenite/v1/sandboxes/${name}`, { signal });
    } catch (error) {
      if (error.status !== 404 && error.status !== 400) throw error;
      panels.next();
      fill(
        element,
        h(
          "div.card",
          {},
          blank(
            `There is no sandbox named ${name}`,
            "It may have been deleted, or its lifetime may have ended.",
          ),
        ),
      );
      return true;
    }
    draw();
  });
  return {
    element,
    /** The tab opens once the state is known afresh: the sandbox may have stopped since the last look. */
    showTab(id) {
      choose(id);
      refresh();
    },
  };
}
