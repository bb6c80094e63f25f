// A sandbox's use of the machine, and its settings.

import { get, route } from "./api.js";
import { h, update } from "./dom.js";
import { describeChange } from "./event-words.js";
import { bytes, count, counted, duration, tagsOf, visible } from "./format.js";
import { plot } from "./plot.js";
import { watch } from "./watching.js";
import { card, facts, link, tags, when } from "./widgets.js";

const date = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

function mountedVolumes(volumes = []) {
  const line = ({ name, destination, read_only }) =>
    h(
      "div",
      {},
      link("volumes", name, ".link"),
      ` at ${visible(destination)}${read_only ? ", read-only" : ""}`,
    );
  return volumes.length > 0 && volumes.map(line);
}

function settings(sandbox) {
  return facts([
    ["Image", visible(sandbox.image)],
    ["Back end", sandbox.backend],
    ["User", sandbox.user],
    ["Home", sandbox.home],
    ["Created", date(sandbox.create_time)],
    ["A stop keeps", { all: "All files", home: "Only the home", nothing: "No files" }[sandbox.keep]],
    ["Its delete failed", sandbox.error && visible(sandbox.error)],
    ["Stops when idle for", sandbox.idle_timeout && duration(parseFloat(sandbox.idle_timeout) * 1000)],
    ["Will be deleted", sandbox.expire_time && date(sandbox.expire_time)],
    ["Commands run", count(sandbox.command_count)],
    ["Process limit", sandbox.pids ? count(sandbox.pids) : "None is enforced"],
    ["Project", sandbox.project && visible(sandbox.project)],
    ["Group", sandbox.group && link("groups", sandbox.group, ".link")],
    ["Volumes", mountedVolumes(sandbox.volumes)],
    ["Secrets", tags(sandbox.secrets ?? [])],
    ["Id", h("code", {}, sandbox.id)],
    ["Tags", tags(tagsOf(sandbox))],
    // Their values are often secrets, and screens get shared.
    ["Variables", tags(Object.keys(sandbox.envs))],
  ]);
}

/** What each figure is a part of. */
const limitsOf = ({ cpus, memory_bytes }) => ({
  cores: cpus ? `of ${counted(cpus, "core")}` : "cores",
  memory_bytes: memory_bytes ? `of ${bytes(memory_bytes)}` : "no limit",
  disk_bytes: "written",
});

/** Why a sandbox does not run, if the record still says. */
async function lastChange({ id, state }, signal) {
  if (!["stopped", "paused", "suspended"].includes(state)) return null;
  const query = { sandbox: id, event: state, order: "newest", page_size: 1 };
  const [event] = (await get("/arenite/v1/events", { query, signal })).events;
  return (
    event &&
    h("p.card.padded.row", { role: "status" }, h("span.grow", {}, describeChange(event)), when(event.time))
  );
}

/** @type {import("./sandbox.js").Tab} */
export function overviewTab(signal, sandbox) {
  const plots = {
    cores: plot({ title: "CPU", format: (cores) => String(Number(cores.toFixed(2))), leastTop: 0.5 }),
    memory_bytes: plot({ title: "Memory", tone: "cool", format: bytes, leastTop: 2 ** 24 }),
    disk_bytes: plot({ title: "Disk", tone: "good", format: bytes, leastTop: 2 ** 20 }),
  };
  const [remarks, list] = [h("div.stack.optional"), h("dl.facts.padded")];
  const refresh = watch(signal, 1000, async (signal) => {
    const { samples } = await get(route`/arenite/v1/sandboxes/${sandbox.id}/samples`, { signal });
    const isCurrent = sandbox.state === "running";
    for (const [figure, each] of Object.entries(plots)) {
      const point = (sample) => ({
        time: Date.parse(sample.time),
        value: sample[figure],
        afterGap: sample.after_gap,
      });
      each.draw(samples.map(point), {
        isCurrent,
        note: isCurrent ? limitsOf(sandbox)[figure] : sandbox.state,
      });
    }
    const warnings = sandbox.warnings.map((text) => h("p.card.padded.warning", {}, text));
    update(remarks, [await lastChange(sandbox, signal), ...warnings]);
  });
  const figures = h(
    "div.plots",
    {},
    Object.values(plots).map((each) => each.element),
  );
  return {
    element: h("div.stack", {}, remarks, figures, card("Settings", list)),
    changed(latest) {
      const { state } = sandbox;
      sandbox = latest;
      update(list, settings(latest));
      if (state !== latest.state) refresh();
    },
  };
}
