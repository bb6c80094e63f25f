// Secrets. A value goes to the server, and never comes back.

import { ApiError, get, remove, request, route } from "./api.js";
import { ask, confirmDelete, entriesOf } from "./dialogs.js";
import { h } from "./dom.js";
import { watch } from "./watching.js";
import { blank, button, field, heading, input, row, table, tags, when, wrapped } from "./widgets.js";

/** @param {{name: string, hosts: string[]}} [existing] */
function editSecret(existing) {
  const hosts = h(
    "textarea.mono",
    { name: "hosts", rows: 2, required: true, spellcheck: "false", placeholder: "api.example.com" },
    existing?.hosts.join("\n"),
  );
  const value = input({ name: "value", type: "password", autocomplete: "new-password", required: true });
  async function submit(values) {
    const name = existing?.name ?? values.name.trim();
    if (!existing) {
      const { secrets } = await get("/arenite/v1/secrets");
      const taken = secrets.find((secret) => secret.name.toLowerCase() === name.toLowerCase());
      if (taken) throw new ApiError(409, `there is a secret named ${taken.name}`, "ALREADY_EXISTS");
    }
    const json = { value: values.value, hosts: entriesOf(values.hosts) };
    await request("PUT", route`/arenite/v1/secrets/${name}`, { json });
  }
  const nameInput = input(
    { name: "name", required: true, pattern: ".*\\w.*", placeholder: "API_KEY" },
    ".mono",
  );
  return ask({
    title: existing ? `Replace ${existing.name}` : "New secret",
    fields: [
      !existing && field("Name", nameInput),
      field("Value", value, "It cannot be shown again."),
      field("Hosts", hosts, "One a line. The value is sent only to these."),
    ],
    verb: "Save",
    submit,
  });
}

function secretRow(secret, changed) {
  const { name, variable, hosts, update_time } = secret;
  const discard = () =>
    confirmDelete(name, "Sandboxes that have it can no longer use it. This cannot be undone.", () =>
      remove(route`/arenite/v1/secrets/${name}`).then(changed),
    );
  return row(
    `${name} ${update_time}`,
    wrapped(name, ".name"),
    wrapped(variable, ".mono"),
    tags(hosts),
    when(update_time),
    h(
      "td.actions",
      {},
      button("Replace", () => editSecret(secret).then(changed)),
      button("Delete", discard, ".danger"),
    ),
  );
}

/** @param {AbortSignal} signal */
export function secretsView(signal) {
  const empty = blank(
    "No secrets yet",
    "A sandbox gets a placeholder. The server puts the value in its place, in requests to the hosts that you name.",
  );
  const list = table("Secrets", ["Name", "Variable", "Sent only to", "Changed", ""], empty);
  const refresh = watch(signal, 5000, async (signal) => {
    const { secrets } = await get("/arenite/v1/secrets", { signal });
    list.show(secrets.map((secret) => secretRow(secret, refresh)));
  });
  const add = button("New secret", () => editSecret().then(refresh), ".primary");
  return h("div.stack", {}, heading("Secrets", add), h("div.card", {}, list.element));
}
