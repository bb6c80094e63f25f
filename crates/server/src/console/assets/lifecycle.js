// A sandbox's state, and the buttons that change it.

import { post, remove, route } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { announce } from "./notices.js";
import { badge, blank, button, field, input } from "./widgets.js";

/** @typedef {import("./api.js").Sandbox} Sandbox */

const TONES = { running: "good", paused: "warn", suspended: "warn", starting: "cool", stopping: "cool", deleting: "warn" };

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
  Fork: ({ name }) =>
    ask({
      title: `Fork ${name}`,
      text: "Each copy has its files and settings, but not its processes.",
      fields: [
        field(
          "Copies",
          input({ name: "count", type: "number", min: 1, max: 1000, value: "1", required: true }),
        ),
      ],
      verb: "Fork",
      async submit({ count }) {
        const { sandboxes } = await post(route`/arenite/v1/sandboxes/${name}/fork`, { count: Number(count) });
        announce(`Made ${sandboxes.length === 1 ? sandboxes[0].name : `${sandboxes.length} copies`}`);
      },
    }),
  Snapshot: ({ name }) =>
    ask({
      title: `Take a snapshot of ${name}`,
      text: "It is frozen while its files are copied.",
      fields: [field("Snapshot name", input({ name: "name", required: true }))],
      verb: "Take snapshot",
      async submit(values) {
        const taken = await post(route`/arenite/v1/sandboxes/${name}/snapshots`, {
          name: values.name.trim(),
        });
        announce(`Saved the snapshot ${taken.name}`);
      },
    }),
  Delete: ({ name }) =>
    ask({
      title: `Delete ${name}?`,
      text: "Its processes end and all its files go. This cannot be undone.",
      verb: "Delete",
      danger: true,
      submit: () => remove(route`/arenite/v1/sandboxes/${name}`),
    }),
};

const BY_STATE = { running: ["Pause", "Stop"], paused: ["Resume", "Stop"], suspended: ["Resume", "Stop"], stopped: ["Start"] };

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
    blank(
      `This sandbox is ${sandbox.state}`,
      "Its commands, terminal and files are here while it runs.",
      wake,
    ),
  );
}
