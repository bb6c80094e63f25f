// Modal questions. The browser keeps the focus inside one, and gives it back afterwards.

import { h } from "./dom.js";
import { complain } from "./notices.js";
import { attempt, submitting } from "./widgets.js";

/**
 * Stays open, with the reason, if `submit` fails.
 * @param {object} question
 * @param {string} question.title
 * @param {string} [question.text]
 * @param {HTMLElement[]} [question.fields]
 * @param {string} question.verb The label of the button that agrees.
 * @param {boolean} [question.danger]
 * @param {(values: Record<string, string>) => unknown} [question.submit]
 * @returns {Promise<boolean>} Whether it was agreed to, and done, before it closed.
 */
export function ask({ title, text, fields = [], verb, danger = false, submit }) {
  const problem = h("p.error", { role: "alert" });
  const agree = h(danger ? "button.primary.danger" : "button.primary", {}, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const send = async () => {
    problem.textContent = "";
    await submit?.(Object.fromEntries(new FormData(form)));
    dialog.close("done");
  };
  const failed = (error) => (dialog.open ? (problem.textContent = error.message) : complain(error));
  const form = h(
    "form.stack",
    { onsubmit: submitting(() => attempt(agree, send, failed)) },
    h("h2", {}, title),
    text && h("p.muted", {}, text),
    fields,
    problem,
    h("footer.row", {}, cancel, agree),
  );
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    // "close" comes a little after Escape, and until then the button that asked would be busy.
    dialog.addEventListener("cancel", () => resolve(false));
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
