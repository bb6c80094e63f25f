// What a sandbox may reach, what it was refused, and its published ports.

import { get, post, request, route } from "./api.js";
import { ask } from "./dialogs.js";
import { h, update } from "./dom.js";
import { count } from "./format.js";
import { watch } from "./watching.js";
import { blank, button, card, clipped, facts, field, input, row, table, tag, when } from "./widgets.js";

/** @typedef {{public?: boolean, allow?: string[], deny?: string[]}} Policy */

const rules = (list = []) => (list.length ? h("div.tags", {}, list.map(tag)) : "None");

/** @param {Policy} policy */
function inWords({ public: open, allow = [], deny = [] }) {
  const reach = [...(open ? ["all that is public"] : []), ...allow].join(", ") || "nothing";
  return deny.length ? `${reach}, except ${deny.join(", ")}` : reach;
}

/** @param {string} path @param {Policy} policy */
function editPolicy(path, policy) {
  const list = (name) => h("textarea.mono", { name, rows: 3, spellcheck: "false" }, policy[name]?.join("\n"));
  const words = (text) => text.split(/[\s,]+/).filter(Boolean);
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
        json: { public: others === "Allowed", allow: words(allow), deny: words(deny) },
      }),
  });
}

function refusalRow({ destination, protocol, reason, count: times, last_time }) {
  const key = `${protocol} ${destination} ${reason}`;
  return row(
    key,
    clipped(destination, ".mono"),
    protocol.toUpperCase(),
    h("td.wrap", {}, reason),
    count(times),
    when(last_time),
  );
}

/** @type {import("./sandbox.js").Tab} */
export function networkTab(signal, { name }, refreshSandbox) {
  const base = route`/arenite/v1/sandboxes/${name}`;
  const summary = h("dl.facts.padded");
  const refusals = table(
    "Refused connections",
    ["Destination", "Protocol", "Reason", "Times", "Last"],
    blank("Nothing has been refused since it started"),
  );
  const ports = table(
    "Published ports",
    ["Port", "Address", ""],
    h("p.muted.padded", {}, "No port is published."),
  );

  const refresh = watch(signal, 2000, async (signal) => {
    const { policy, ceiling, refused } = await get(`${base}/network`, { signal });
    update(
      summary,
      facts([
        ["Allow", rules(policy.allow)],
        ["Deny", rules(policy.deny)],
        ["Other public hosts", policy.public ? "Allowed" : "Refused"],
        ["The server permits only", ceiling && inWords(ceiling)],
      ]),
    );
    refusals.show(refused.reverse().map(refusalRow));
  });

  async function edit() {
    if (await editPolicy(`${base}/network`, (await get(`${base}/network`)).policy)) refresh();
  }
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
      card("Outbound policy", summary, button("Edit policy", edit)),
      card("Refused connections", refusals.element),
      card("Published ports", ports.element, button("Publish a port", publish)),
    ),
    changed: ({ published }) => ports.show(Object.entries(published).map(portRow)),
  };
}
