// Volumes: folders that outlive the sandboxes that mount them.

import { get, nullIfMissing, post, remove, route } from "./api.js";
import { createSandbox } from "./create.js";
import { ask, confirmDelete } from "./dialogs.js";
import { fill, h, update } from "./dom.js";
import { fileBrowser } from "./files.js";
import { bytes, shortened } from "./format.js";
import { watch } from "./watching.js";
import { blank, button, field, heading, input, link, links, row, table, when } from "./widgets.js";

const MIB = 2 ** 20;

/** Measuring may walk all of a volume's files. */
const REFRESH_TIME = 15_000;

function createVolume() {
  const size = { type: "number", min: 1, max: 2 ** 30, "data-unit": MIB, placeholder: "Server’s default" };
  return ask({
    title: "New volume",
    fields: [
      field("Name", input({ name: "name", required: true })),
      field("Size (MiB)", input({ name: "size_bytes", ...size })),
    ],
    verb: "Create",
    submit: ({ name, size_bytes }) =>
      post("/arenite/v1/volumes", { name: name.trim(), size_bytes: size_bytes * MIB || undefined }),
  });
}

async function deleteVolume(id) {
  const path = route`/arenite/v1/volumes/${id}`;
  try {
    await remove(path);
  } catch (error) {
    const users = error.code === "INVALID_STATE" ? (await get(path)).sandboxes : [];
    if (!users.length) throw error;
    throw new Error(`first delete the sandboxes that mount it: ${shortened(users.join(", "), 200)}`);
  }
}

function volumeButtons({ id, name }, deleted) {
  const discard = () =>
    confirmDelete(name, "All its files go. This cannot be undone.", () => deleteVolume(id));
  return [
    button("New sandbox", () => createSandbox({ volume: name })),
    button("Delete", async () => (await discard()) && deleted(), ".danger"),
  ];
}

function space({ used_bytes, size_bytes }) {
  if (used_bytes == null) return h("span.muted", {}, bytes(size_bytes));
  const meter = h("progress", { max: size_bytes, value: used_bytes, "aria-hidden": "true" });
  return h("span.space", {}, meter, h("span.muted", {}, `${bytes(used_bytes)} of ${bytes(size_bytes)}`));
}

function volumeRow(volume, changed) {
  return row(
    volume.id,
    link("volumes", volume.name, ".name"),
    space(volume),
    links("sandboxes", volume.sandboxes) || h("span.muted", {}, "No sandbox"),
    when(volume.create_time),
    h("td.actions", {}, volumeButtons(volume, changed)),
  );
}

/** @param {AbortSignal} signal */
export function volumesView(signal) {
  const empty = blank("No volumes yet", "A volume is a folder that sandboxes share, and that outlives them.");
  const list = table("Volumes", ["Name", "Used", "Mounted by", "Created", ""], empty);
  const refresh = watch(signal, REFRESH_TIME, async (signal) => {
    const { volumes } = await get("/arenite/v1/volumes", { query: { usage: true }, signal });
    list.show(volumes.map((volume) => volumeRow(volume, refresh)));
  });
  const add = button("New volume", () => createVolume().then(refresh), ".primary");
  return h("div.stack", {}, heading("Volumes", add), h("div.card", {}, list.element));
}

/** @param {AbortSignal} signal @param {string} name */
export function volumeView(signal, name) {
  const [summary, buttons, users] = [h("div.row.title.grow"), h("div.row"), h("div.row.muted")];
  const element = h("div.stack", {}, h("div.row.heading", {}, summary, buttons), users);
  let browser;
  watch(signal, REFRESH_TIME, async (own) => {
    const volume = await get(route`/arenite/v1/volumes/${name}`, { signal: own }).catch(nullIfMissing);
    if (!volume) {
      fill(element, h("div.card", {}, blank(`There is no volume named ${name}`)));
      return true;
    }
    const mounts = links("sandboxes", volume.sandboxes);
    update(summary, [h("h1", {}, name), space(volume)]);
    update(users, [h("span", {}, mounts ? "Mounted by" : "No sandbox mounts it."), mounts]);
    update(
      buttons,
      volumeButtons(volume, () => (location.hash = "#/volumes")),
    );
    if (!browser)
      element.append((browser = fileBrowser(signal, route`/arenite/v1/volumes/${volume.id}`, "/")));
  });
  return element;
}
