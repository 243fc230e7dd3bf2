// Buttons, confirmation dialogs and notifications.

import { div, h } from "./dom.js";

const NOTICE_MS = 8000;

export const notices = h("div", { className: "notices", role: "status" });

/** @param {string} text */
export function notify(text, tone = "") {
  const notice = div(tone, text);
  notices.append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** The button ignores presses while its action runs, and reports a failure.
 * @param {string} label @param {() => unknown} action */
export function button(label, action, className = "") {
  const element = h("button", { type: "button", className }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      notify(messageOf(error), "bad");
    }
    element.ariaBusy = null;
  };
  return element;
}

/** Enter in the field presses the button. @param {HTMLInputElement} field @param {HTMLElement} submit */
export function submitOnEnter(field, submit) {
  field.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) submit.click();
  };
}

/** @param {string} title @param {string} consequence @param {string} verb @returns {Promise<boolean>} */
export function confirmed(title, consequence, verb) {
  const cancel = button("Cancel", () => dialog.close());
  const proceed = button(verb, () => dialog.close(verb), "primary");
  const dialog = h(
    "dialog",
    { ariaLabel: title },
    h("h2", {}, title),
    h("p", {}, consequence),
    div("bar end", cancel, proceed),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === verb);
    };
  });
}

/** For what takes every key, Tab too. @param {KeyboardEvent} event */
export const isLeaveKey = (event) => event.key === "Escape" && event.shiftKey;

export const leaveHint = () =>
  h("span", { className: "dim push" }, h("kbd", {}, "Shift+Esc"), " gives the keyboard back");
