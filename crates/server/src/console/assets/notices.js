// Short messages at the bottom of the page. A failure stays until it is dismissed, or newer ones push it out.

import { h } from "./dom.js";
import { sentence } from "./format.js";

const MOST = 3;

function post(text, role) {
  const area = document.getElementById("notices");
  const dismiss = h("button.quiet", { onclick: () => notice.remove() }, "Dismiss");
  const notice = h("div.notice", { role }, h("span.grow", {}, text), dismiss);
  area.append(notice);
  const passing = area.querySelectorAll(".notice:not(.lasting)");
  if (passing.length > MOST) passing[0].remove();
  return notice;
}

/** @param {string} text */
export function announce(text) {
  const notice = post(text, "status");
  setTimeout(() => notice.remove(), 4000);
}

/** @param {Error} error */
export function complain(error) {
  if (error.name !== "AbortError") post(sentence(error.message), "alert");
}

/** Until `done` settles, the browser asks before the page is closed. @param {Promise<unknown>} done */
export function holdPage(done) {
  const warn = (event) => event.preventDefault();
  addEventListener("beforeunload", warn);
  return done.finally(() => removeEventListener("beforeunload", warn));
}
