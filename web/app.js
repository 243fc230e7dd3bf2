// The frame, and what the address shows in it: #approvals, or #SANDBOX/TAB.

import { session, signOut } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { button, notices } from "./controls.js";
import { arrange, div, fill, h, say, span } from "./dom.js";
import { fleet, keepFresh } from "./fleet.js";
import { nameOf } from "./format.js";
import { makeRoster } from "./roster.js";
import { sandboxPage } from "./sandbox.js";
import { listenForShortcuts } from "./shortcuts.js";

/** @typedef {{ element: HTMLElement, show(tab: string): void, hide(): void, close?(): void }} Page */

/** By the first part of the address. A page is kept out of sight, so that its shell lives on.
 * @type {Map<string, Page>} */
const pages = new Map();
/** @type {Page | undefined} */
let current;

const roster = makeRoster();
const count = span("count");
const waiting = h("a", { href: "#approvals", className: "entry" }, "Approvals", count);
const trouble = h("div", { className: "trouble", role: "alert" });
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
    roster.element,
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
  const sandbox = fleet.sandboxes.get(place);
  if (sandbox && !pages.has(place)) pages.set(place, sandboxPage(sandbox));
  if (current !== pages.get(place)) current?.hide();
  current = pages.get(place);
  arrange(main, [current?.element ?? (place ? noSuchSandbox : noSandboxes)]);
  current?.show(tab);

  for (const [id, page] of pages) {
    if (page === current || id === "approvals" || fleet.sandboxes.has(id)) continue;
    page.close?.();
    pages.delete(id);
  }
}

function render() {
  const [first] = fleet.sandboxes.keys();
  if (!location.hash && first) history.replaceState(null, "", `#${first}`);
  const [place, tab = ""] = location.hash.slice(1).split("/");
  showPage(place, tab);
  roster.show(place);

  const sandbox = fleet.sandboxes.get(place);
  const held = fleet.approvals.length;
  waiting.ariaCurrent = place === "approvals" ? "page" : null;
  say(count, held ? String(held) : "");
  say(trouble, fleet.trouble && `Out of touch with the server, and trying again: ${fleet.trouble}`);
  document.title = `${held ? `(${held}) ` : ""}${sandbox ? `${nameOf(sandbox)} · ` : ""}Airlock`;
}

export function run() {
  const { signal } = session.life;
  pages.set("approvals", approvalsPage());
  fill(document.body, sidebar(), div("stage", trouble, main), notices);
  fleet.onchange = render;
  addEventListener("hashchange", render, { signal });
  signal.addEventListener("abort", () => pages.forEach((page) => page.close?.()));
  listenForShortcuts(signal);
  return keepFresh();
}
