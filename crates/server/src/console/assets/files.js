// The folders of a sandbox or a volume. Nothing here polls, since a file call would keep a sandbox from idling.

import { get, request, route } from "./api.js";
import { ask, confirmDelete } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { fileList } from "./file-list.js";
import { count, counted, visible } from "./format.js";
import { complain } from "./notices.js";
import { about, encodePath, join, nameOf, parentOf, showPath } from "./paths.js";
import { download, preview } from "./preview.js";
import { remembered } from "./remembered.js";
import { dropped, enqueue, uploads } from "./uploads.js";
import { slot } from "./watching.js";
import { blank, button, field, input, submitting } from "./widgets.js";

/** How many entries are fetched before the person has to ask for more. */
const BATCH = 20_000;

const isFolder = (entry) => entry.type === "directory";

/** Folders first. Each `path` is in the encoded form. */
async function listFolder(base, folder, most, signal) {
  const entries = [];
  let page_token;
  do {
    const page = await get(`${base}/files`, {
      query: about(folder, { page_size: 5000, page_token }),
      signal,
    });
    for (const entry of page.entries) {
      const path = entry.encoded_path ?? encodePath(entry.path);
      entries.push({ ...entry, path, name: nameOf(path) });
    }
    page_token = page.next_page_token;
  } while (page_token && entries.length < most);
  return { entries: entries.sort((a, b) => isFolder(b) - isFolder(a)), isWhole: !page_token };
}

function filePicker(attributes, receive) {
  const picker = h("input", { type: "file", hidden: true, ...attributes });
  picker.addEventListener("change", () => {
    receive([...picker.files]);
    picker.value = "";
  });
  return picker;
}

/** A drop anywhere on the page counts, and `zone` shows that it will. */
function takeDrops(signal, zone, receive) {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  function ondragover(event) {
    if (!hasFiles(event)) return;
    event.preventDefault();
    event.dataTransfer.dropEffect = "copy";
    zone.classList.add("dropping");
  }
  function ondrop(event) {
    zone.classList.remove("dropping");
    if (hasFiles(event)) receive(dropped(event.dataTransfer));
  }
  // The last event before a drop decides, and that is "dragenter" if the list has just moved.
  for (const type of ["dragenter", "dragover"]) addEventListener(type, ondragover, { signal });
  addEventListener("dragleave", (event) => event.relatedTarget || zone.classList.remove("dropping"), {
    signal,
  });
  addEventListener("drop", ondrop, { signal, capture: true });
}

