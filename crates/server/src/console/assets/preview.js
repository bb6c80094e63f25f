// Showing and saving a sandbox's file. A blob has the console's origin, so none is ever given a type that
// could hold a script: HTML and SVG are shown as text, and a download is only bytes.

import { request } from "./api.js";
import { h } from "./dom.js";
import { bytes, sentence } from "./format.js";
import { about } from "./paths.js";
import { blank, button, clipped } from "./widgets.js";

/** @typedef {{name: string, path: string}} Entry */

const TEXT_BYTES = 128 * 1024;
const PICTURE_BYTES = 16 * 1024 * 1024;

const SIGNATURES = [
  ["image/png", /^\x89PNG\r\n/],
  ["image/jpeg", /^\xff\xd8\xff/],
  ["image/gif", /^GIF8[79]a/],
  ["image/webp", /^RIFF....WEBP/s],
];

/** @returns {Promise<{data: Uint8Array, size: number}>} At most `most` bytes, and the size of the whole. */
async function readStart(content, path, most, signal) {
  try {
    const response = await request("GET", content, {
      query: about(path),
      headers: { Range: `bytes=0-${most - 1}` },
      signal,
    });
    const data = new Uint8Array(await response.arrayBuffer());
    return {
      data: data.subarray(0, most),
      size: Number(response.headers.get("Content-Range")?.split("/")[1]) || data.length,
    };
  } catch (error) {
    // An empty file has no range at all.
    if (error.status === 416) return { data: new Uint8Array(), size: 0 };
    throw error;
  }
}

/** @param {AbortSignal} signal @param {Uint8Array} data @param {string} type Never SVG. @param {string} name */
export function picture(signal, data, type, name) {
  const src = URL.createObjectURL(new Blob([data], { type }));
  signal.addEventListener("abort", () => URL.revokeObjectURL(src));
  const onerror = () => frame.replaceWith(blank("This picture is damaged"));
  const frame = h("div.picture", {}, h("img", { src, alt: name, onerror }));
  return frame;
}

async function render(signal, content, { name, path }) {
  const { data, size } = await readStart(content, path, TEXT_BYTES, signal);
  if (!size) return [blank("This file is empty")];
  const head = String.fromCharCode(...data.subarray(0, 12));
  const [type] = SIGNATURES.find(([, signature]) => signature.test(head)) ?? [];
  if (type && size <= PICTURE_BYTES) {
    const whole = size > data.length ? (await readStart(content, path, PICTURE_BYTES, signal)).data : data;
    return [picture(signal, whole, type, name)];
  }
  if (type || data.includes(0))
    return [blank("No preview", `This is ${type ? "a picture" : "a binary file"} of ${bytes(size)}.`)];
  const partial = size > data.length;
  const text = h("pre.preview-text", { tabindex: "0" }, new TextDecoder().decode(data, { stream: partial }));
  return partial
    ? [text, h("footer", {}, h("small.muted", {}, `The first ${bytes(data.length)} of ${bytes(size)}`))]
    : [text];
}

/** @param {AbortSignal} signal @param {string} content The route that reads files. @param {Entry} entry */
export function preview(signal, content, entry) {
  const waiting = h("div.blank", {}, h("p", {}, "Loading…"));
  render(signal, content, entry).then(
    (parts) => waiting.replaceWith(...parts),
    (error) => waiting.replaceWith(blank("No preview", sentence(error.message))),
  );
  const save = button("Download", () => download(content, entry), ".quiet");
  return [h("header", {}, clipped(entry.name, ".name.grow"), save), waiting];
}

/** @param {string} content @param {Entry} entry */
export async function download(content, { name, path }) {
  await saveAs(await request("GET", content, { query: about(path) }), name);
}

/** @param {Response} response @param {string} name */
export async function saveAs(response, name) {
  const blob = await response.blob();
  const href = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
