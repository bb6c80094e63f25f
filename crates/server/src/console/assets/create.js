// The dialog that makes a sandbox.

import { get, post } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { field, input } from "./widgets.js";

/** Goes to the new sandbox. @param {{image?: string, snapshot?: string}} [source] */
export function createSandbox({ image, snapshot } = {}) {
  const stored = h("datalist", { id: "stored-images" });
  // Only suggestions, so the dialog does without them if they fail.
  get("/arenite/v1/images").then(
    ({ images }) => stored.append(...images.map(({ name }) => h("option", { value: name }))),
    () => {},
  );
  const usual = "Server’s default";
  const number = (name, min) => input({ name, type: "number", min, step: "any", placeholder: usual });
  const origin = snapshot
    ? field("Snapshot", input({ name: "snapshot", value: snapshot, readonly: true }))
    : field(
        "Image",
        input({ name: "image", value: image, list: stored.id, placeholder: usual }),
        "One that is not stored is pulled.",
      );
  const network = h(
    "select",
    { name: "network" },
    h("option", { value: "public" }, "Public internet"),
    h("option", { value: "none" }, "None"),
  );
  return ask({
    title: "New sandbox",
    verb: "Create",
    fields: [
      field("Name", input({ name: "name", placeholder: "Optional" })),
      origin,
      h("div.pair", {}, field("Memory (MiB)", number("memory", 1)), field("CPUs", number("cpus", 0.01))),
      h(
        "div.pair",
        {},
        field("Network", network),
        field(
          "Delete after (minutes)",
          input({ name: "lifetime", type: "number", min: 1, placeholder: "Never" }),
        ),
      ),
      stored,
    ],
    async submit(values) {
      const { name } = await post("/arenite/v1/sandboxes", {
        name: values.name.trim() || undefined,
        image: values.image?.trim() || undefined,
        snapshot,
        memory_bytes: Math.round(values.memory * 2 ** 20) || undefined,
        cpus: Number(values.cpus) || undefined,
        lifetime: values.lifetime ? `${values.lifetime * 60}s` : undefined,
        network: { public: values.network === "public" },
      });
      location.hash = `#/sandboxes/${name}`;
    },
  });
}
