// The page of requests that are waiting for approval.
//
// A guest decides when its requests come and go, and could use that to slide one under the pointer. So a card
// never moves by itself: new ones go last, and one that has ended stays in place until the user clears it.

import { call, follow, mayApprove } from "./api.js";
import { button, notify } from "./controls.js";
import { div, h, say, span } from "./dom.js";
import { tenantState, refresh } from "./state.js";
import { address, brief, moment } from "./format.js";

const MAX_CARDS = 200;
const UNKNOWN_OUTCOME = "No longer waiting";

/** @param {Approval} approval @returns {[string, string | undefined]} */
function bodyOf({ body, body_base64, body_size }) {
  if (body_size === null) return ["Body: a stream of unknown size, not shown", undefined];
  if (!body_size) return ["", undefined];
  const size = `Body: ${body_size} ${body_size === 1 ? "byte" : "bytes"}`;
  if (body_base64) return [`${size}, in base64`, body_base64];
  return [body ? size : `${size}, not shown`, body];
}

/** @type {Record<string, string>} */
const OUTCOMES = { approved: "Approved", refused: "Refused", expired: "Expired", withdrawn: "Withdrawn" };

/** How a request ceased to wait, from its sandbox's log. @param {Approval} approval @returns {Promise<string>} */
async function findOutcome({ id, sandbox }) {
  const path = `/sandboxes/${sandbox}/audit?kind=approval&last=${MAX_CARDS * 2}`;
  for await (const records of follow(path, new AbortController().signal))
    for (const { approval, state, by } of records)
      if (approval === id && OUTCOMES[state]) return by ? `${OUTCOMES[state]} by ${by}` : OUTCOMES[state];
  return UNKNOWN_OUTCOME;
}

/** @param {Approval} approval */
function facts({ rule, expires, secrets, refs, overrides }) {
  const all = {
    Rule: rule,
    Expires: moment(expires),
    "Secrets to be sent": secrets,
    "Git refs pushed": refs,
    "A server might read it as": overrides,
  };
  return Object.entries(all)
    .filter(([, value]) => value?.length)
    .flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, brief(value))]);
}

/** @param {Approval} approval */
function contents(approval) {
  const headers = approval.headers?.map(([name, value]) => `${name}: ${value}`).join("\n");
  const [caption, body] = bodyOf(approval);
  return [
    headers && h("pre", { ariaLabel: "Headers" }, headers),
    caption && h("p", { className: "dim" }, caption),
    body && h("pre", { ariaLabel: "Body" }, body),
  ];
}

/** @param {Approval} approval */
function makeCard(approval) {
  const forTask = h("input", { type: "checkbox" });
  const outcome = h("span", { className: "outcome push", role: "status" });
  const controls = h(
    "fieldset",
    { className: "bar", disabled: !mayApprove() },
    button("Approve", () => answer("approve", "Approved"), "primary"),
    button("Refuse", () => answer("refuse", "Refused"), "danger"),
    h("label", {}, forTask, "Also for this method, host and path from now on, with any query or body"),
  );
  const element = h(
    "article",
    { tabIndex: -1 },
    h("a", { href: `#${approval.sandbox}` }, approval.name ?? approval.sandbox),
    h("h2", {}, address(approval)),
    h("dl", {}, ...facts(approval)),
    ...contents(approval),
    // A long body puts the heading out of view.
    div("bar line", span("field subject", address(approval)), outcome),
    controls,
  );

  /** @param {string} how */
  function end(how) {
    if (controls.contains(document.activeElement)) element.focus({ preventScroll: true });
    controls.disabled = true;
    element.className = "ended";
    say(outcome, how);
  }

  /** @param {string} verb @param {string} done */
  async function answer(verb, done) {
    await call("POST", `/approvals/${approval.id}/${verb}`, { scope: forTask.checked ? "task" : "once" });
    end(done);
    await refresh();
  }

  async function endElsewhere() {
    end(UNKNOWN_OUTCOME);
    const found = await findOutcome(approval).catch(() => UNKNOWN_OUTCOME);
    if (outcome.textContent === UNKNOWN_OUTCOME) say(outcome, found);
  }

  return { element, endElsewhere, hasEnded: () => element.className === "ended" };
}

/** @returns {import("./app.js").Page} */
export function approvalsPage() {
  /** @type {Map<string, ReturnType<typeof makeCard>>} */
  const cards = new Map();
  const [pile, status] = [div("cards"), span("dim")];

  let linked = "";

  /** @param {string} wanted the request that a link named, if any */
  function show(wanted = linked) {
    const waiting = new Set(tenantState.approvals.map(({ id }) => id));
    for (const [id, card] of cards) if (!waiting.has(id) && !card.hasEnded()) card.endElsewhere();
    const fresh = tenantState.approvals.filter(({ id }) => !cards.has(id));
    for (const approval of fresh.slice(0, MAX_CARDS - cards.size)) {
      const card = makeCard(approval);
      cards.set(approval.id, card);
      pile.append(card.element);
    }
    if (wanted !== linked) cards.get(wanted)?.element.focus();
    if (wanted !== linked && wanted && !waiting.has(wanted))
      notify("That request is no longer waiting.", "warn");
    linked = wanted;
    const unseen = [...waiting].filter((id) => !cards.has(id)).length;
    say(
      status,
      `${waiting.size || "None"} waiting${unseen ? `; clear the ended ones to see ${unseen} more` : ""}`,
    );
  }

  function clear() {
    for (const [id, card] of cards) {
      if (!card.hasEnded()) continue;
      card.element.remove();
      cards.delete(id);
    }
  }

  const clearNow = button("Clear ended", () => (clear(), show()), "push");
  const header = h("header", { className: "bar line" }, h("h1", {}, "Approvals"), status, clearNow);
  return { element: div("page", header, pile), show, hide: clear };
}
