// A sandbox's commands, beside the output of one: the newest, until another is chosen.

import { get, post, route } from "./api.js";
import { fill, h, update } from "./dom.js";
import { bytes, commandLine, duration } from "./format.js";
import { outputOf } from "./output.js";
import { screenOf } from "./screen.js";
import { slot, watch } from "./watching.js";
import { attempt, badge, blank, button, input, submitting, when } from "./widgets.js";

const PAGE = 100;
const LONGEST_SHOWN = 10_000;

function outcome({ result }) {
  if (!result) return badge("running", "cool");
  if (result.status === "completed")
    return badge(`exit ${result.exit_code}`, result.exit_code ? "bad" : "good");
  return badge(result.status.replaceAll("_", " "), "bad");
}

function figures({ result, pid }) {
  if (!result) return `Process ${pid ?? "starting"}`;
  const memory = result.peak_memory_bytes ? ` · ${bytes(result.peak_memory_bytes)} at most` : "";
  return result.error ?? `Took ${duration(result.duration_ms)} · ${duration(result.cpu_ms)} of CPU${memory}`;
}

function item(command, current, onclick) {
  const took = command.result && ` · ${duration(command.result.duration_ms)}`;
  return h(
    "button.command",
    { "data-key": command.command_id, "aria-current": current && "true", onclick },
    h("code.clip", {}, commandLine(command).slice(0, 200)),
    outcome(command),
    h("small", {}, when(command.start_time), took, command.pty && " · terminal"),
  );
}

/** @type {import("./sandbox.js").Tab} */
export function commandsTab(signal, { name }) {
  const base = route`/arenite/v1/sandboxes/${name}/commands`;
  const items = h("div", { role: "group", "aria-label": "Commands" });
  const older = button("Show older", () => {
    wanted += PAGE;
    refresh();
  });
  const more = h("div.padded", { hidden: true }, older);
  const [heading, footer] = [h("header"), h("footer")];
  const detail = h(
    "section.card.pane",
    { "aria-label": "Command" },
    blank("No commands yet", "Whatever runs in this sandbox appears here, with its output."),
  );
  const outputs = slot(signal);
  let commands = [];
  let wanted = PAGE;
  let chosen, shown;
  // A newer command must not take the place of one that is being read, or is about to be killed.
  for (const type of ["pointerdown", "focusin", "wheel"]) {
    detail.addEventListener(type, () => (chosen ??= shown), { passive: true });
  }

  function choose(id) {
    chosen = id;
    draw();
  }

  function draw() {
    const command = commands.find((each) => each.command_id === chosen) ?? commands[0];
    update(
      items,
      commands.map((each) => item(each, each === command, () => choose(each.command_id))),
    );
    if (!command) return;
    const path = base + route`/${command.command_id}`;
    if (shown !== command.command_id) {
      shown = command.command_id;
      const own = outputs.next();
      const output = command.pty ? screenOf(own, path).element : outputOf(own, path, refresh);
      fill(footer);
      fill(detail, heading, output, footer);
    }
    const send = (label, signal) =>
      button(label, () => post(`${path}/signal`, { signal }).then(refresh), ".quiet");
    update(heading, [
      h("code.grow.command-line", {}, commandLine(command).slice(0, LONGEST_SHOWN)),
      outcome(command),
    ]);
    const stoppers = command.finished ? [] : [send("Interrupt", "INT"), send("Kill", "KILL")];
    update(footer, [h("small.muted.grow", {}, figures(command)), ...stoppers]);
  }

  const refresh = watch(signal, 1000, async (signal) => {
    const found = [];
    let page_token;
    do {
      const page = await get(base, { query: { page_size: PAGE, page_token }, signal });
      found.push(...page.commands);
      page_token = page.next_page_token;
    } while (page_token && found.length < wanted);
    commands = found;
    more.hidden = !page_token;
    draw();
  });

  const line = input(
    { "aria-label": "Shell command", placeholder: "Run a shell command", required: true },
    ".grow.mono",
  );
  const run = h("button", {}, "Run");
  async function start() {
    const script = line.value;
    chosen = (await post(base, { cmd: "sh", args: ["-c", script] })).command_id;
    if (line.value === script) line.value = "";
    refresh();
  }
  const form = h("form.row.grow", { onsubmit: submitting(() => attempt(run, start)) }, line, run);
  const history = h("section.card.pane", {}, h("header", {}, form), h("div.scroll", {}, items, more));
  return { element: h("div.split", {}, history, detail) };
}
