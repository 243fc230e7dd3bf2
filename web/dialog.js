// A page's alert, confirm or prompt, which no frame of the live view shows.

import { call, sleep } from "./api.js";
import { textOf } from "./cdp.js";
import { button } from "./controls.js";
import { h, say, span } from "./dom.js";

const PATIENCE_MS = 1000;

/** @typedef {(accept: boolean, text: string) => unknown} Answer */

/** @param {() => void} done runs after an answer */
export function makeDialogBar(done) {
  const [message, reply] = [span(""), h("input", { ariaLabel: "Reply" })];
  /** @type {Answer} */
  let answer = () => null;
  const answerWith = (/** @type {boolean} */ accept) => () => {
    done();
    return answer(accept, reply.value);
  };
  const controls = h(
    "fieldset",
    { className: "bar push" },
    reply,
    button("OK", answerWith(true)),
    button("Cancel", answerWith(false)),
  );
  const element = h("div", { className: "bar", role: "alert", hidden: true }, message, controls);
  return {
    element,
    controls,
    /** @param {any} dialog @param {Answer} how */
    open(dialog, how) {
      answer = how;
      say(message, `The page says: ${textOf(dialog.message, 300).replace(/\s+/g, " ")}`);
      Object.assign(reply, { hidden: dialog.type !== "prompt", value: textOf(dialog.defaultPrompt) });
      element.hidden = false;
    },
    close: () => (element.hidden = true),
  };
}

/** The browser tells a client nothing of a dialog that is older than its session, and the page does not answer
 * until that has closed. So if the page is slow, the guest's own client is asked.
 * @param {ReturnType<typeof makeDialogBar>} bar @param {string} path @param {string} target
 * @param {Promise<unknown>} answered settles when the page answers, or is no longer watched */
export async function showEarlierDialog(bar, path, target, answered) {
  /** @type {Answer} */
  const answer = (accept, text) => call("POST", `${path}/browser/dialog`, { target, accept, text });
  let isWaiting = true;
  const over = answered.then(() => (isWaiting = false));
  await sleep(PATIENCE_MS);
  if (!isWaiting) return;
  const dialog = await call("POST", `${path}/browser/dialog`, { target });
  if (!isWaiting || !dialog.open) return;
  bar.open({ ...dialog, defaultPrompt: dialog.default }, answer);
  await over;
  bar.close();
}
