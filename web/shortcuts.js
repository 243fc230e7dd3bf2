// Keyboard shortcuts. They only navigate: none of them changes anything.

/** @param {string} selector @returns {HTMLElement[]} */
const all = (selector) => [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(selector))];

/** @param {HTMLElement | undefined} element */
function visit(element) {
  element?.focus();
  element?.click();
}

/** @param {number} by */
function step(by) {
  const entries = all(".sandbox-list a");
  visit(entries[entries.findIndex((entry) => entry.ariaCurrent) + by]);
}

function showApprovals() {
  location.hash = "approvals";
  all("main")[0].focus();
}

/** @type {Map<string, () => void>} */
const SHORTCUTS = new Map([
  ["j", () => step(1)],
  ["k", () => step(-1)],
  ["a", showApprovals],
  ["/", () => visit(all(".sandbox-list input")[0])],
]);
for (let tab = 1; tab <= 6; tab++) SHORTCUTS.set(String(tab), () => visit(all(".tabs a")[tab - 1]));

/** @param {KeyboardEvent} event */
function onKey(event) {
  const action = SHORTCUTS.get(event.key);
  const isTyping = document.activeElement?.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

/** @param {AbortSignal} signal */
export const listenForShortcuts = (signal) => addEventListener("keydown", onKey, { signal });
