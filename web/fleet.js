// The tenant's sandboxes and waiting requests, kept fresh.

import { list, session, sleep } from "./api.js";
import { messageOf } from "./controls.js";

const INTERVAL_MS = 1500;

export const fleet = {
  /** @type {Map<string, Sandbox>} */
  sandboxes: new Map(),
  /** @type {Approval[]} */
  approvals: [],
  /** Why the rest is out of date, if it is. */
  trouble: "",
  onchange() {},
};

let lookedAt = 0;
let latest = Promise.resolve();

/** @param {Sandbox[]} sandboxes */
function take(sandboxes) {
  const seconds = (performance.now() - lookedAt) / 1000;
  for (const sandbox of sandboxes) {
    const before = fleet.sandboxes.get(sandbox.id)?.usage ?? sandbox.usage;
    sandbox.load = Math.max(sandbox.usage.cpu_seconds - before.cpu_seconds, 0) / seconds;
  }
  fleet.sandboxes = new Map(sandboxes.map((sandbox) => [sandbox.id, sandbox]));
  lookedAt = performance.now();
}

async function look() {
  try {
    // Out of sight, only the count in the title matters.
    if (!document.hidden || !lookedAt) take(await list("/sandboxes", "sandboxes", { usage: "true" }));
    fleet.approvals = await list("/approvals", "approvals");
    fleet.trouble = "";
  } catch (error) {
    fleet.trouble = messageOf(error);
  }
  if (!session.life.signal.aborted) fleet.onchange();
}

/** Looks take turns, so that an old answer never follows a new one. */
export const refresh = () => (latest = latest.then(look).catch(reportError));

export async function keepFresh() {
  document.addEventListener("visibilitychange", refresh, { signal: session.life.signal });
  while (!session.life.signal.aborted) {
    await refresh();
    await sleep(INTERVAL_MS);
  }
}
