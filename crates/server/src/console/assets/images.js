// The stored images.

import { get, lines, remove, request, route } from "./api.js";
import { createSandbox } from "./create.js";
import { ask, confirmDelete } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, count } from "./format.js";
import { watch } from "./watching.js";
import { blank, button, field, heading, input, row, table, when, wrapped } from "./widgets.js";

async function pull() {
  const status = h(
    "p.muted",
    { role: "status" },
    "The server pulls it. Its Docker logins are for the owner only.",
  );
  async function submit({ name }, signal) {
    const layers = new Map();
    const sum = (figure) => bytes([...layers.values()].reduce((total, layer) => total + layer[figure], 0));
    const response = await request("POST", "/arenite/v1/images:pull", {
      json: { name: name.trim() },
      signal,
    });
    for await (const { progress, image, error } of lines(response)) {
      if (image) return;
      if (error) throw new Error(error.message);
      if (progress.layer) layers.set(progress.layer.id, progress.layer);
      status.textContent = progress.note ?? `${sum("bytes")} of ${sum("total_bytes")}`;
    }
    throw new Error("the pull was cut short; try again");
  }
  const reference = field("Image", input({ name: "name", placeholder: "python:3.12-slim", required: true }));
  // Hanging up ends a pull, so nothing is left to undo.
  await ask({ title: "Pull an image", fields: [reference, status], verb: "Pull", submit, undo() {} });
}

function imageRow({ name, id, size_bytes, layers, create_time, shared }, changed) {
  const discard = () =>
    confirmDelete(name, "Sandboxes and snapshots that were made from it keep their files.", () =>
      remove(route`/arenite/v1/images/${name}`).then(changed),
    );
  const stored = create_time !== null;
  return row(
    name,
    wrapped(name, ".name"),
    stored
      ? h("code.muted", {}, id.replace("sha256:", "").slice(0, 12))
      : h("span.muted", {}, "This machine’s own programs"),
    stored && bytes(size_bytes),
    stored && count(layers),
    stored && when(create_time),
    shared ? "Yes" : "No",
    h(
      "td.actions",
      {},
      button("New sandbox", () => createSandbox({ image: name })),
      stored && button("Delete", discard, ".danger"),
    ),
  );
}

/** @param {AbortSignal} signal */
export function imagesView(signal) {
  const list = table("Images", ["Name", "Id", "Size", "Layers", "Created", "Shared", ""], blank("No images"));
  const refresh = watch(signal, 5000, async (signal) => {
    const { images } = await get("/arenite/v1/images", { signal });
    list.show(images.map((image) => imageRow(image, refresh)));
  });
  const add = button("Pull an image", () => pull().then(refresh), ".primary");
  return h("div.stack", {}, heading("Images", add), h("div.card", {}, list.element));
}
