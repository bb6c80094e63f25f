// A sandbox's use of the machine, and its settings.

import { get, route } from "./api.js";
import { h, update } from "./dom.js";
import { bytes, count, counted, duration, tagsOf, visible } from "./format.js";
import { plot } from "./plot.js";
import { watch } from "./watching.js";
import { card, facts, tag } from "./widgets.js";

const date = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
const chips = (texts) => texts.length > 0 && h("div.tags", {}, texts.map(tag));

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
    ["Id", h("code", {}, sandbox.id)],
    ["Tags", chips(tagsOf(sandbox))],
    // Their values are often secrets, and screens get shared.
    ["Variables", chips(Object.keys(sandbox.envs))],
  ]);
}

/** @type {import("./sandbox.js").Tab} */
export function overviewTab(signal, sandbox) {
  const plots = {
    cores: plot({
      title: "CPU",
      format: (cores) => String(Number(cores.toFixed(2))),
      note: sandbox.cpus ? `of ${counted(sandbox.cpus, "core")}` : "cores",
      leastTop: 0.5,
    }),
    memory_bytes: plot({
      title: "Memory",
      tone: "cool",
      format: bytes,
      note: sandbox.memory_bytes ? `of ${bytes(sandbox.memory_bytes)}` : "no limit",
      leastTop: 2 ** 24,
    }),
    disk_bytes: plot({ title: "Disk", tone: "good", format: bytes, note: "written", leastTop: 2 ** 20 }),
  };
  watch(signal, 1000, async (signal) => {
    const { samples } = await get(route`/arenite/v1/sandboxes/${sandbox.name}/samples`, { signal });
    for (const [figure, each] of Object.entries(plots)) {
      each.draw(samples.map((sample) => ({ time: new Date(sample.time).getTime(), value: sample[figure] })));
    }
  });
  const warnings = sandbox.warnings.map((text) => h("p.card.padded.warning", {}, text));
  const list = h("dl.facts.padded");
  const figures = h(
    "div.plots",
    {},
    Object.values(plots).map((each) => each.element),
  );
  return {
    element: h("div.stack", {}, warnings, figures, card("Settings", list)),
    changed: (latest) => update(list, settings(latest)),
  };
}
