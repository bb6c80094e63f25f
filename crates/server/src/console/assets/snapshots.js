// The stored snapshots. One is taken from its sandbox's page.

import { get, remove, route } from "./api.js";
import { createSandbox } from "./create.js";
import { confirmDelete } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes } from "./format.js";
import { watch } from "./watching.js";
import { blank, button, heading, row, table, when, wrapped } from "./widgets.js";

function snapshotRow({ name, source, image, size_bytes, create_time }, changed) {
  const discard = () =>
    confirmDelete(name, "Sandboxes that were made from it keep their files.", () =>
      remove(route`/arenite/v1/snapshots/${name}`).then(changed),
    );
  const actions = h(
    "td.actions",
    {},
    button("New sandbox", () => createSandbox({ snapshot: name })),
    button("Delete", discard, ".danger"),
  );
  return row(
    name,
    wrapped(name, ".name"),
    wrapped(source),
    wrapped(image),
    bytes(size_bytes),
    when(create_time),
    actions,
  );
}

/** @param {AbortSignal} signal */
export function snapshotsView(signal) {
  const empty = blank(
    "No snapshots yet",
    "A snapshot keeps a sandbox’s files and memory, to start others from. Open a sandbox and choose Snapshot.",
  );
  const list = table("Snapshots", ["Name", "Taken of", "Image", "Size", "Created", ""], empty);
  const refresh = watch(signal, 5000, async (signal) => {
    const { snapshots } = await get("/arenite/v1/snapshots", { signal });
    list.show(snapshots.map((snapshot) => snapshotRow(snapshot, refresh)));
  });
  return h("div.stack", {}, heading("Snapshots"), h("div.card", {}, list.element));
}
