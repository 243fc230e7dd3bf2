// One sandbox's page: its state, its usage, and a panel for each tab.

import { call, mayUse } from "./api.js";
import { auditPanel } from "./audit.js";
import { browserPanel } from "./browser.js";
import { changesPanel } from "./changes.js";
import { checkpointsPanel } from "./checkpoints.js";
import { button, confirmed } from "./controls.js";
import { arrange, div, fill, h, say, span } from "./dom.js";
import { linkTo, tenantState, refresh } from "./state.js";
import { bytes, nameOf, percent } from "./format.js";
import { policyPanel } from "./policy.js";
import { terminalPanel } from "./terminal.js";

/** @type {{ label: string, make: (path: string) => Panel, isOffered?: (sandbox: Sandbox) => boolean }[]} */
const TABS = [
  { label: "Audit", make: auditPanel },
  { label: "Terminal", make: terminalPanel, isOffered: mayUse },
  { label: "Policy", make: policyPanel },
  { label: "Checkpoints", make: checkpointsPanel },
  { label: "Browser", make: browserPanel, isOffered: ({ browser }) => browser && mayUse() },
  { label: "Changes", make: changesPanel, isOffered: ({ workspace }) => Boolean(workspace) && mayUse() },
];

/** The states in which each action is offered. */
const ACTIONS = {
  Resume: ["paused", "suspended"],
  Pause: ["running"],
  Suspend: ["running", "paused"],
  Fork: ["running", "paused", "suspended"],
};

/** @param {Sandbox["state"]} state */
const hasGuest = (state) => state === "running" || state === "paused";

/** @param {number} used @param {number} limit @returns {[string, string, number]} */
const sizeGauge = (used, limit) => [bytes(used), `of ${bytes(limit)}`, used / limit];

/** Each returns its value, its limit, and the fraction used if there is one.
 * @type {Record<string, (sandbox: Sandbox) => [string, string, number?]>} */
const GAUGES = {
  CPU: ({ state, load, cpus }) =>
    hasGuest(state) ? [percent(load), `of ${percent(cpus)}`, load / cpus] : ["–", ""],
  Memory: ({ state, usage, memory }) => (hasGuest(state) ? sizeGauge(usage.memory_bytes, memory) : ["–", ""]),
  Disk: ({ state, usage, disk }) =>
    hasGuest(state) ? sizeGauge(usage.disk_bytes, disk) : [bytes(usage.saved_bytes ?? 0), "saved"],
  // What is spent counts from the sandbox's start, and the other figures from its last resume.
  Network: ({ usage }) => [`↓ ${bytes(usage.spent.download)}`, `↑ ${bytes(usage.spent.upload)}`],
};

/** @param {string} label */
function makeGauge(label) {
  const [figure, whole, meter] = [h("strong"), span("dim"), h("meter", { ariaLabel: label })];
  return {
    element: div("gauge", span("dim", label), div("", figure, " ", whole), meter),
    /** @param {Sandbox} sandbox */
    update(sandbox) {
      const [used, outOf, share] = GAUGES[label](sandbox);
      say(figure, used);
      say(whole, outOf);
      Object.assign(meter, { value: share ?? 0, hidden: share === undefined });
    },
  };
}

/** Either way, something is lost. @param {string} path */
async function resumeFailed(path) {
  const { lost } = await call("GET", path);
  const consequence = lost
    ? "Its node is lost. It will go back to its last save, and all that it has done since will be discarded."
    : "It will boot from its disk. Its files are kept, and its processes are gone.";
  if (await confirmed("Resume this failed sandbox?", consequence, "Resume"))
    await call("POST", `${path}/resume`, { boot: !lost }).then(refresh);
}

