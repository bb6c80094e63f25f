// A shell in the sandbox. It is an ordinary command, which runs on while the person looks elsewhere.

import { post, request, route } from "./api.js";
import { fill, h } from "./dom.js";
import { pasted, sequenceOf } from "./keys.js";
import { complain } from "./notices.js";
import { screenOf } from "./screen.js";
import { slot } from "./watching.js";
import { blank, button } from "./widgets.js";

const SHELL = {
  cmd: "sh",
  args: ["-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"],
  envs: { TERM: "xterm-256color" },
  pty: { cols: 80, rows: 24 },
};

/** Sends with one request at a time, since two could overtake each other. @returns {(text: string) => void} */
function sender(command) {
  let waiting = "";
  let busy = false;
  return async (text) => {
    waiting += text;
    if (busy) return;
    busy = true;
    while (waiting) {
      const body = waiting;
      waiting = "";
      await request("POST", `${command}/stdin`, { body }).catch((error) => {
        waiting = "";
        complain(error);
      });
    }
    busy = false;
  };
}

/** A screen with a keyboard. An unseen text area takes the keys, so that input methods and pasting work. */
function attach(signal, command, { resize, ended }) {
  const send = sender(command);
  let modes = {};
  const screen = screenOf(signal, command, {
    resize,
    drawn(frame) {
      modes = frame;
      if (frame.ended) ended();
    },
  });
  function type(text) {
    if (modes.ended) return;
    screen.scrollToEnd();
    send(text);
  }
  function flush(event) {
    if (event.isComposing) return;
    type(keyboard.value);
    keyboard.value = "";
  }
  const keyboard = h("textarea", {
    "aria-label": "Terminal",
    "aria-describedby": "terminal-help",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
    oninput: flush,
    oncompositionend: flush,
    onkeydown(event) {
      const sequence = !modes.ended && sequenceOf(event, modes.application_cursor);
      if (!sequence) return;
      event.preventDefault();
      type(sequence);
    },
    onpaste(event) {
      event.preventDefault();
      type(pasted(event.clipboardData.getData("text/plain"), modes.bracketed_paste));
    },
  });
  screen.element.append(keyboard);
  // Taking the focus would drop a selection that is about to be copied.
  screen.element.addEventListener("click", () => String(getSelection()) || keyboard.focus());
  return { element: screen.element, keyboard };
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
    show(command_id).focus();
  }

  function offer() {
    shells.next();
    sessionStorage.removeItem(memory);
    const text = `A login shell as ${sandbox.user}. It runs on while you look at other pages.`;
    fill(element, blank("Terminal", text, button("Open a shell", open, ".primary")));
  }

  function show(id) {
    const command = base + route`/${id}`;
    const own = shells.next();
    const key = (name) => h("kbd", {}, name);
    const help = h(
      "small.muted.grow",
      { id: "terminal-help" },
      key("Shift+Tab"),
      " leaves the terminal · ",
      key("Shift+PgUp"),
      " scrolls back",
    );
    const header = h(
      "header",
      {},
      help,
      button("End shell", () => post(`${command}/signal`), ".quiet"),
    );
    const { element: screen, keyboard } = attach(own, command, {
      // A stop forgets the shell. If it has merely ended, the screen says so next.
      resize: (size) =>
        post(`${command}/resize`, size).catch((error) => error.status === 404 && !own.aborted && offer()),
      ended() {
        sessionStorage.removeItem(memory);
        const focused = element.contains(document.activeElement);
        const again = button("Open a shell", open, ".primary");
        fill(header, h("span.muted.grow", { role: "status" }, "The shell has ended."), again);
        if (focused) again.focus();
      },
    });
    fill(element, header, screen);
    return keyboard;
  }

  const running = sessionStorage.getItem(memory);
  if (running) show(running);
  else offer();
  return { element };
}
