// The tenant's volumes, and the sandboxes that have them.

import { list } from "./api.js";
import { messageOf } from "./controls.js";
import { div, fill, h, say, span, table } from "./dom.js";
import { bytes, moment } from "./format.js";
import { linkTo } from "./state.js";

/** @param {Volume} volume */
function makeRow({ name, size = 0, committed = "", writer, readers = [], damaged }) {
  return h(
    "tr",
    {},
    h("td", {}, name),
    h("td", {}, damaged ? "damaged" : bytes(size)),
    h("td", {}, moment(committed)),
    h("td", {}, writer && linkTo(writer)),
    h("td", { className: "wide" }, ...readers.flatMap((id) => [linkTo(id), " "])),
  );
}

/** @returns {import("./app.js").Page} */
export function volumesPage() {
  const [rows, status] = [h("tbody"), span("dim")];
  let isLoading = false;
  let shown = "";

  /** @param {Volume[]} volumes */
  function update(volumes) {
    say(status, volumes.length ? "" : "None yet");
    if (shown !== JSON.stringify(volumes)) fill(rows, ...volumes.map(makeRow));
    shown = JSON.stringify(volumes);
  }

  function show() {
    if (isLoading || document.hidden) return;
    isLoading = true;
    list("/volumes", "volumes")
      .then(update, (error) => say(status, messageOf(error)))
      .finally(() => (isLoading = false));
  }

  const header = h("header", { className: "bar line" }, h("h1", {}, "Volumes"), status);
  const listing = table(["Volume", "Size", "Committed", "Writer", "Readers"], rows);
  return { element: div("page", header, div("scroller", listing)), show, hide() {} };
}
