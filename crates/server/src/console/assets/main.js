// Chooses the view from the address. A view is a function that returns an element, and stops when its signal ends.

import { connection } from "./api.js";
import { connectView } from "./connect.js";
import { forget, takeFromAddress, token } from "./credentials.js";
import { fill } from "./dom.js";
import { eventsView } from "./events.js";
import { groupView, groupsView } from "./groups.js";
import { imagesView } from "./images.js";
import { listView } from "./sandbox-list.js";
import { sandboxView } from "./sandbox.js";
import { secretsView } from "./secrets.js";
import { signInView } from "./sign-in.js";
import { snapshotsView } from "./snapshots.js";
import { volumeView, volumesView } from "./volumes.js";
import { slot } from "./watching.js";

const SECTIONS = new Map([
  ["sandboxes", listView],
  ["groups", groupsView],
  ["images", imagesView],
  ["snapshots", snapshotsView],
  ["volumes", volumesView],
  ["secrets", secretsView],
  ["events", eventsView],
  ["connect", connectView],
]);

/** The views of one thing, beside that of a sandbox. */
const DETAILS = new Map([
  ["groups", groupView],
  ["volumes", volumeView],
]);

const main = document.querySelector("main");
const sections = document.getElementById("sections");
const signOut = document.getElementById("sign-out");
const offline = document.getElementById("offline");
const views = slot(new AbortController().signal);

/** The sandbox in view, which stays while its tabs change. */
let open = null;

function place() {
  const [, section, name, tab] = location.hash.split("/");
  if (!SECTIONS.has(section)) return { section: "sandboxes" };
  const hasDetails = section === "sandboxes" || DETAILS.has(section);
  return { section, name: hasDetails && /^\w[\w.-]*$/.test(name ?? "") ? name : null, tab };
}

/** @param {boolean} [refused] Whether the server has just refused the token. */
function show(refused = false) {
  takeFromAddress();
  const { section, name, tab } = place();
  const isSandbox = name && section === "sandboxes";
  if (token() && isSandbox && name === open?.name) return open.showTab(tab);

  const signal = views.next();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  open = null;
  sections.hidden = signOut.hidden = !token();
  if (!token()) {
    document.title = "Sign in · Arenite";
    fill(main, signInView(refused, show));
    return main.querySelector("input").focus();
  }
  for (const link of sections.children) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  document.title = `${name ?? sections.querySelector("[aria-current]").textContent} · Arenite`;
  if (isSandbox) open = { name, ...sandboxView(signal, name, tab) };
  fill(main, open?.element ?? (name ? DETAILS : SECTIONS).get(section)(signal, name));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function leave(refused) {
  forget();
  show(refused);
}

connection.addEventListener("reached", () => (offline.hidden = true));
connection.addEventListener("unreachable", () => (offline.hidden = false));
connection.addEventListener("refused", () => leave(true));
signOut.addEventListener("click", () => leave(false));
// The browser would leave the page for a file that is dropped where no view takes it.
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  event.dataTransfer.dropEffect = "none";
});
addEventListener("drop", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("hashchange", () => show());
show();
