// The tabs of a guest's browser, and the one that is being watched.

import { sleep } from "./api.js";
import { textOf } from "./cdp.js";

const MAX_TABS = 100;
const RETRY_MS = 500;
const SCREENCAST = { format: "jpeg", quality: 70, maxWidth: 1920, maxHeight: 1920 };

export class Tabs {
  /** Their addresses by id, oldest first. No event tells of a new title. @type {Map<string, string>} */
  all = new Map();
  watched = "";
  /** Whether to go to whichever tab opens, moves or comes to the front. A popup of the watched one is always followed. */
  follows = true;
  onchange() {}
  /** Gets a promise that the page has answered, or is no longer watched. @type {(answered: Promise<unknown>) => void} */
  onattach = () => {};
  /** @type {(value?: unknown) => void} */
  #ondetach = () => {};
  /** @type {string | undefined} */
  #session;
  /** Those found in the background since one was last seen in front. @type {Set<string>} */
  #behind = new Set();

  /** @param {import("./cdp.js").Cdp} cdp */
  constructor(cdp) {
    this.cdp = cdp;
    cdp.listeners.set("Target.targetCreated", ({ targetInfo }) => this.#note(targetInfo));
    cdp.listeners.set("Target.targetInfoChanged", ({ targetInfo }) => this.#note(targetInfo));
    cdp.listeners.set("Target.targetDestroyed", ({ targetId }) => this.#forget(targetId));
    this.on("Page.screencastVisibilityChanged", ({ visible }) => this.#findFront(visible));
    cdp.send("Target.setDiscoverTargets", { discover: true });
  }

  /** @param {any} info */
  #note(info) {
    const [id, url] = [textOf(info?.targetId), textOf(info?.url)];
    const [isNew, before] = [!this.all.has(id), this.all.get(id)];
    if (info?.type !== "page" || (isNew && this.all.size === MAX_TABS)) return;
    this.all.set(id, url);
    const isPopup = isNew && info.openerId === this.watched;
    if (!this.watched || isPopup || (this.follows && url !== before)) this.watch(id);
    this.onchange();
  }

  /** @param {string} id */
  #forget(id) {
    this.#behind.delete(id);
    if (this.all.delete(id) && id === this.watched) this.watch([...this.all.keys()].at(-1) ?? "");
    this.onchange();
  }

  /** Only a tab in front is drawn, and only watching one tells whether it is. @param {unknown} isVisible */
  #findFront(isVisible) {
    if (isVisible) return this.#behind.clear();
    this.#behind.add(this.watched);
    const untried = [...this.all.keys()].findLast((id) => !this.#behind.has(id));
    if (untried && this.follows) this.watch(untried);
  }

  /** @param {string} targetId */
  bringToFront(targetId = this.watched) {
    this.cdp.send("Target.activateTarget", { targetId });
    this.watch(targetId);
  }

  /** @param {string} targetId */
  async watch(targetId) {
    if (targetId === this.watched) return;
    if (this.#session) this.cdp.send("Target.detachFromTarget", { sessionId: this.#session });
    this.#session = undefined;
    this.#ondetach();
    this.watched = targetId;
    this.onchange();

    // If this fails the tab has closed, and an event will say so.
    const attached = await this.cdp
      .call("Target.attachToTarget", { targetId, flatten: true })
      .catch(() => null);
    const sessionId = textOf(attached?.sessionId);
    if (!sessionId) return;
    if (this.watched !== targetId || this.#session) {
      this.cdp.send("Target.detachFromTarget", { sessionId });
      return;
    }
    this.#session = sessionId;
    const detached = new Promise((resolve) => (this.#ondetach = resolve));
    this.onattach(Promise.race([this.call("Page.enable").catch(() => null), detached]));
    this.#startScreencast(sessionId);
  }

  /** The browser refuses while the page navigates. @param {string} sessionId */
  async #startScreencast(sessionId) {
    while (this.#session === sessionId && this.cdp.socket.readyState === WebSocket.OPEN) {
      if (await this.call("Page.startScreencast", SCREENCAST).catch(() => null)) return;
      await sleep(RETRY_MS);
    }
  }

  /** Listens to the watched tab. @param {string} name @param {(event: any) => void} listener */
  on(name, listener) {
    this.cdp.listeners.set(
      name,
      (event, session) => this.#session && session === this.#session && listener(event),
    );
  }

  /** @param {string} method */
  send(method, params = {}) {
    if (this.#session) this.cdp.send(method, params, this.#session);
  }

  /** @param {string} method */
  async call(method, params = {}) {
    if (!this.#session) throw new Error("no tab is being watched yet");
    return this.cdp.call(method, params, this.#session);
  }
}
