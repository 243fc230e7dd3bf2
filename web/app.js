// The layout, and routing by the URL's fragment: #approvals, #nodes, or #SANDBOX/TAB.

import { maySeeNodes, session, signOut } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { button, notices } from "./controls.js";
import { arrange, div, fill, h, say, span } from "./dom.js";
import { tenantState, keepPolling } from "./state.js";
import { nameOf } from "./format.js";
import { nodesPage } from "./nodes.js";
import { makeSandboxList } from "./sandbox_list.js";
import { sandboxPage } from "./sandbox.js";
import { listenForShortcuts } from "./shortcuts.js";

/** @typedef {{ element: HTMLElement, show(tab: string): void, hide(): void, close?(): void }} Page */

/** By the first part of the fragment. A hidden page is kept, so that its terminal stays open.
 * @type {Map<string, Page>} */
const pages = new Map();
/** @type {Page | undefined} */
let current;

const sandboxList = makeSandboxList();
const count = span("count");
const waiting = h("a", { href: "#approvals", className: "entry" }, "Approvals", count);
const nodes = h("a", { href: "#nodes", className: "entry" }, "Nodes");
const connectionError = h("div", { className: "connection-error", role: "alert" });
const main = h("main", { tabIndex: -1 });

/** @param {string} title */
const emptyPage = (title) =>
  div("empty", h("h1", {}, title), h("p", {}, "Start one with ", h("code", {}, "airlock create"), "."));
const noSandboxes = emptyPage("No sandboxes");
const noSuchSandbox = emptyPage("No such sandbox");

function sidebar() {
  const { role, tenant } = session.status;
  return h(
    "aside",
    {},
    div("brand", h("img", { src: "/console/icon.svg", alt: "", width: 24 }), "Airlock"),
    waiting,
    maySeeNodes() && nodes,
    sandboxList.element,
    h(
      "footer",
      { className: "bar" },
      span("dim", `${role} · ${tenant}`),
      button("Sign out", signOut, "push"),
    ),
  );
}

/** @param {string} place @param {string} tab */
function showPage(place, tab) {
  const sandbox = tenantState.sandboxes.get(place);
  if (sandbox && !pages.has(place)) pages.set(place, sandboxPage(sandbox));
  if (current !== pages.get(place)) current?.hide();
  current = pages.get(place);
  arrange(main, [current?.element ?? (place ? noSuchSandbox : noSandboxes)]);
  current?.show(tab);

  for (const [id, page] of pages) {
    if (page === current || id === "approvals" || id === "nodes" || tenantState.sandboxes.has(id)) continue;
    page.close?.();
    pages.delete(id);
  }
}

function render() {
  const [first] = tenantState.sandboxes.keys();
  if (!location.hash && first) history.replaceState(null, "", `#${first}`);
  const [place, tab = ""] = location.hash.slice(1).split("/");
  showPage(place, tab);
  sandboxList.show(place);

  const sandbox = tenantState.sandboxes.get(place);
  const held = tenantState.approvals.length;
  waiting.ariaCurrent = place === "approvals" ? "page" : null;
  nodes.ariaCurrent = place === "nodes" ? "page" : null;
  say(count, held ? String(held) : "");
  say(connectionError, tenantState.error && `Cannot reach the server; retrying: ${tenantState.error}`);
  document.title = `${held ? `(${held}) ` : ""}${sandbox ? `${nameOf(sandbox)} · ` : ""}Airlock`;
}

export function run() {
  const { signal } = session.life;
  pages.set("approvals", approvalsPage());
  if (maySeeNodes()) pages.set("nodes", nodesPage());
  fill(document.body, sidebar(), div("stage", connectionError, main), notices);
  tenantState.onchange = render;
  addEventListener("hashchange", render, { signal });
  signal.addEventListener("abort", () => pages.forEach((page) => page.close?.()));
  listenForShortcuts(signal);
  return keepPolling();
}
