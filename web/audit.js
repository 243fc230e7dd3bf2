// The panel that follows a sandbox's audit log, and the page that follows the admin log.

import { follow, mayUse, sleep } from "./api.js";
import { button, confirmed, messageOf } from "./controls.js";
import { div, h, say, span, table } from "./dom.js";
import { address, brief, bytes, moment } from "./format.js";
import { allow } from "./policy.js";

const MAX_ROWS = 1000;
const RETRY_MS = 2000;

/** Fields that have their own column, or are not shown. */
const PLACED = new Set(
  "time seq hash kind verdict method host port path reason allow cursor tenant".split(" "),
);

/** @param {AuditRecord} record */
function details(record) {
  return Object.entries(record)
    .filter(([key, value]) => !PLACED.has(key) && brief(value) !== "")
    .map(([key, value]) =>
      span("field", span("dim", `${key} `), key.startsWith("bytes_") ? bytes(value) : brief(value)),
    );
}

/** It asks first, as rows move under the pointer. @param {string} path @param {string} rule */
function allowButton(path, rule) {
  return button("Allow…", async () => {
    if (
      await confirmed(
        `Allow ${rule}?`,
        "The sandbox will be able to send any of its data to that destination.",
        "Allow",
      )
    )
      await allow(path, rule);
  });
}

/** @param {string} path @param {AuditRecord} record */
function makeRow(path, record) {
  const { verdict, host, reason } = record;
  return h(
    "tr",
    { className: verdict ?? "" },
    h("td", { className: "dim", title: record.time }, moment(record.time)),
    h("td", {}, record.kind),
    h("td", {}, verdict && span("verdict", verdict === "deny" ? "refused" : "allowed")),
    h(
      "td",
      { className: "wide" },
      host && span("field", address(record)),
      ...details(record),
      reason && div("reason", reason),
    ),
    h("td", {}, mayUse() && record.allow && allowButton(path, record.allow)),
  );
}

/** @param {string} path a sandbox's, or empty for the admin log @returns {Panel} */
export function auditPanel(path) {
  const rows = h("tbody");
  const scroller = h(
    "div",
    { className: "scroller log", tabIndex: 0, role: "region", ariaLabel: "Audit log" },
    table(["Time", "Kind", "Verdict", "What", ""], rows),
  );
  const onlyRefusals = h("input", { type: "checkbox" });
  const status = span("dim push");
  let reading = new AbortController();

  /** @param {AuditRecord[]} records */
  function append(records) {
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    rows.append(...records.slice(-MAX_ROWS).map((record) => makeRow(path, record)));
    for (let extra = rows.childElementCount - MAX_ROWS; extra > 0; extra--) rows.firstChild?.remove();
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  async function read() {
    reading.abort();
    const { signal } = (reading = new AbortController());
    const filter = onlyRefusals.checked ? "&verdict=deny" : "";
    const source = path ? `${path}/audit?last=${MAX_ROWS}${filter}&follow` : "/audit/admin?follow";
    rows.replaceChildren();
    for (let after = ""; !signal.aborted; await sleep(RETRY_MS)) {
      try {
        for await (const records of follow(after ? `${source}&after=${after}` : source, signal)) {
          signal.throwIfAborted();
          append(records);
          after = records.at(-1)?.cursor ?? records.at(-1)?.seq ?? after;
          say(status, rows.childElementCount < MAX_ROWS ? "Live" : `Live; the latest ${MAX_ROWS} records`);
        }
        return say(status, "The log has ended");
      } catch (error) {
        if (!signal.aborted) say(status, `Trying again: ${messageOf(error)}`);
      }
    }
  }

  onlyRefusals.onchange = read;
  return {
    element: div(
      "panel",
      div("bar", path && h("label", {}, onlyRefusals, "Refusals only"), status),
      scroller,
    ),
    show(hidden) {
      hidden.onabort = () => reading.abort();
      read();
    },
  };
}

/** A page that is only a log. @param {string} title @param {string} path as for auditPanel
 * @returns {import("./app.js").Page} */
export function logPage(title, path) {
  const panel = auditPanel(path);
  /** @type {AbortController | undefined} */
  let showing;

  function hide() {
    showing?.abort();
    showing = undefined;
  }

  return {
    element: div("page", h("header", {}, h("h1", {}, title)), panel.element),
    show: () => showing ?? panel.show?.((showing = new AbortController()).signal),
    hide,
    close: hide,
  };
}
