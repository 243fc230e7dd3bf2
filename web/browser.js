// The live view of a sandbox's browser, which a person can take over.

import { connect } from "./api.js";
import { Cdp, textOf } from "./cdp.js";
import { button, leaveHint, messageOf, submitOnEnter } from "./controls.js";
import { div, fill, h, plain, say, span } from "./dom.js";
import { makeScreen } from "./screen.js";
import { Tabs } from "./tabs.js";

/** @param {string} url */
const labelOf = (url) => plain(url.replace(/^https?:\/\//, "").slice(0, 60)) || "New tab";

/** @param {Tabs} tabs */
async function goBack(tabs) {
  const { entries, currentIndex } = await tabs.call("Page.getNavigationHistory");
  const entryId = entries?.[currentIndex - 1]?.id;
  if (entryId !== undefined) await tabs.call("Page.navigateToHistoryEntry", { entryId });
}

/** The tabs, the address, and what moves it. @param {() => Tabs | undefined} current */
function makeToolbar(current) {
  const picker = h("select", { ariaLabel: "Tab" });
  const address = h("input", { className: "address", ariaLabel: "Address", spellcheck: false });
  const go = button("Go", async () => {
    const url = /^[a-z]+:(?!\d)/i.test(address.value) ? address.value : `https://${address.value}`;
    const problem = textOf((await current()?.call("Page.navigate", { url }))?.errorText, 100);
    if (problem) throw new Error(`the page did not load: ${problem}`);
  });
  const back = button("Back", () => {
    const tabs = current();
    return tabs && goBack(tabs);
  });
  let shownUrl = "";

  submitOnEnter(address, go);
  picker.onchange = () => current()?.bringToFront(picker.value);
  return {
    parts: [picker, back, address, go],
    /** @param {boolean} isDriving */
    update(isDriving) {
      const { all = new Map(), watched = "" } = current() ?? {};
      fill(picker, ...[...all].map(([value, url]) => h("option", { value }, labelOf(url))));
      picker.value = watched;
      const url = all.get(watched) ?? "";
      if (url !== shownUrl || !isDriving) address.value = plain((shownUrl = url));
      address.readOnly = back.disabled = go.disabled = !isDriving;
    },
  };
}

/** A page's alert, confirm or prompt, which no frame shows. @param {(answer: object) => void} answer */
function makeDialogBar(answer) {
  const [message, reply] = [span(""), h("input", { ariaLabel: "Reply" })];
  const controls = h(
    "fieldset",
    { className: "bar push" },
    reply,
    button("OK", () => answer({ accept: true, promptText: reply.value })),
    button("Cancel", () => answer({ accept: false })),
  );
  const element = h("div", { className: "bar", role: "alert", hidden: true }, message, controls);
  return {
    element,
    controls,
    /** @param {any} dialog */
    open(dialog) {
      say(message, `The page says: ${textOf(dialog.message, 300).replace(/\s+/g, " ")}`);
      Object.assign(reply, { hidden: dialog.type !== "prompt", value: textOf(dialog.defaultPrompt) });
      element.hidden = false;
    },
    close: () => (element.hidden = true),
  };
}

/** @param {string} path @returns {Panel} */
export function browserPanel(path) {
  /** @type {Tabs | undefined} */
  let tabs;
  /** Aborts to hang up. @type {AbortController | undefined} */
  let viewing;
  let isDriving = false;
  let drawnTab = "";

  const toggle = button("Take over", () => drive(!isDriving), "primary");
  const [status, hint] = [h("span", { className: "dim", role: "status" }), leaveHint()];
  const toolbar = makeToolbar(() => tabs);
  const dialog = makeDialogBar((answer) => {
    tabs?.send("Page.handleJavaScriptDialog", answer);
    screen.pad.focus();
  });
  const paste = button("Paste from my clipboard", async () => {
    tabs?.send("Input.insertText", { text: await navigator.clipboard.readText() });
    screen.pad.focus();
  });
  const screen = makeScreen(
    (method, params) => tabs?.send(method, params),
    () => toggle.focus(),
  );

  function render() {
    if (drawnTab !== (tabs?.watched ?? "")) {
      screen.clear();
      dialog.close();
    }
    drawnTab = tabs?.watched ?? "";
    toolbar.update(isDriving);
    toggle.disabled = !tabs;
    screen.pad.hidden = paste.hidden = hint.hidden = dialog.controls.disabled = !isDriving;
    say(toggle, isDriving ? "Hand back" : "Take over");
    if (tabs) say(status, isDriving ? "The sandbox can read what you type" : "Watching");
  }

  /** @param {boolean} wanted */
  function drive(wanted) {
    isDriving = wanted;
    if (tabs) tabs.follows = !wanted;
    render();
    if (!wanted) return;
    tabs?.bringToFront();
    screen.pad.focus();
  }

  /** @param {Tabs} source */
  function listen(source) {
    source.onchange = render;
    source.on("Page.javascriptDialogOpening", dialog.open);
    source.on("Page.javascriptDialogClosed", dialog.close);
    source.on("Page.screencastFrame", (frame) => {
      screen.draw(frame);
      source.send("Page.screencastFrameAck", { sessionId: frame.sessionId });
    });
  }

  /** @param {AbortSignal} hangup */
  async function view(hangup) {
    say(status, "Connecting…");
    const cdp = new Cdp(await connect(`${path}/browser/cdp`));
    if (hangup.aborted) return cdp.socket.close();
    listen((tabs = new Tabs(cdp)));
    render();
    await Promise.race([cdp.closed, new Promise((resolve) => (hangup.onabort = resolve))]);
    cdp.socket.close();
    tabs = undefined;
    drive(false);
  }

  render();
  return {
    element: div(
      "panel",
      div("bar", toggle, ...toolbar.parts),
      screen.element,
      dialog.element,
      div("bar", status, paste, hint),
    ),
    show(hidden) {
      hidden.onabort = () => viewing?.abort();
    },
    // Connects only if the sandbox is running, so that viewing this tab does not resume it.
    update({ state }) {
      if (state !== "running") {
        viewing?.abort();
        say(status, `The sandbox is ${state}`);
      } else if (!viewing) {
        viewing = new AbortController();
        view(viewing.signal)
          .catch((error) => say(status, `Trying again: ${messageOf(error)}`))
          .finally(() => (viewing = undefined));
      }
    },
  };
}