/** @param {AbortSignal} signal @param {string} base The route of the sandbox or the volume. @param {string} home */
export function fileBrowser(signal, base, home) {
  const start = { folder: encodePath(home), scrollTop: 0, filter: "", most: BATCH, chosen: null };
  const { now: place, set: remember } = remembered(base, start);
  const [listings, previews] = [slot(signal), slot(signal)];
  /** How far each folder that has been left was scrolled. */
  const scrolled = new Map();
  const address = input(
    { "aria-label": "Folder", required: true, value: showPath(place.folder) },
    ".grow.mono",
  );
  const total = h("small.muted.grow");
  const viewer = h("section.card.pane", { "aria-label": "Preview" });
  let listing = null;

  function draw(scrollTop) {
    if (!listing) return;
    const wanted = place.filter.toLowerCase();
    const shown = listing.entries.filter(({ name }) => name.toLowerCase().includes(wanted));
    const ifEmpty = listing.entries.length
      ? blank("No name matches")
      : blank("This folder is empty", "Drop files or folders here to upload them.");
    list.show(shown, { chosen: place.chosen, scrollTop, ifEmpty });
    const all = `${listing.isWhole ? "" : "the first "}${counted(listing.entries.length, "item")}`;
    total.textContent = wanted ? `${count(shown.length)} of ${all}` : all;
    more.hidden = listing.isWhole;
  }

  async function go(folder) {
    const stays = folder === place.folder;
    const found = await listFolder(base, folder, stays ? place.most : BATCH, listings.next());
    const focused = list.element.contains(document.activeElement);
    if (!stays) {
      scrolled.set(place.folder, place.scrollTop);
      remember({ folder, scrollTop: scrolled.get(folder) ?? 0, filter: "", most: BATCH });
      address.value = showPath(folder);
    }
    const keepsScroll = stays && listing;
    listing = found;
    filter.value = place.filter;
    draw(keepsScroll ? undefined : place.scrollTop);
    if (focused && !list.element.contains(document.activeElement)) filter.focus();
  }
  const reload = () => go(place.folder);

  /** @param {?string} path */
  function choose(path) {
    const own = previews.next();
    remember({ chosen: path });
    if (path) fill(viewer, preview(own, `${base}/content`, { path, name: nameOf(path) }));
    else fill(viewer, blank("No file chosen", "Text and pictures are shown here."));
    draw();
  }

  const list = fileList(signal, {
    open({ type, path }) {
      if (type === "directory") go(path).catch(complain);
      // Only trying tells what a link leads to.
      else if (type === "symlink") go(path).catch((error) => error.status && choose(path));
      else choose(path);
    },
    save: (entry) => download(`${base}/content`, entry),
    async discard(entry) {
      const { path, name } = entry;
      const text = `${isFolder(entry) ? "All that is in it goes too. " : ""}This cannot be undone.`;
      const json = { path, recursive: isFolder(entry) };
      const submit = () => request("POST", `${base}/files:remove`, { query: { encoded: true }, json });
      if (!(await confirmDelete(visible(name), text, submit))) return;
      listing.entries = listing.entries.filter((each) => each.path !== path);
      if (`${place.chosen}/`.startsWith(`${path}/`)) choose(null);
      else draw();
    },
  });
  list.element.addEventListener("scroll", () => listing && remember({ scrollTop: list.element.scrollTop }));

  async function newFolder() {
    const submit = ({ path: name }) =>
      request("POST", `${base}/files:mkdir`, {
        query: { encoded: true },
        json: { path: join(place.folder, name) },
      });
    const fields = [field("Name", input({ name: "path", required: true }))];
    if (await ask({ title: "New folder", fields, verb: "Create", submit })) await reload();
  }

  /** @param {(File | FileSystemEntry)[]} sources */
  const receive = (sources) =>
    enqueue(
      sources.map((source) => ({
        base,
        source,
        path: join(place.folder, source.webkitRelativePath || source.name),
      })),
    );
  const stored = ({ detail }) => detail.base === base && detail.path === place.chosen && choose(place.chosen);
  uploads.addEventListener("stored", stored, { signal });
  uploads.addEventListener("finished", () => reload().catch(complain), { signal });

  function onFilter() {
    remember({ filter: filter.value });
    draw(0);
  }
  const filter = input(
    { type: "search", "aria-label": "Filter", placeholder: "Filter", oninput: onFilter },
    ".small",
  );
  function showMore() {
    remember({ most: place.most + BATCH });
    return reload();
  }
  const more = button("Show more", showMore, ".quiet");
  more.hidden = true;
  function onsubmit() {
    const isUnchanged = address.value === showPath(place.folder);
    go(isUnchanged ? place.folder : encodePath(address.value.replace(/^~(?=\/|$)/, home))).catch(complain);
  }
  const [files, folders] = [
    filePicker({ multiple: true }, receive),
    filePicker({ webkitdirectory: true }, receive),
  ];
  const header = h(
    "header",
    {},
    button("Up", () => go(parentOf(place.folder))),
    h("form.row.grow", { onsubmit: submitting(onsubmit) }, address),
    button("New folder", newFolder),
    button("Upload", () => files.click()),
  );
  const footer = h(
    "footer",
    {},
    filter,
    total,
    more,
    button("Upload a folder", () => folders.click(), ".quiet"),
    button("Refresh", reload, ".quiet"),
    files,
    folders,
  );
  const browser = h("section.card.pane", {}, header, list.element, footer);
  takeDrops(signal, browser, receive);

  choose(place.chosen);
  // The folder of last time may have gone.
  const retreat = (error) =>
    error.status && place.folder !== start.folder ? go(start.folder) : complain(error);
  reload().catch(retreat).catch(complain);
  return h("div.split.even", {}, browser, viewer);
}

/** @type {import("./sandbox.js").Tab} */
export const filesTab = (signal, { id, home }) => ({
  element: fileBrowser(signal, route`/arenite/v1/sandboxes/${id}`, home ?? "/"),
});
