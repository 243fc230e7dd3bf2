// Polls the server for the tenant's sandboxes and pending approvals, which every page shows.

import { list, session, sleep } from "./api.js";
import { messageOf } from "./controls.js";
import { h } from "./dom.js";

const INTERVAL_MS = 1500;

export const tenantState = {
  /** @type {Map<string, Sandbox>} */
  sandboxes: new Map(),
  /** @type {Approval[]} */
  approvals: [],
  /** Why the last poll failed, or empty. */
  error: "",
  onchange() {},
};

/** @param {string} id a sandbox's */
export const linkTo = (id) => h("a", { href: `#${id}` }, tenantState.sandboxes.get(id)?.name ?? id);

let polledAt = 0;
let latest = Promise.resolve();

/** @param {Sandbox[]} sandboxes */
function storeSandboxes(sandboxes) {
  const seconds = (performance.now() - polledAt) / 1000;
  for (const sandbox of sandboxes) {
    const before = tenantState.sandboxes.get(sandbox.id)?.usage ?? sandbox.usage;
    sandbox.load = Math.max(sandbox.usage.cpu_seconds - before.cpu_seconds, 0) / seconds;
  }
  tenantState.sandboxes = new Map(sandboxes.map((sandbox) => [sandbox.id, sandbox]));
  polledAt = performance.now();
}

async function poll() {
  try {
    // While the page is hidden, only the number of approvals in its title is needed.
    if (!document.hidden || !polledAt)
      storeSandboxes(await list("/sandboxes", "sandboxes", { usage: "true" }));
    tenantState.approvals = await list("/approvals", "approvals");
    tenantState.error = "";
  } catch (error) {
    tenantState.error = messageOf(error);
  }
  if (!session.life.signal.aborted) tenantState.onchange();
}

/** Polls run one at a time, so that an old answer never replaces a newer one. */
export const refresh = () => (latest = latest.then(poll).catch(reportError));

export async function keepPolling() {
  document.addEventListener("visibilitychange", refresh, { signal: session.life.signal });
  while (!session.life.signal.aborted) {
    await refresh();
    await sleep(INTERVAL_MS);
  }
}
