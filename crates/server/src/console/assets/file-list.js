// A folder's entries. Only those in view are in the document, so a folder may have any number.

import { h, update } from "./dom.js";
import { bytes } from "./format.js";
import { button, clipped, row, when } from "./widgets.js";

/** @typedef {{name: string, path: string, type: string, size: number, modify_time: ?string, symlink_target?: string}} Entry */

/** As in views.css. */
const ROW_HEIGHT = 36;
const ROWS_BEYOND_VIEW = 15;

const FOLDER_ICON = "M1.5 3h4.6l1.6 1.8h6.8V13h-13z";
const FILE_ICON = "M3.5 1.5h5.5l3.5 3.5v9.5h-9zM9 1.5V5h3.5";

function entryRow(entry, current, { open, save, discard }) {
  const [isFolder, isFile] = [entry.type === "directory", entry.type === "file"];
  const icon = h(
    isFolder ? "svg.folder" : "svg",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: isFolder ? FOLDER_ICON : FILE_ICON }),
  );
  const target = entry.symlink_target && clipped(`→ ${entry.symlink_target}`, ".muted");
  const element = row(
    `${entry.type} ${entry.path}`,
    h("button.plain.entry", { onclick: () => open(entry) }, icon, clipped(entry.name), target),
    isFile && h("span.muted", {}, bytes(entry.size)),
    entry.modify_time && when(entry.modify_time),
    h(
      "td.actions",
      {},
      isFile && button("Download", () => save(entry)),
      button("Delete", () => discard(entry), ".danger"),
    ),
  );
  if (current) element.ariaCurrent = "true";
  return element;
}

/**
 * @param {AbortSignal} signal
 * @param {Record<"open" | "save" | "discard", (entry: Entry) => unknown>} actions
 */
export function fileList(signal, actions) {
  const titles = ["Name", "Size", "Modified", h("span.unseen", {}, "Actions")];
  const headings = titles.map((title) => h("th", { scope: "col" }, title));
  const body = h("tbody");
  const grid = h("table.files", { "aria-label": "Files" }, h("thead", {}, h("tr", {}, headings)), body);
  const [whole, empty] = [h("div.whole", {}, grid), h("div")];
  const element = h("div.scroll.unanchored", { onscroll: () => draw() }, whole, empty);
  let entries = [];
  let chosen;

  function draw() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW_HEIGHT) - ROWS_BEYOND_VIEW);
    const shown = entries.slice(first, first + element.clientHeight / ROW_HEIGHT + 2 * ROWS_BEYOND_VIEW);
    whole.style.paddingTop = `${first * ROW_HEIGHT}px`;
    update(
      body,
      shown.map((entry) => entryRow(entry, entry.path === chosen, actions)),
    );
  }

  const observer = new ResizeObserver(draw);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
  return {
    element,
    /**
     * @param {Entry[]} latest
     * @param {{chosen: ?string, scrollTop?: number, ifEmpty: HTMLElement}} view
     */
    show(latest, view) {
      [entries, chosen] = [latest, view.chosen];
      whole.hidden = !entries.length;
      whole.style.height = `${(entries.length + 1) * ROW_HEIGHT}px`;
      whole.style.paddingTop = 0;
      update(empty, [whole.hidden && view.ifEmpty]);
      if (view.scrollTop !== undefined) element.scrollTop = view.scrollTop;
      draw();
    },
  };
}
