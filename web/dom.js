// Helpers that build DOM elements. Every string is inserted as text, never as markup.

/** @typedef {Node | string | false | null | undefined} Child */

/** Characters that cannot be seen, or that reorder their neighbours. Tabs and line ends are left alone. */
const UNSEEN = /((?:(?![\t\n])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+)/u;
const MAX_MARKS = 1000;

/** @param {string} characters */
const spell = (characters) =>
  [...characters].map((one) => `\\u{${one.codePointAt(0)?.toString(16)}}`).join("");

/** Spells out what cannot be seen, for places that take no elements. @param {string} text */
export const plain = (text) => text.replace(new RegExp(UNSEEN, "gu"), spell);

/** @param {Child} child @returns {(Node | string)[]} */
function nodesOf(child) {
  if (typeof child !== "string") return child ? [child] : [];
  const parts = child.split(UNSEEN);
  if (parts.length > 2 * MAX_MARKS) return [plain(child)];
  return parts.map((part, index) => (index % 2 ? h("mark", {}, spell(part)) : part));
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap(nodesOf));
}

/** Sets the text only if it differs, so that a selection in it survives.
 * @param {Element} element @param {string} text */
export function say(element, text) {
  if (element.textContent !== plain(text)) fill(element, text);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {NoInfer<HTMLElementTagNameMap[Tag]>}
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  fill(element, ...children);
  return Object.assign(element, properties);
}

/** @param {string} className @param {Child[]} children */
export const div = (className, ...children) => h("div", { className }, ...children);

/** @param {string} className @param {Child[]} children */
export const span = (className, ...children) => h("span", { className }, ...children);

/** @param {string[]} headings @param {HTMLElement} rows */
export const table = (headings, rows) =>
  h("table", {}, h("thead", {}, h("tr", {}, ...headings.map((text) => h("th", {}, text)))), rows);

/** Sets the children without moving those that are in place, since a moved element loses the focus.
 * @param {Element} parent @param {Element[]} children */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
