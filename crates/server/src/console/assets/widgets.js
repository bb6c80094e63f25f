// The small pieces that several views are made of.

import { h, update } from "./dom.js";
import { ago, count, shortened, visible } from "./format.js";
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
export const tag = (text) => h("span.tag", { title: text }, shortened(visible(text), 40));

/** @param {string[]} texts */
export const tags = (texts) => texts.length > 0 && h("div.tags", {}, texts.map(tag));

/** A name that wraps if it is long, so that no two look alike. @param {string} text @param {string} [classes] */
export const wrapped = (text, classes = "") =>
  h(`span.wrapped${classes}`, { title: text }, shortened(visible(text), 140));

/** One line, whose middle is cut to fit. @param {string} text @param {string} [classes] */
export function clipped(text, classes = "") {
  const shown = visible(text);
  const characters = [...shown];
  if (characters.length <= 16) return h(`span.clip${classes}`, {}, shown);
  const parts = [characters.slice(0, -12), characters.slice(-12)].map((part) => h("span", {}, part.join("")));
  return h(`span.ends${classes}`, { title: shown, "aria-label": shown }, parts);
}

/** @param {string} section @param {string} name @param {string} [classes] */
export const link = (section, name, classes = "") =>
  h(`a.wrapped${classes}`, { href: `#/${section}/${name}` }, name);

/** The first few of many links. @param {string} section @param {string[]} names */
export function links(section, names) {
  const more = names.length > 4 && h("span.muted", {}, `+${names.length - 4}`);
  const shown = names.slice(0, 4).map((name) => link(section, name, ".link"));
  return names.length > 0 && h("div.links", {}, shown, more);
}

/** A view's title, with its buttons. @param {string} title @param {...Child} tools */
export const heading = (title, ...tools) => h("div.row.heading", {}, h("h1.grow", {}, title), tools);

/**
 * Buttons of which one is pressed.
 * @param {[string, number?][]} choices Each label, and how many things it stands for.
 * @param {string} chosen
 * @param {(label: string) => void} choose
 */
export const segments = (choices, chosen, choose) =>
  choices.map(([label, total]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(label === chosen), onclick: () => choose(label) },
      label,
      total !== undefined && [" ", h("span", {}, count(total))],
    ),
  );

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
  const column = (text) => h("th", { scope: "col" }, text || h("span.unseen", {}, "Actions"));
  const body = h("tbody");
  const head = h("thead", {}, h("tr", {}, headings.map(column)));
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
