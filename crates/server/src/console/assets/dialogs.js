// Modal questions. The browser keeps the focus inside one, and gives it back afterwards.

import { h } from "./dom.js";
import { count, sentence } from "./format.js";
import { announce, complain, holdPage } from "./notices.js";
import { attempt, submitting } from "./widgets.js";

/**
 * Puts the server's complaint in the form's own words, next to the control that it is about. A control is named as
 * the API's field is. Its `data-unit` says how many of the API's units make one of its own.
 */
function explain(form, problem, { message, code }) {
  const [, name, index, reason] = /^invalid (?:\w+\.)?(\w+)(?:\[(\d+)\])?: (.*)/s.exec(message) ?? [];
  const control = form.elements.namedItem(code === "ALREADY_EXISTS" ? "name" : (name ?? ""));
  let text = control?.labels ? (reason ?? message) : message;
  if (control?.labels) {
    const { unit } = control.dataset;
    if (unit) text = text.replace(/\d{4,}/g, (number) => count(Math.round(number / unit)));
    const item = index && entriesOf(control.value)[index];
    if (item && !text.includes(item)) text = `“${item}”: ${text}`;
    control.ariaInvalid = "true";
    control.after(problem);
    control.focus();
  }
  problem.textContent = sentence(text);
}

/** What a person has typed as a list. @param {string} text */
export const entriesOf = (text) => text.split(/[\s,]+/).filter(Boolean);

/**
 * Stays open, with the reason, if `submit` fails. Once `submit` has begun, only `undo` makes cancelling possible.
 * @template T
 * @param {object} question
 * @param {string} question.title
 * @param {string} [question.text]
 * @param {import("./dom.js").Child[]} [question.fields]
 * @param {string} question.verb The label of the button that agrees.
 * @param {string} [question.refusal] The label of the other.
 * @param {boolean} [question.danger]
 * @param {(values: Record<string, string>, cancelled: AbortSignal) => T | Promise<T>} [question.submit]
 * @param {(made: T) => unknown} [question.undo] For what `submit` has made though it was cancelled.
 * @returns {Promise<T | boolean>} What `submit` gave, or else true. False if it was cancelled.
 */
export function ask({ title, text, fields = [], verb, refusal = "Cancel", danger = false, submit, undo }) {
  const problem = h("p.error", { role: "alert" });
  const agree = h(danger ? "button.primary.danger" : "button.primary", {}, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, refusal);
  const footer = h("footer.row", {}, cancel, agree);
  const cancelled = new AbortController();
  let answer = false;

  async function send() {
    problem.textContent = "";
    footer.before(problem);
    for (const control of form.elements) control.ariaInvalid = null;
    cancel.disabled = Boolean(submit) && !undo;
    try {
      const made = await submit?.(Object.fromEntries(new FormData(form)), cancelled.signal);
      if (dialog.open) answer = made ?? true;
      else if (undo) await undo(made);
      else announce(`${verb}: done`);
    } catch (error) {
      if (dialog.open) return explain(form, problem, error);
      complain(error);
    } finally {
      cancel.disabled = false;
    }
    dialog.close();
  }

  const form = h(
    "form.stack",
    { onsubmit: submitting(() => attempt(agree, () => (undo ? holdPage(send()) : send()))) },
    h("h2", {}, title),
    text && h("p.muted", {}, text),
    fields,
    problem,
    footer,
  );
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("cancel", (event) => {
      if (cancel.disabled) return event.preventDefault();
      // "close" comes a little after Escape, and until then the button that asked would be busy.
      resolve(false);
    });
    dialog.addEventListener("close", () => {
      dialog.remove();
      cancelled.abort();
      resolve(answer);
    });
  });
}

/** @param {string} name @param {string} text What follows from it. @param {() => Promise<unknown>} submit */
export const confirmDelete = (name, text, submit) =>
  ask({ title: `Delete ${name}?`, text, verb: "Delete", danger: true, submit });
