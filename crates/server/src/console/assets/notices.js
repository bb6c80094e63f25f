// Short messages in the corner. A failure stays until it is dismissed, or newer ones push it out.

import { h } from "./dom.js";

const MOST = 3;

function post(text, role) {
  const area = document.getElementById("notices");
  const dismiss = h("button.quiet", { onclick: () => notice.remove() }, "Dismiss");
  const notice = h("div.notice", { role }, h("span.grow", {}, text), dismiss);
  area.append(notice);
  if (area.children.length > MOST) area.firstChild.remove();
  return notice;
}

/** @param {string} text */
export function announce(text) {
  const notice = post(text, "status");
  setTimeout(() => notice.remove(), 4000);
}

/** @param {Error} error */
export function complain(error) {
  if (error.name !== "AbortError") post(error.message, "alert");
}
