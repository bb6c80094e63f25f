// A shell in the sandbox. It is an ordinary command, which runs on while the person looks elsewhere.

import { post, request, route } from "./api.js";
import { fill, h } from "./dom.js";
import { interactiveScreen } from "./typing.js";
import { slot } from "./watching.js";
import { blank, button } from "./widgets.js";

const SHELL = {
  cmd: "sh",
  args: ["-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"],
  envs: { TERM: "xterm-256color", COLORTERM: "truecolor" },
  pty: { cols: 80, rows: 24 },
};

/** Has the server keep the command's screen, at the size that it is given last. */
function resizer(command, isNew) {
  let previous = Promise.resolve();
  async function resize(size) {
    try {
      await request("PUT", `${command}/screen`, { json: { ...size, from_start: isNew } });
      isNew = false;
    } catch (error) {
      // If the shell has merely ended, its screen says so next.
      if (error.code !== "INVALID_STATE") throw error;
    }
  }
  return (size) => (previous = previous.catch(() => {}).then(() => resize(size)));
}

function help() {
  const hint = (keys, effect) => h("span", {}, h("kbd", {}, keys), ` ${effect}`);
  return h(
    "small.muted.grow.hints",
    { id: "terminal-help" },
    hint("Shift+Tab", "leaves the terminal"),
    hint("Ctrl+C", "copies a selection"),
    hint("Ctrl+Shift+V", "pastes"),
  );
}

/** @type {import("./sandbox.js").Tab} */
export function terminalTab(signal, sandbox) {
  const base = route`/arenite/v1/sandboxes/${sandbox.name}/commands`;
  const memory = `arenite.shell.${sandbox.id}`;
  const element = h("section.card.pane");
  const shells = slot(signal);

  async function open() {
    const { command_id } = await post(base, SHELL);
    sessionStorage.setItem(memory, command_id);
    show(command_id, true);
  }

  function offer() {
    shells.next();
    sessionStorage.removeItem(memory);
    const text = `A login shell as ${sandbox.user}. It runs on while you look at other pages.`;
    fill(element, blank("Terminal", text, button("Open a shell", open, ".primary")));
  }

  function show(id, isNew) {
    const command = base + route`/${id}`;
    const end = button("End shell", () => post(`${command}/signal`), ".quiet");
    const header = h("header", {}, help(), end);
    function ended() {
      sessionStorage.removeItem(memory);
      const focused = element.contains(document.activeElement);
      const again = button("Open a shell", open, ".primary");
      fill(header, h("span.muted.grow", { role: "status" }, "The shell has ended."), again);
      if (focused) again.focus();
    }
    const owner = { resize: resizer(command, isNew), ended, missing: offer };
    const screen = interactiveScreen(shells.next(), command, owner);
    fill(element, header, screen.element);
    if (isNew) screen.focus();
  }

  const running = sessionStorage.getItem(memory);
  if (running) show(running, false);
  else offer();
  return { element };
}