/** @param {string} path @param {string} name */
function makeActions(path, name) {
  const changes = Object.entries(ACTIONS).map(([label, states]) => ({
    states,
    element: button(label, () => call("POST", `${path}/${label.toLowerCase()}`).then(refresh)),
  }));
  const remove = button("Remove", async () => {
    if (
      await confirmed(
        `Remove ${name}?`,
        "Its files and checkpoints will be deleted. Its audit log is kept.",
        "Remove",
      )
    )
      await call("DELETE", path).then(refresh);
  });
  return [
    ...changes,
    { states: ["failed"], element: button("Resume…", () => resumeFailed(path)) },
    { states: ["running", "paused", "suspended", "failed"], element: remove },
  ];
}

/** @param {Sandbox} sandbox */
const factsOf = ({ id, template, isolation, node }) =>
  `${id} · ${template} · ${isolation}${node ? ` · on ${node}` : ""}`;

function makeFamily() {
  const element = h("p", { className: "dim" });
  let shown = "";
  return {
    element,
    /** @param {Sandbox} sandbox */
    update({ id, parent }) {
      const forks = [...tenantState.sandboxes.values()]
        .filter((other) => other.parent === id)
        .map((fork) => fork.id);
      if (shown === String([parent, forks])) return;
      shown = String([parent, forks]);
      const before = parent ? ["Forked from ", linkTo(parent), ". "] : [];
      fill(element, ...before, forks.length > 0 && "Forks:", ...forks.flatMap((fork) => [" ", linkTo(fork)]));
    },
  };
}

/** @param {Sandbox} first @param {string} path */
function makeHeader(first, path) {
  const [state, reason, buttons] = [span(""), h("p", { className: "reason" }), div("bar push")];
  const facts = h("p", { className: "dim" });
  const family = makeFamily();
  const badge = span("badge", span("dot"), state);
  const actions = mayUse() ? makeActions(path, nameOf(first)) : [];
  const gauges = Object.keys(GAUGES).map(makeGauge);
  return {
    element: h(
      "header",
      {},
      div("bar", h("h1", {}, nameOf(first)), badge, buttons),
      facts,
      family.element,
      reason,
      div("gauges", ...gauges.map((gauge) => gauge.element)),
    ),
    /** @param {Sandbox} sandbox */
    update(sandbox) {
      badge.dataset.state = sandbox.state;
      say(state, sandbox.state);
      say(facts, factsOf(sandbox));
      family.update(sandbox);
      say(reason, sandbox.reason ?? "");
      arrange(
        buttons,
        actions.filter(({ states }) => states.includes(sandbox.state)).map(({ element }) => element),
      );
      for (const gauge of gauges) gauge.update(sandbox);
    },
  };
}

/** @param {Sandbox} sandbox @returns {import("./app.js").Page} */
export function sandboxPage(sandbox) {
  const path = `/sandboxes/${sandbox.id}`;
  const header = makeHeader(sandbox, path);
  const tabs = TABS.filter(({ isOffered }) => !isOffered || isOffered(sandbox)).map(({ label, make }) => ({
    name: label.toLowerCase(),
    link: h("a", { href: `#${sandbox.id}/${label.toLowerCase()}` }, label),
    panel: make(path),
  }));
  const links = h("nav", { className: "tabs", ariaLabel: "Views" }, ...tabs.map(({ link }) => link));
  const holder = div("holder");
  let [selected] = tabs;
  /** @type {AbortController | undefined} */
  let showing;

  function hide() {
    showing?.abort();
    showing = undefined;
  }

  /** @param {string} wanted */
  function show(wanted) {
    sandbox = tenantState.sandboxes.get(sandbox.id) ?? { ...sandbox, state: "removed", load: 0 };
    const next = tabs.find(({ name }) => name === wanted) ?? tabs[0];
    if (next !== selected) hide();
    selected = next;
    header.update(sandbox);
    selected.panel.update?.(sandbox);
    if (showing) return;

    showing = new AbortController();
    for (const tab of tabs) tab.link.ariaCurrent = tab === selected ? "page" : null;
    arrange(holder, [selected.panel.element]);
    selected.panel.show?.(showing.signal);
  }

  function close() {
    hide();
    for (const { panel } of tabs) panel.close?.();
  }

  return { element: div("page", header.element, links, holder), show, hide, close };
}
