// A sandbox's checkpoints, newest first.

import { call, list, mayUse } from "./api.js";
import { button, confirmed, messageOf, notify } from "./controls.js";
import { arrange, div, h, say, span, table } from "./dom.js";
import { refresh } from "./state.js";
import { bytes, moment } from "./format.js";

/** @param {string} path @param {string} id */
function actions(path, id) {
  async function rollBack() {
    if (
      !(await confirmed(
        `Roll back to ${id}?`,
        "All changes in the sandbox since then will be lost.",
        "Roll back",
      ))
    )
      return;
    await call("POST", `${path}/rollback`, { checkpoint: id }).then(refresh);
    notify(`Rolled back to ${id}.`);
  }
  async function remove() {
    if (await confirmed(`Remove ${id}?`, "You will not be able to roll back to it.", "Remove"))
      await call("DELETE", `${path}/checkpoints/${id}`).then(refresh);
  }
  return div("bar end", button("Roll back", rollBack), button("Remove", remove));
}

/** @param {string} path @param {Checkpoint} checkpoint */
function makeRow(path, { id, created, automatic, damaged, memory_bytes = 0, disk_bytes = 0 }) {
  const note = damaged ? "damaged" : automatic ? "on the timer" : "";
  return h(
    "tr",
    {},
    ...[id, moment(created), bytes(memory_bytes), bytes(disk_bytes), note].map((text) => h("td", {}, text)),
    h("td", { className: "wide" }, mayUse() && actions(path, id)),
  );
}

/** @param {string} path @returns {Panel} */
export function checkpointsPanel(path) {
  /** @type {Map<string, HTMLElement>} */
  let known = new Map();
  const [rows, status] = [h("tbody"), span("dim push")];
  const take = button("Take a checkpoint", () => call("POST", `${path}/checkpoints`).then(refresh));
  const listing = table(["Checkpoint", "Taken", "Memory", "Disk", "", ""], rows);

  /** @param {Checkpoint[]} checkpoints */
  function show(checkpoints) {
    known = new Map(checkpoints.map((one) => [one.id, known.get(one.id) ?? makeRow(path, one)]));
    arrange(rows, [...known.values()].reverse());
    say(status, known.size ? "" : "None yet");
  }

  return {
    element: div("panel", div("bar", mayUse() && take, status), div("scroller", listing)),
    update({ state }) {
      if (state === "removed") show([]);
      else list(`${path}/checkpoints`, "checkpoints").then(show, (error) => say(status, messageOf(error)));
    },
  };
}
