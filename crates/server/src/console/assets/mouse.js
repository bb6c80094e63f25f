// Tells a program that has asked for it what the mouse does, as xterm would. Shift keeps the mouse for selecting.

const [RELEASED, MOVED, WHEEL_UP, WHEEL_DOWN] = [3, 32, 64, 65];

/** @returns {string | Uint8Array} */
function report(encoding, code, { column, row }, released) {
  if (encoding === "sgr") return `\x1b[<${code};${column};${row}${released ? "m" : "M"}`;
  const values = [released ? code | RELEASED : code, column, row].map((value) => value + 32);
  if (encoding === "utf8") return `\x1b[M${String.fromCharCode(...values)}`;
  return values.some((value) => value > 255) ? "" : Uint8Array.of(0x1b, 0x5b, 0x4d, ...values);
}

/**
 * @param {ReturnType<typeof import("./screen.js").screenOf>} screen
 * @param {() => import("./screen.js").Frame} modes
 * @param {(input: string | Uint8Array) => void} send
 */
export function reportMouse(screen, modes, send) {
  const { element } = screen;
  const isWanted = (event) => modes().mouse && !modes().ended && !event.shiftKey;
  /** The button whose press the program has heard of. */
  let held = null;
  let lastCell;
  /** In rows. A touchpad sends fractions of one. */
  let turned = 0;

  function tell(event, code, released = false) {
    const cell = screen.cellAt(event);
    lastCell = JSON.stringify(cell);
    send(report(modes().mouse_encoding, code + 8 * event.altKey + 16 * event.ctrlKey, cell, released));
  }

  element.addEventListener("pointerdown", (event) => {
    if (!isWanted(event) || event.button > 2) return;
    element.setPointerCapture(event.pointerId);
    held = event.button;
    tell(event, held);
  });
  element.addEventListener("pointerup", (event) => {
    if (held !== null && modes().mouse) tell(event, held, true);
    held = null;
  });
  element.addEventListener("pointermove", (event) => {
    const { mouse } = modes();
    const isHeard = held === null ? mouse === "moves" && isWanted(event) : mouse && mouse !== "clicks";
    if (isHeard && JSON.stringify(screen.cellAt(event)) !== lastCell) tell(event, MOVED + (held ?? RELEASED));
  });
  for (const type of ["mousedown", "contextmenu"]) {
    element.addEventListener(type, (event) => isWanted(event) && event.preventDefault());
  }

  function onWheel(event) {
    const { wheel_sends_arrows, application_cursor, ended } = modes();
    if (event.ctrlKey || ended || !(isWanted(event) || wheel_sends_arrows)) return;
    event.preventDefault();
    turned += event.deltaMode ? event.deltaY : event.deltaY / screen.rowHeight();
    // Programs scroll by three rows for each report.
    const step = isWanted(event) ? 3 : 1;
    const steps = Math.trunc(turned / step);
    turned -= steps * step;
    for (let done = 0; done < Math.abs(steps); done++) {
      if (isWanted(event)) tell(event, steps < 0 ? WHEEL_UP : WHEEL_DOWN);
      else send(`\x1b${application_cursor ? "O" : "["}${steps < 0 ? "A" : "B"}`);
    }
  }
  element.addEventListener("wheel", onWheel, { passive: false });
}
