// A fleet's nodes, with their health and their room. Only the operator may list them.

import { list } from "./api.js";
import { messageOf } from "./controls.js";
import { arrange, div, h, say, span, table } from "./dom.js";
import { bytes, moment } from "./format.js";

/** @type {Record<string, (node: FleetNode) => string>} */
const COLUMNS = {
  Sandboxes: ({ sandboxes }) => String(sandboxes),
  Room: ({ memory, promised_memory }) =>
    `${bytes(Math.max(memory - promised_memory, 0))} of ${bytes(memory)}`,
  "Free memory": ({ available_memory }) => bytes(available_memory),
  "Free disk": ({ free_disk }) => bytes(free_disk),
  Renewed: ({ renewed }) => (renewed ? moment(renewed) : "never"),
  VMM: ({ vmm }) => vmm,
  Version: ({ version }) => version,
  Address: ({ address }) => address,
};

/** @param {string} name */
function makeRow(name) {
  const state = span("");
  const badge = span("badge", span("dot"), state);
  const cells = Object.values(COLUMNS).map((textOf) => ({ textOf, element: h("td") }));
  return {
    element: h("tr", {}, h("td", {}, name), h("td", {}, badge), ...cells.map(({ element }) => element)),
    /** @param {FleetNode} node */
    update(node) {
      badge.dataset.state = node.state;
      say(state, node.state);
      for (const { textOf, element } of cells) say(element, textOf(node));
    },
  };
}

/** @returns {import("./app.js").Page} */
export function nodesPage() {
  /** @type {Map<string, ReturnType<typeof makeRow>>} */
  let known = new Map();
  let isLoading = false;
  const [rows, status] = [h("tbody"), span("dim")];

  /** @param {FleetNode[]} nodes */
  function update(nodes) {
    known = new Map(nodes.map(({ name }) => [name, known.get(name) ?? makeRow(name)]));
    for (const node of nodes) known.get(node.name)?.update(node);
    const elements = [...known.values()].map(({ element }) => element);
    arrange(rows, elements);
    const ready = nodes.filter(({ state }) => state === "ready").length;
    say(status, nodes.length ? `${ready} of ${nodes.length} ready` : "None has joined yet");
  }

  /** One request at a time, so that an old answer never replaces a newer one. */
  function show() {
    if (isLoading || document.hidden) return;
    isLoading = true;
    list("/nodes", "nodes")
      .then(update, (error) => say(status, messageOf(error)))
      .finally(() => (isLoading = false));
  }

  const header = h("header", { className: "bar line" }, h("h1", {}, "Nodes"), status);
  const listing = table(["Node", "State", ...Object.keys(COLUMNS)], rows);
  return { element: div("page", header, div("scroller", listing)), show, hide() {} };
}
