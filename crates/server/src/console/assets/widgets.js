// The small pieces that several views are made of.

import { h, update } from "./dom.js";
import { ago, visible } from "./format.js";
import { complain } from "./notices.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * A button that takes one press at a time, and reports a failure.
 * @param {string} label @param {() => unknown} action @param {string} [classes] As in `.primary`.
 */
export function button(label, action, classes = "") {
  const element = h(`button${classes}`, { type: "button", onclick: () => attempt(element, action) }, label);
  return element;
}

/**
 * Marks a control as busy while `action` runs. Disabling it would drop the keyboard's focus.
 * @param {HTMLElement} control @param {() => unknown} action @param {(error: Error) => void} [failed]
 */
export async function attempt(control, action, failed = complain) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    failed(error);
  } finally {
    control.ariaBusy = null;
  }
}

/** @param {(event: SubmitEvent) => unknown} action @returns {(event: SubmitEvent) => void} */
export const submitting = (action) => (event) => {
  event.preventDefault();
  action(event);
};

let fields = 0;

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${fields++}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div.field", {}, h("label", { for: control.id }, label), control, help);
}

/** @param {Record<string, any>} attributes @param {string} [classes] @returns {HTMLInputElement} */
export const input = (attributes, classes = "") =>
  h(`input${classes}`, { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** @param {string} text @param {string} [tone] `good`, `warn`, `bad` or `cool`. */
export const badge = (text, tone) => h(tone ? `span.badge.${tone}` : "span.badge", {}, text);

/** @param {string} text */
export const tag = (text) => h("span.tag", { title: text }, visible(text));

/** One line, cut to fit. @param {string} text @param {string} [classes] */
export const clipped = (text, classes = "") => h(`span.clip${classes}`, { title: text }, visible(text));

/** @param {string} time */
export const when = (time) =>
  h("time.muted", { datetime: time, title: new Date(time).toLocaleString() }, ago(time));

/** What stands where there is nothing to show. @param {string} title @param {string} [text] @param {Child} [action] */
export const blank = (title, text, action) =>
  h("div.blank", {}, h("h2", {}, title), text && h("p", {}, text), action);

/** @param {string} title @param {Child | Child[]} body @param {...Child} tools */
export const card = (title, body, ...tools) =>
  h("section.card", {}, h("header", {}, h("h2.grow", {}, title), tools), body);

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value);
  return shown.map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value)));
}

/**
 * A table that gives way to `empty` while it has no rows. The heading "" is for a column of buttons.
 * @param {string} label @param {string[]} headings @param {HTMLElement} empty
 * @returns {{element: HTMLElement, show: (rows: HTMLElement[]) => void}}
 */
export function table(label, headings, empty) {
  const heading = (text) => h("th", { scope: "col" }, text || h("span.unseen", {}, "Actions"));
  const body = h("tbody");
  const head = h("thead", {}, h("tr", {}, headings.map(heading)));
  const grid = h("table", { "aria-label": label, hidden: true }, head, body);
  empty.hidden = true;
  return {
    element: h("div.scroll", {}, grid, empty),
    show(rows) {
      update(body, rows);
      grid.hidden = !rows.length;
      empty.hidden = !grid.hidden;
    },
  };
}

/** @param {string} key @param {...(Child | Child[])} cells Each a `td`, or what one is to hold. */
export const row = (key, ...cells) =>
  h(
    "tr",
    { "data-key": key },
    cells.map((cell) => (cell?.localName === "td" ? cell : h("td", {}, cell))),
  );
