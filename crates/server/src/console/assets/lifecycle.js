// A sandbox's state, and the buttons that change it.

import { post, remove, route } from "./api.js";
import { ask, confirmDelete } from "./dialogs.js";
import { h } from "./dom.js";
import { announce } from "./notices.js";
import { badge, blank, button, field, input } from "./widgets.js";

/** @typedef {import("./api.js").Sandbox} Sandbox */

const TONES = {
  running: "good",
  paused: "warn",
  suspended: "warn",
  starting: "cool",
  stopping: "cool",
  deleting: "warn",
};

/** @param {Sandbox} sandbox */
export const stateBadge = ({ state }) => badge(state, TONES[state]);

const KEPT = {
  all: "All its files are kept.",
  home: "Its home is kept, and its other files are lost.",
  nothing: "Its files are lost.",
};

const ACTIONS = {
  Start: ({ name }) => post(route`/arenite/v1/sandboxes/${name}/start`),
  Pause: ({ name }) => post(route`/arenite/v1/sandboxes/${name}/pause`),
  Resume: ({ name }) => post(route`/arenite/v1/sandboxes/${name}/resume`),
  Stop: ({ name, keep }) =>
    ask({
      title: `Stop ${name}?`,
      text: `Its processes end. ${KEPT[keep]}`,
      verb: "Stop",
      submit: () => post(route`/arenite/v1/sandboxes/${name}/stop`),
    }),
  async Fork({ name }) {
    const copies = input({ name: "count", type: "number", min: 1, max: 1000, value: "1", required: true });
    const made = await ask({
      title: `Fork ${name}`,
      text: "Each copy has its files and settings, and the memory that can be carried over.",
      fields: [field("Copies", copies)],
      verb: "Fork",
      submit: ({ count }) => post(route`/arenite/v1/sandboxes/${name}/fork`, { count: Number(count) }),
      async undo({ sandboxes }) {
        for (const { id } of sandboxes) await remove(route`/arenite/v1/sandboxes/${id}`);
        announce(`Cancelled the fork of ${name}`);
      },
    });
    const { sandboxes } = made;
    if (made) announce(`Made ${sandboxes.length === 1 ? sandboxes[0].name : `${sandboxes.length} copies`}`);
    return made;
  },
  async Snapshot({ name }) {
    const taken = await ask({
      title: `Take a snapshot of ${name}`,
      text: "It is frozen while its files are copied.",
      fields: [field("Snapshot name", input({ name: "name", required: true }))],
      verb: "Take snapshot",
      submit: (values) => post(route`/arenite/v1/sandboxes/${name}/snapshots`, { name: values.name.trim() }),
      async undo(snapshot) {
        await remove(route`/arenite/v1/snapshots/${snapshot.name}`);
        announce(`Cancelled the snapshot ${snapshot.name}`);
      },
    });
    if (taken) announce(`Saved the snapshot ${taken.name}`);
    return taken;
  },
  Delete: ({ name, id }) =>
    confirmDelete(name, "Its processes end and all its files go. This cannot be undone.", () =>
      remove(route`/arenite/v1/sandboxes/${id}`),
    ),
};

const BY_STATE = {
  running: ["Pause", "Stop"],
  paused: ["Resume", "Stop"],
  suspended: ["Resume", "Stop"],
  stopped: ["Start"],
};

function actionButton(verb, sandbox, changed, classes) {
  return button(verb, async () => (await ACTIONS[verb](sandbox)) && changed(verb), classes);
}

/** @param {Sandbox} sandbox @param {(verb: string) => void} changed @param {string[]} copying `Fork`, `Snapshot` or both. */
export const lifecycleButtons = (sandbox, changed, copying) =>
  [...(BY_STATE[sandbox.state] ?? []), ...copying, "Delete"].map((verb) =>
    actionButton(verb, sandbox, changed, verb === "Delete" ? ".danger" : ""),
  );

/** Stands in for a tab whose calls would start the sandbox. @param {Sandbox} sandbox @param {() => void} changed */
export function notRunning(sandbox, changed) {
  const verb = { stopped: "Start", paused: "Resume", suspended: "Resume" }[sandbox.state];
  const wake = verb && actionButton(verb, sandbox, changed, ".primary");
  return h(
    "div.card",
    {},
    blank(`This sandbox is ${sandbox.state}`, "Its terminal and files are here while it runs.", wake),
  );
}
