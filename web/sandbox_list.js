// The list of sandboxes.

import { arrange, h, say, span } from "./dom.js";
import { tenantState } from "./state.js";
import { bytes, nameOf, percent } from "./format.js";

/** @param {Sandbox} sandbox */
function summary({ state, load, usage }) {
  return state === "running" ? `${state} · ${percent(load)} CPU · ${bytes(usage.memory_bytes)}` : state;
}

/** @param {Sandbox} sandbox */
function keywords({ id, name, state, template, node, labels }) {
  const labelled = Object.entries(labels).map((pair) => pair.join("="));
  return [id, name, state, template, node, ...labelled].join(" ").toLowerCase();
}

/** @param {Sandbox} sandbox */
function makeEntry(sandbox) {
  const detail = span("dim");
  const link = h("a", { href: `#${sandbox.id}`, className: "entry" }, span("dot"), nameOf(sandbox), detail);
  return { link, detail };
}

export function makeSandboxList() {
  /** @type {Map<string, ReturnType<typeof makeEntry>>} */
  const entries = new Map();
  const links = h("nav", { ariaLabel: "Sandboxes" });
  const filter = h("input", {
    type: "search",
    placeholder: "Find a sandbox  /",
    ariaLabel: "Find a sandbox",
  });
  let selected = "";

  /** @param {Sandbox} sandbox */
  function linkTo(sandbox) {
    const entry = entries.get(sandbox.id) ?? makeEntry(sandbox);
    entries.set(sandbox.id, entry);
    entry.link.dataset.state = sandbox.state;
    entry.link.ariaCurrent = sandbox.id === selected ? "page" : null;
    say(entry.detail, summary(sandbox));
    return entry.link;
  }

  function show(place = selected) {
    selected = place;
    for (const id of entries.keys()) if (!tenantState.sandboxes.has(id)) entries.delete(id);
    const wanted = filter.value.trim().toLowerCase();
    const found = [...tenantState.sandboxes.values()].filter((sandbox) => keywords(sandbox).includes(wanted));
    arrange(links, found.map(linkTo));
  }

  filter.oninput = () => show();
  filter.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    links.querySelector("a")?.focus();
    links.querySelector("a")?.click();
  };
  return { element: h("div", { className: "sandbox-list" }, filter, links), show };
}
