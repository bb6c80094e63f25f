// A sandbox's folders. Nothing here polls, since a file call counts as activity and would keep it from idling.

import { get, post, request, route } from "./api.js";
import { ask } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { bytes, visible } from "./format.js";
import { announce, complain } from "./notices.js";
import { download, preview } from "./preview.js";
import { slot } from "./watching.js";
import { attempt, blank, button, clipped, field, input, row, submitting, table, when } from "./widgets.js";

const PAGE = 500;
const FOLDER_ICON = "M1.5 3h4.6l1.6 1.8h6.8V13h-13z";
const FILE_ICON = "M3.5 1.5h5.5l3.5 3.5v9.5h-9zM9 1.5V5h3.5";

const is = (entry, type) => entry.type === type;
const join = (folder, name) => `${folder.replace(/\/+$/, "")}/${name}`;
const parentOf = (folder) => folder.replace(/\/*[^/]*\/*$/, "") || "/";

function entryRow(entry, current, { open, save, discard }) {
  const folder = is(entry, "directory");
  const icon = h(
    folder ? "svg.folder" : "svg",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: folder ? FOLDER_ICON : FILE_ICON }),
  );
  const label = clipped(entry.symlink_target ? `${entry.name} → ${entry.symlink_target}` : entry.name);
  const element = row(
    entry.path,
    h("button.plain.entry", { onclick: () => open(entry) }, icon, label),
    is(entry, "file") && h("span.muted", {}, bytes(entry.size)),
    entry.modify_time && when(entry.modify_time),
    h(
      "td.actions",
      {},
      is(entry, "file") && button("Download", () => save(entry)),
      button("Delete", () => discard(entry), ".danger"),
    ),
  );
  if (current) element.ariaCurrent = "true";
  return element;
}

/** @type {import("./sandbox.js").Tab} */
export function filesTab(signal, sandbox) {
  const base = route`/arenite/v1/sandboxes/${sandbox.name}`;
  const [listings, previews] = [slot(signal), slot(signal)];
  const address = input({ "aria-label": "Folder", required: true }, ".grow.mono");
  const list = table(
    "Files",
    ["Name", "Size", "Modified", ""],
    blank("This folder is empty", "Drop files here to upload them."),
  );
  const more = h(
    "footer",
    { hidden: true },
    button("Show more", () => go(folder, nextPage)),
  );
  const viewer = h("section.card.pane", { "aria-label": "Preview" });
  let folder = sandbox.home ?? "/";
  let entries = [];
  let nextPage, chosen;

  const draw = () => list.show(entries.map((entry) => entryRow(entry, entry.path === chosen, actions)));

  async function go(path, page_token) {
    const query = { path, page_size: PAGE, page_token };
    const page = await get(`${base}/files`, { query, signal: listings.next() });
    const focused = list.element.contains(document.activeElement);
    if (path !== folder) list.element.scrollTop = 0;
    folder = address.value = path;
    entries = [...(page_token ? entries : []), ...page.entries];
    entries.sort((a, b) => is(b, "directory") - is(a, "directory"));
    nextPage = page.next_page_token;
    more.hidden = !nextPage;
    draw();
    if (focused && !list.element.contains(document.activeElement))
      (list.element.querySelector("button") ?? up).focus();
  }

  function closePreview() {
    previews.next();
    chosen = null;
    fill(viewer, blank("No file chosen", "Text and pictures are shown here."));
  }

  function showFile(entry) {
    chosen = entry.path;
    draw();
    fill(viewer, preview(previews.next(), `${base}/content`, entry));
  }

  const actions = {
    open(entry) {
      if (is(entry, "directory")) go(entry.path).catch(complain);
      // Only trying tells what a link leads to.
      else if (is(entry, "symlink")) go(entry.path).catch((error) => error.status && showFile(entry));
      else showFile(entry);
    },
    save: (entry) => download(`${base}/content`, entry),
    async discard(entry) {
      const done = await ask({
        title: `Delete ${visible(entry.name)}?`,
        text: `${is(entry, "directory") ? "All that is in it goes too. " : ""}This cannot be undone.`,
        verb: "Delete",
        danger: true,
        submit: () => post(`${base}/files:remove`, { path: entry.path, recursive: is(entry, "directory") }),
      });
      if (!done) return;
      if (chosen === entry.path) closePreview();
      await go(folder);
    },
  };

  async function upload(files) {
    const [target, taken] = [folder, new Set(entries.map(({ name }) => name))];
    for (const file of files) {
      const [path, overwrite] = [join(target, file.name), taken.has(file.name)];
      if (
        overwrite &&
        !(await ask({ title: `Replace ${visible(file.name)}?`, verb: "Replace", danger: true }))
      )
        continue;
      await request("PUT", `${base}/content`, { query: { path, overwrite }, body: file });
      announce(`Uploaded ${visible(file.name)}`);
      if (chosen === path) closePreview();
      await go(folder);
    }
  }

  const newFolder = () =>
    ask({
      title: "New folder",
      fields: [field("Name", input({ name: "name", required: true }))],
      verb: "Create",
      submit: ({ name }) =>
        post(`${base}/files:mkdir`, { path: join(folder, name) }).then(() => go(folder)),
    });

  const receive = (files) => attempt(uploadButton, () => upload(files));
  const picker = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange() {
      receive([...picker.files]);
      picker.value = "";
    },
  });
  const uploadButton = h("button", { onclick: () => picker.click() }, "Upload");
  const up = button("Up", () => go(parentOf(folder)));
  const form = h("form.row.grow", { onsubmit: submitting(() => go(address.value).catch(complain)) }, address);
  const dropping = {
    ondragover: (event) => event.preventDefault(),
    ondrop(event) {
      event.preventDefault();
      receive([...event.dataTransfer.files]);
    },
  };
  const tools = h("header", {}, up, form, button("New folder", newFolder), uploadButton, picker);

  closePreview();
  go(folder).catch(complain);
  return {
    element: h("div.split.even", {}, h("section.card.pane", dropping, tools, list.element, more), viewer),
  };
}
