// What a task has changed in its workspace.

import { call } from "./api.js";
import { button, messageOf } from "./controls.js";
import { div, fill, h, say, span, table } from "./dom.js";

/** @type {Record<string, string>} */
const CAUTIONS = {
  autorun: "tools run it on sight",
  ci: "CI runs it",
  scripts: "it has a package's scripts",
};

/** @param {ChangedFile} file */
function makeRow({ status, path, old_path, binary, additions, deletions, caution }) {
  return h(
    "tr",
    {},
    h("td", {}, status),
    h("td", { className: "wide" }, span("field", status === "renamed" ? `${old_path} → ${path}` : path)),
    h("td", {}, binary ? "binary" : `+${additions} −${deletions}`),
    h("td", { className: "reason" }, caution && CAUTIONS[caution]),
  );
}

/** @param {string} path @returns {Panel} */
export function changesPanel(path) {
  const [rows, patch, status] = [h("tbody"), h("pre", { ariaLabel: "Patch" }), span("dim")];
  let isRunning = false;

  async function compare() {
    say(status, "Comparing…");
    try {
      const diff = await call("GET", `${path}/workspace/diff`);
      fill(rows, ...diff.files.map(makeRow));
      fill(patch, diff.patch);
      const summary = diff.files.length ? "As the sandbox reports it" : "Nothing has changed";
      say(status, diff.truncated ? "Cut short; `airlock diff` shows it all" : summary);
    } catch (error) {
      say(status, messageOf(error));
    }
  }

  const listing = div("scroller changes", table(["", "File", "Lines", ""], rows), patch);
  return {
    element: div("panel", div("bar", button("Compare now", compare), status), listing),
    update: ({ state }) => (isRunning = state === "running"),
    // Viewing this tab must not resume the sandbox.
    show: () => isRunning && compare(),
  };
}
