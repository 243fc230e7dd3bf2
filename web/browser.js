// The live view of a sandbox's browser, which a person can take over.

import { connect } from "./api.js";
import { Cdp, textOf } from "./cdp.js";
import { button, leaveHint, messageOf, notify, submitOnEnter } from "./controls.js";
import { makeDialogBar, showEarlierDialog } from "./dialog.js";
import { div, fill, h, plain, say } from "./dom.js";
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

/** The browser asks for a Basic sign-in outside the page, so the picture is only blank. @param {Tabs} tabs */
async function asksForPassword(tabs) {
  const expression = `location.protocol == "chrome-error:" && performance.getEntriesByType("navigation")[0].responseStatus`;
  return (await tabs.call("Runtime.evaluate", { expression }).catch(() => null))?.result?.value === 401;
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
  const dialog = makeDialogBar(() => screen.pad.focus());
  const passwordNote = h(
    "div",
    { className: "bar", role: "alert", hidden: true },
    "This site asks for a Basic sign-in, which cannot be typed here. Give the sandbox a secret with --to HOST=basic:USER.",
  );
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
      passwordNote.hidden = true;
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
    const checkForPassword = async () => (passwordNote.hidden = !(await asksForPassword(source)));
    source.onattach = (answered) => {
      showEarlierDialog(dialog, path, source.watched, answered).catch((error) =>
        notify(`The page does not answer, and may have a dialog open: ${messageOf(error)}`, "bad"),
      );
      checkForPassword();
    };
    source.on("Page.loadEventFired", checkForPassword);
    source.on("Page.javascriptDialogOpening", (opened) =>
      dialog.open(opened, (accept, promptText) =>
        source.send("Page.handleJavaScriptDialog", { accept, promptText }),
      ),
    );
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
      passwordNote,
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
