// Groups: sandboxes that reach each other by name.

import { get, nullIfMissing, post, remove, route } from "./api.js";
import { ask, confirmDelete } from "./dialogs.js";
import { fill, h, update } from "./dom.js";
import { stateBadge } from "./lifecycle.js";
import { watch } from "./watching.js";
import { badge, blank, button, heading, link, links, row, table, tags, when, wrapped } from "./widgets.js";

const ACTIONS = {
  Start: (name) => post(route`/arenite/v1/groups/${name}/start`),
  Stop: (name) =>
    ask({
      title: `Stop ${name}?`,
      text: "Each of its sandboxes stops, after those that depend on it.",
      verb: "Stop",
      submit: () => post(route`/arenite/v1/groups/${name}/stop`),
    }),
  Delete: (name) =>
    confirmDelete(
      name,
      "All its sandboxes go, with their files. Its volumes stay. This cannot be undone.",
      () => remove(route`/arenite/v1/groups/${name}`),
    ),
};

function groupButtons(name, running, total, changed) {
  const verbs = [running < total && "Start", running > 0 && "Stop", "Delete"].filter(Boolean);
  const act = (verb) => async () => (await ACTIONS[verb](name)) && changed(verb);
  return verbs.map((verb) => button(verb, act(verb), verb === "Delete" ? ".danger" : ""));
}

const runningBadge = (running, total) =>
  badge(`${running} of ${total} running`, running === total ? "good" : running ? "warn" : undefined);

function groupRow({ name, sandboxes, running, create_time }, changed) {
  return row(
    name,
    link("groups", name, ".name"),
    runningBadge(running, sandboxes.length),
    links("sandboxes", sandboxes),
    when(create_time),
    h("td.actions", {}, groupButtons(name, running, sandboxes.length, changed)),
  );
}

/** @param {AbortSignal} signal */
export function groupsView(signal) {
  const empty = blank(
    "No groups yet",
    "The sandboxes of a group reach each other by name. Make one from a compose file:",
    h("code.command-hint", {}, "arenite compose up -f compose.yaml --name shop"),
  );
  const list = table("Groups", ["Name", "State", "Sandboxes", "Created", ""], empty);
  const refresh = watch(signal, 2500, async (signal) => {
    const { groups } = await get("/arenite/v1/groups", { signal });
    list.show(groups.map((group) => groupRow(group, refresh)));
  });
  return h("div.stack", {}, heading("Groups"), h("div.card", {}, list.element));
}

function memberRow(member) {
  const { sandbox, service, address, networks, command_id, exit_code } = member;
  const ended = exit_code !== null && badge(`exit ${exit_code}`, exit_code ? "bad" : "good");
  return row(
    sandbox,
    link("sandboxes", sandbox, ".name"),
    stateBadge(member),
    service && wrapped(service),
    ended || (command_id && badge("running", "cool")),
    address && h("code", {}, address),
    tags([...new Set(Object.values(networks).flat())]),
    tags(Object.keys(networks)),
  );
}

/** @param {AbortSignal} signal @param {string} name */
export function groupView(signal, name) {
  const [summary, buttons, warnings] = [h("div.row.title.grow"), h("div.row"), h("div.stack.optional")];
  const headings = ["Sandbox", "State", "Service", "Its command", "Address", "Other names", "Networks"];
  const list = table("Members", headings, blank("No members"));
  const top = h("div.row.heading", {}, summary, buttons);
  const element = h("div.stack", {}, top, warnings, h("div.card", {}, list.element));
  const changed = (verb) => (verb === "Delete" ? (location.hash = "#/groups") : refresh());
  const refresh = watch(signal, 2000, async (signal) => {
    const group = await get(route`/arenite/v1/groups/${name}`, { signal }).catch(nullIfMissing);
    if (!group) {
      fill(element, h("div.card", {}, blank(`There is no group named ${name}`)));
      return true;
    }
    const { members } = group;
    const running = members.filter(({ state }) => state === "running").length;
    update(summary, [h("h1", {}, name), runningBadge(running, members.length)]);
    update(buttons, groupButtons(name, running, members.length, changed));
    update(
      warnings,
      group.warnings.map((text) => h("p.card.padded.warning", {}, text)),
    );
    list.show(members.map(memberRow));
  });
  return element;
}
