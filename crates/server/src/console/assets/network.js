// What a sandbox may reach, what it was refused, and its published ports.

import { get, post, request, route } from "./api.js";
import { ask, entriesOf } from "./dialogs.js";
import { h, update } from "./dom.js";
import { count } from "./format.js";
import { watch } from "./watching.js";
import { blank, button, card, facts, field, input, row, table, tags, when, wrapped } from "./widgets.js";

/** @typedef {{public?: boolean, allow?: string[], deny?: string[]}} Policy */

/** @param {Policy} [policy] */
const permitsNothing = (policy) => Boolean(policy) && !policy.public && !policy.allow.length;

/** A destination must pass both the sandbox's policy and the server's. @param {Policy} policy @param {Policy} [ceiling] */
function policyFacts(policy, ceiling) {
  if (permitsNothing(ceiling))
    return [["Outside hosts", "All are refused: the server gives its sandboxes no network"]];
  let others = "Refused";
  if (policy.public)
    others = !ceiling || ceiling.public ? "Allowed" : "Refused, but for those that the server permits";
  return [
    ["Allow", tags(policy.allow) || "None"],
    ["Deny", tags(policy.deny) || "None"],
    ["Other public hosts", others],
    ["The server permits only", ceiling && inWords(ceiling)],
  ];
}

/** Why the list of refusals is empty. */
function noRefusals(state, isCutOff) {
  if (isCutOff)
    return blank(
      "This sandbox has no network",
      "Every connection to the outside fails, and may leave no record here.",
    );
  if (state === "running" || state === "paused") return blank("Nothing has been refused since it started");
  return blank(`This sandbox is ${state}`, "Refused connections are listed while it runs.");
}

/** @param {Policy} policy */
function inWords({ public: open, allow = [], deny = [] }) {
  const reach = [...(open ? ["all that is public"] : []), ...allow].join(", ") || "nothing";
  return deny.length ? `${reach}, except ${deny.join(", ")}` : reach;
}

/** @param {string} path @param {Policy} policy */
function editPolicy(path, policy) {
  const list = (name) => h("textarea.mono", { name, rows: 3, spellcheck: "false" }, policy[name]?.join("\n"));
  const choice = (value) =>
    h("option", { selected: Boolean(policy.public) === (value === "Allowed") }, value);
  return ask({
    title: "Outbound policy",
    text: "Open connections that it does not permit are cut.",
    fields: [
      field("Other public hosts", h("select", { name: "others" }, choice("Allowed"), choice("Refused"))),
      field("Allow", list("allow"), "One a line: a host, *.domain, an address or a CIDR range."),
      field("Deny", list("deny")),
    ],
    verb: "Save",
    submit: ({ others, allow, deny }) =>
      request("PUT", path, {
        json: { public: others === "Allowed", allow: entriesOf(allow), deny: entriesOf(deny) },
      }),
  });
}

function refusalRow({ destination, protocol, reason, count: times, last_time }) {
  const key = `${protocol} ${destination} ${reason}`;
  return row(
    key,
    wrapped(destination, ".mono"),
    protocol.toUpperCase(),
    h("td.wrap", {}, reason),
    count(times),
    when(last_time),
  );
}

/** @type {import("./sandbox.js").Tab} */
export function networkTab(signal, { name, state }, refreshSandbox) {
  const base = route`/arenite/v1/sandboxes/${name}`;
  const summary = h("dl.facts.padded");
  const nothing = h("div");
  const refusals = table(
    "Refused connections",
    ["Destination", "Protocol", "Reason", "Times", "Last"],
    nothing,
  );
  const ports = table(
    "Published ports",
    ["Port", "Address", ""],
    h("p.muted.padded", {}, "No port is published."),
  );

  const refresh = watch(signal, 2000, async (signal) => {
    const { policy, ceiling, refused } = await get(`${base}/network`, { signal });
    update(summary, facts(policyFacts(policy, ceiling)));
    update(nothing, [noRefusals(state, permitsNothing(policy) || permitsNothing(ceiling))]);
    editButton.hidden = permitsNothing(ceiling);
    refusals.show(refused.reverse().map(refusalRow));
  });

  async function edit() {
    if (await editPolicy(`${base}/network`, (await get(`${base}/network`)).policy)) refresh();
  }
  const editButton = button("Edit policy", edit);
  const publish = () =>
    ask({
      title: "Publish a port",
      text: "Whoever has the address can reach the port, with no token.",
      fields: [field("Port", input({ name: "port", type: "number", min: 1, max: 65535, required: true }))],
      verb: "Publish",
      submit: ({ port }) => post(base + route`/ports/${Number(port)}/publish`).then(refreshSandbox),
    });
  function portRow([port, url]) {
    const withdraw = () => post(base + route`/ports/${port}/unpublish`).then(refreshSandbox);
    // The page is the sandbox's own, so it gets no handle on this window.
    const link = h("a.mono", { href: url, target: "_blank", rel: "noopener noreferrer" }, url);
    return row(port, port, h("td.wrap", {}, link), h("td.actions", {}, button("Unpublish", withdraw)));
  }

  return {
    element: h(
      "div.stack",
      {},
      card("Outbound policy", summary, editButton),
      card("Refused connections", refusals.element),
      card("Published ports", ports.element, button("Publish a port", publish)),
    ),
    changed(latest) {
      ports.show(Object.entries(latest.published).map(portRow));
      if (state === latest.state) return;
      state = latest.state;
      refresh();
    },
  };
}
