// The queue of uploads. It belongs to the page, so it goes on in any view. One that fails holds up no other, and can
// be tried again.

import { get, nullIfMissing, request } from "./api.js";
import { ask } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { count, counted, sentence, visible } from "./format.js";
import { announce, holdPage } from "./notices.js";
import { about, join, nameOf, showPath } from "./paths.js";
import { button, clipped } from "./widgets.js";

/**
 * @typedef {object} Upload
 * @property {string} base The route of the sandbox or the volume.
 * @property {string} path
 * @property {File | FileSystemEntry} source
 */

/** For a larger file, it is worth asking whether the name is taken before sending it. */
const SMALL_FILE = 2 ** 20;
const FAILURES_SHOWN = 5;

/** Says `stored`, with the upload as its detail, and `finished` when the queue is empty. */
export const uploads = new EventTarget();

/** The uploads from when the queue was last empty. */
let batch = null;

const promised = (start) => new Promise(start);

/** @param {FileSystemDirectoryEntry} folder */
async function childrenOf(folder) {
  const [reader, all] = [folder.createReader(), []];
  for (let some; (some = await promised((...ends) => reader.readEntries(...ends))).length;) all.push(...some);
  return all;
}

/** A request would fail on such a file as if the server had gone. @param {Upload} upload */
async function readable({ source }) {
  try {
    const file = source instanceof File ? source : await promised((...ends) => source.file(...ends));
    await file.slice(0, 1).arrayBuffer();
    return file;
  } catch {
    throw new Error("the browser cannot read it; it may have changed or gone");
  }
}

async function mayReplace(path) {
  if (batch.replaces !== null) return batch.replaces;
  const forAll = h("input", { type: "checkbox" });
  const replaces = await ask({
    title: `Replace ${visible(nameOf(path))}?`,
    text: `${visible(showPath(path))} exists already.`,
    fields: [
      batch.queue.length > batch.next && h("label.check", {}, forAll, "Do the same for the other files"),
    ],
    verb: "Replace",
    refusal: "Skip",
    danger: true,
  });
  if (forAll.checked) batch.replaces = replaces;
  return replaces;
}

/** Only the server knows whether the name is taken. @param {Upload} upload @returns {Promise<boolean>} Whether it was stored. */
async function storeFile(upload, signal) {
  const { base, path } = upload;
  const body = await readable(upload);
  const put = (overwrite) =>
    request("PUT", `${base}/content`, { query: about(path, { overwrite }), body, signal });
  const look = () => get(`${base}/files:stat`, { query: about(path), signal }).catch(nullIfMissing);
  if (!batch.replaces && (body.size <= SMALL_FILE || !(await look()))) {
    try {
      await put(false);
      return true;
    } catch (error) {
      if (error.status !== 412) throw error;
    }
  }
  if (!(await mayReplace(path))) return false;
  await put(true);
  return true;
}

/** @param {Upload} upload */
async function storeFolder({ base, path, source }, signal) {
  const children = await childrenOf(source);
  await request("POST", `${base}/files:mkdir`, { query: { encoded: true }, json: { path }, signal });
  for (const child of children) batch.queue.push({ base, path: join(path, child.name), source: child });
}

function reportFailures(failures) {
  const line = ({ upload, error }) =>
    h("li", {}, h("span.name", {}, visible(nameOf(upload.path))), `: ${sentence(error.message)}`);
  const more = failures.length - FAILURES_SHOWN;
  function again() {
    notice.remove();
    enqueue(failures.map(({ upload }) => upload));
  }
  const notice = h(
    "div.notice.lasting.stack",
    { role: "alert" },
    h("h2", {}, `${counted(failures.length, "upload")} failed`),
    h(
      "ul",
      {},
      failures.slice(0, FAILURES_SHOWN).map(line),
      more > 0 && h("li", {}, `and ${count(more)} more`),
    ),
    h(
      "div.row",
      {},
      button("Try again", again),
      button("Dismiss", () => notice.remove(), ".quiet"),
    ),
  );
  document.getElementById("notices").append(notice);
}

async function work() {
  const cancelled = new AbortController();
  const { signal } = cancelled;
  const cancel = button("Cancel", () => cancelled.abort(), ".quiet");
  const status = h("div.grow");
  const notice = h("div.notice.lasting", { role: "status", "aria-live": "off" }, status, cancel);
  document.getElementById("notices").append(notice);
  const failures = [];
  let [stored, skipped] = [0, 0];
  while (batch.next < batch.queue.length && !signal.aborted) {
    const upload = batch.queue[batch.next++];
    const place = `Uploading ${count(batch.next)} of ${count(batch.queue.length)}`;
    fill(status, h("h2", {}, place), clipped(nameOf(upload.path), ".muted"));
    try {
      if (upload.source.isDirectory) await storeFolder(upload, signal);
      else if (await storeFile(upload, signal)) stored++;
      else skipped++;
      uploads.dispatchEvent(new CustomEvent("stored", { detail: upload }));
    } catch (error) {
      if (!signal.aborted) failures.push({ upload, error });
    }
  }
  batch = null;
  notice.remove();
  const rest = [skipped > 0 && `skipped ${count(skipped)}`, signal.aborted && "cancelled the rest"];
  const summary = [`Uploaded ${counted(stored, "file")}`, ...rest.filter(Boolean)].join(", ");
  if (stored || !failures.length) announce(summary);
  if (failures.length) reportFailures(failures);
  uploads.dispatchEvent(new Event("finished"));
}

/** @param {Upload[]} more */
export function enqueue(more) {
  if (batch) return more.forEach((upload) => batch.queue.push(upload));
  if (!more.length) return;
  batch = { queue: more, next: 0, replaces: null };
  holdPage(work());
}

/** The files and folders of a drop. They can be had only while its event lasts. @param {DataTransfer} data */
export const dropped = (data) =>
  [...data.items].map((item) => item.webkitGetAsEntry() ?? item.getAsFile()).filter(Boolean);
