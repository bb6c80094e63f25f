// What a sandbox has changed in its project. Nothing here polls, since making a patch freezes the sandbox.

import { request, route } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, count, counted, sentence, shortened, visible } from "./format.js";
import { parsePatch } from "./patch.js";
import { saveAs } from "./preview.js";
import { slot } from "./watching.js";
import { blank, button, tag, wrapped } from "./widgets.js";

const SHOWN_BYTES = 4 * 2 ** 20;
const SHOWN_FILES = 500;
/** Of one file; and of all those that are open at first. */
const SHOWN_LINES = 3000;
const OPEN_LINES = 1000;

function drawLine({ kind, text, before = "", after = "" }) {
  // What could hide a part of the line is spelled out.
  const shown = shortened(text, 2000).split("\t").map(visible).join("\t");
  return h(`div.${kind}`, { "data-before": before, "data-after": after }, h("span", {}, shown));
}

const totals = (added, removed) =>
  h(
    "span.totals",
    {},
    h("span.added", {}, `+${count(added)}`),
    " ",
    h("span.removed", {}, `−${count(removed)}`),
  );

/** @param {import("./patch.js").FileChange} file @param {boolean} open */
function fileCard({ path, remark, added, removed, lines }, open) {
  const body = h("div.patch", { tabindex: "0" });
  function ontoggle() {
    if (body.firstChild) return;
    const left = lines.length - SHOWN_LINES;
    const more = left > 0 && drawLine({ kind: "note", text: `The patch has ${counted(left, "more line")}` });
    fill(body, lines.slice(0, SHOWN_LINES).map(drawLine), more);
  }
  const figures = added + removed > 0 && totals(added, removed);
  const summary = h("summary", {}, wrapped(path, ".mono.grow"), remark && tag(remark), figures);
  return h("details.card.change", { open, ontoggle }, summary, lines.length > 0 && body);
}

/** The start of the patch, and whether that is all. @param {Response} response */
async function readStart(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (text.length <= SHOWN_BYTES) {
    const { done, value } = await reader.read();
    if (done) return { text, isWhole: true };
    text += value;
  }
  reader.cancel();
  return { text: text.slice(0, text.lastIndexOf("\n")), isWhole: false };
}

/** @param {Headers} headers */
function warningsOf(headers) {
  const warnings = JSON.parse(`[${headers.get("Arenite-Patch-Warning") ?? ""}]`).map(sentence);
  if (headers.get("Arenite-Patch-Complete") === "false")
    warnings.unshift("The patch lacks some of the changes.");
  return warnings;
}

/** @type {import("./sandbox.js").Tab} */
export function changesTab(signal, { name, project }) {
  const path = route`/arenite/v1/sandboxes/${name}/diff`;
  const [summary, body] = [h("p.grow.title.wrapped"), h("div.stack", {}, h("p.muted", {}, "Loading…"))];
  const loads = slot(signal);

  async function load() {
    const response = await request("GET", path, { signal: loads.next() });
    const { text, isWhole } = await readStart(response);
    const files = parsePatch(text);
    const warnings = warningsOf(response.headers);
    if (!isWhole)
      warnings.push(`Only the first ${bytes(SHOWN_BYTES)} are shown. Download the patch for all.`);
    if (files.length > SHOWN_FILES) warnings.push(`Only the first ${SHOWN_FILES} files are shown.`);
    const sum = (figure) => files.reduce((total, file) => total + file[figure], 0);
    fill(
      summary,
      h("span.name", {}, `${isWhole ? "" : "At least "}${counted(files.length, "file")} changed`),
      files.length > 0 && [" ", totals(sum("added"), sum("removed"))],
      h("span.muted", {}, ` in ${visible(project)}`),
    );
    save.hidden = !files.length;
    let room = OPEN_LINES;
    const cards = files.slice(0, SHOWN_FILES).map((file) => {
      const fits = file.lines.length <= room;
      if (fits) room -= file.lines.length;
      return fileCard(file, fits);
    });
    const none = blank(
      "No changes",
      "What the sandbox changes in its project shows here. The real folder stays as it is.",
    );
    fill(
      body,
      warnings.map((warning) => h("p.card.padded.warning", {}, visible(warning))),
      cards.length ? cards : h("div.card", {}, none),
    );
  }

  function failed(error) {
    if (error.name === "AbortError") return;
    fill(body, h("div.card", {}, blank("The changes cannot be shown", sentence(error.message))));
  }

  const save = button("Download patch", async () => saveAs(await request("GET", path), `${name}.patch`));
  save.hidden = true;
  load().catch(failed);
  const again = button("Refresh", () => load().catch(failed));
  return { element: h("div.stack", {}, h("div.row", {}, summary, again, save), body) };
}
