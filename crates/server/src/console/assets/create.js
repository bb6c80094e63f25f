// The dialog that makes a sandbox.

import { get, post, remove, route } from "./api.js";
import { ask } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { announce } from "./notices.js";
import { field, input } from "./widgets.js";

const MIB = 2 ** 20;

/** The lists only offer choices, so the dialog does without one that fails. */
function withNames(kind, use) {
  get(`/arenite/v1/${kind}`).then(
    (answer) => answer[kind].length && use(answer[kind].map(({ name }) => name)),
    () => {},
  );
}

/** Hidden unless the workspace has volumes. */
function volumeFields(chosen) {
  const choice = h("select", { name: "volume" }, chosen && h("option", {}, chosen));
  const folder = input({ name: "volumes", value: "/data", required: true }, ".mono");
  const element = h("div.pair", { hidden: !chosen }, field("Volume", choice), field("Mount at", folder));
  withNames("volumes", (names) => {
    const options = names.map((name) => h("option", { selected: name === chosen }, name));
    fill(choice, h("option", { value: "" }, "None"), options);
    element.hidden = false;
  });
  return element;
}

/** Hidden unless the workspace has secrets. */
function secretFields() {
  const element = h("fieldset.checks", { hidden: true }, h("legend", {}, "Secrets"));
  withNames("secrets", (names) => {
    element.append(
      ...names.map((name) => h("label", {}, h("input", { type: "checkbox", value: name }), name)),
    );
    element.hidden = false;
  });
  return element;
}

/** Goes to the new sandbox. @param {{image?: string, snapshot?: string, volume?: string}} [source] */
export async function createSandbox({ image, snapshot, volume } = {}) {
  const stored = h("datalist", { id: "stored-images" });
  withNames("images", (names) => stored.append(...names.map((value) => h("option", { value }))));
  const usual = "Server’s default";
  const number = (name, more) => input({ name, type: "number", step: "any", placeholder: usual, ...more });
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
  const memory = number("memory_bytes", { min: 1, max: 2 ** 30, "data-unit": MIB });
  const lifetime = number("lifetime", { min: 1, max: 10 ** 7, step: 1, placeholder: "Never" });
  const secrets = secretFields();

  function submit(values) {
    const checked = [...secrets.querySelectorAll(":checked")].map(({ value }) => value);
    return post("/arenite/v1/sandboxes", {
      name: values.name.trim() || undefined,
      image: values.image?.trim() || undefined,
      snapshot,
      memory_bytes: Math.round(values.memory_bytes * MIB) || undefined,
      cpus: Number(values.cpus) || undefined,
      lifetime: values.lifetime ? `${values.lifetime * 60}s` : undefined,
      network: { public: values.network === "public" },
      volumes: values.volume ? [{ name: values.volume, destination: values.volumes.trim() }] : undefined,
      secrets: checked.length ? checked : undefined,
    });
  }

  const made = await ask({
    title: "New sandbox",
    verb: "Create",
    fields: [
      field("Name", input({ name: "name", placeholder: "Optional" })),
      origin,
      h("div.pair", {}, field("Memory (MiB)", memory), field("CPUs", number("cpus", { min: 0.01 }))),
      h("div.pair", {}, field("Network", network), field("Delete after (minutes)", lifetime)),
      volumeFields(volume),
      secrets,
      stored,
    ],
    submit,
    // Hanging up would not stop a create that has begun, and would hide which sandbox it makes.
    async undo({ id, name }) {
      await remove(route`/arenite/v1/sandboxes/${id}`);
      announce(`Cancelled ${name}`);
    },
  });
  if (made) location.hash = `#/sandboxes/${made.name}`;
}
