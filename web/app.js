// The layout, and routing by the URL's fragment: #approvals/REQUEST, #volumes, #admin, #nodes, #log:SANDBOX, or #SANDBOX/TAB.

import { mayManage, maySeeNodes, session, signOut } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { logPage } from "./audit.js";
import { button, notices } from "./controls.js";
import { arrange, div, fill, h, say, span } from "./dom.js";
import { tenantState, keepPolling } from "./state.js";
import { nameOf } from "./format.js";
import { nodesPage } from "./nodes.js";
import { makeSandboxList } from "./sandbox_list.js";
import { sandboxPage } from "./sandbox.js";
import { listenForShortcuts } from "./shortcuts.js";
import { volumesPage } from "./volumes.js";

/** @typedef {{ element: HTMLElement, show(tab: string): void, hide(): void, close?(): void }} Page */

const LOG = "log:";

/** By the first part of the fragment. A hidden page is kept, so that its terminal stays open.
 * @type {Map<string, Page>} */
const pages = new Map();
/** @type {Page | undefined} */
let current;

const sandboxList = makeSandboxList();
const count = span("count");
/** The links to the pages that are not a sandbox's. @type {Map<string, HTMLElement>} */
const entries = new Map();
const connectionError = h("div", { className: "connection-error", role: "alert" });
const main = h("main", { tabIndex: -1 });

const noSandboxes = div(
  "empty",
  h("h1", {}, "No sandboxes"),
  h("p", {}, "Start one with ", h("code", {}, "airlock create"), "."),
);
const auditLink = h("a", {}, "read its audit log");
const noSuchSandbox = div(
  "empty",
  h("h1", {}, "No such sandbox"),
  h("p", {}, "If it has been removed, you can still ", auditLink, "."),
);

function sidebar() {
  const { role, tenant } = session.status;
  return h(
    "aside",
    {},
    div("brand", h("img", { src: "/console/icon.svg", alt: "", width: 24 }), "Airlock"),
    ...entries.values(),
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
  if (place.startsWith(LOG) && !pages.has(place)) {
    const id = place.slice(LOG.length);
    pages.set(place, logPage(`The audit log of ${id}`, `/sandboxes/${encodeURIComponent(id)}`));
  }
  auditLink.href = `#${LOG}${place}`;
  if (current !== pages.get(place)) current?.hide();
  current = pages.get(place);
  arrange(main, [current?.element ?? (place ? noSuchSandbox : noSandboxes)]);
  current?.show(tab);

  for (const [id, page] of pages) {
    if (page === current || entries.has(id) || tenantState.sandboxes.has(id)) continue;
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
  for (const [name, entry] of entries) entry.ariaCurrent = place === name ? "page" : null;
  say(count, held ? String(held) : "");
  say(connectionError, tenantState.error && `Cannot reach the server; retrying: ${tenantState.error}`);
  document.title = `${held ? `(${held}) ` : ""}${sandbox ? `${nameOf(sandbox)} · ` : ""}Airlock`;
}

/** @param {string} place @param {Page} page @param {import("./dom.js").Child[]} label */
function addPage(place, page, ...label) {
  pages.set(place, page);
  entries.set(place, h("a", { href: `#${place}`, className: "entry" }, ...label));
}

export function run() {
  const { signal } = session.life;
  addPage("approvals", approvalsPage(), "Approvals", count);
  addPage("volumes", volumesPage(), "Volumes");
  if (mayManage()) addPage("admin", logPage("Admin log", ""), "Admin log");
  if (maySeeNodes()) addPage("nodes", nodesPage(), "Nodes");
  fill(document.body, sidebar(), div("stage", connectionError, main), notices);
  tenantState.onchange = render;
  addEventListener("hashchange", render, { signal });
  signal.addEventListener("abort", () => pages.forEach((page) => page.close?.()));
  listenForShortcuts(signal);
  return keepPolling();
}
