// Draws a tab's frames, and passes it the pointer and the keyboard.

import { isLeaveKey } from "./controls.js";
import { div, h } from "./dom.js";

const JPEG_IN_BASE64 = "/9j/";
const MAX_SIDE = 4096;
const MOVE_INTERVAL_MS = 50;
const BUTTONS = ["left", "middle", "right"];

/** @typedef {(method: string, params: object) => void} Send */

/** The guest runs Linux, so a Mac's Command counts as Control. @param {KeyboardEvent | MouseEvent} event */
const modifiersOf = (event) =>
  +event.altKey | (+(event.ctrlKey || event.metaKey) << 1) | (+event.shiftKey << 3);

/** @param {KeyboardEvent} event */
function typedBy(event) {
  const isShortcut = event.metaKey || (event.ctrlKey && !event.getModifierState("AltGraph"));
  if (isShortcut) return "";
  return event.key === "Enter" ? "\r" : [...event.key].length === 1 ? event.key : "";
}

/** A text area, so that input methods work. Control+V pastes the guest's own clipboard, never the person's.
 * @param {HTMLTextAreaElement} pad
 * @param {Send} send @param {() => void} leave */
function passKeys(pad, send, leave) {
  pad.onkeydown = pad.onkeyup = (event) => {
    const { key, code, keyCode, isComposing } = event;
    if (isComposing || ["Dead", "Process", "Unidentified"].includes(key)) return;
    event.preventDefault();
    if (isLeaveKey(event)) return leave();
    const text = event.type === "keydown" ? typedBy(event) : "";
    const type = event.type === "keyup" ? "keyUp" : text ? "keyDown" : "rawKeyDown";
    const modifiers = modifiersOf(event) & (text ? 8 : 15);
    send("Input.dispatchKeyEvent", { type, key, code, text, modifiers, windowsVirtualKeyCode: keyCode });
  };

  function insert() {
    if (pad.value) send("Input.insertText", { text: pad.value });
    pad.value = "";
  }
  pad.onpaste = (event) => event.preventDefault();
  pad.addEventListener("compositionend", insert);
  pad.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || insert());
}

/** @param {HTMLElement} pad @param {Send} send @param {(event: MouseEvent) => object} locate */
function passPointer(pad, send, locate) {
  let movedAt = 0;

  /** @param {string} type @param {MouseEvent} event @param {object} more */
  function pass(type, event, more) {
    const { buttons } = event;
    send("Input.dispatchMouseEvent", {
      type,
      buttons,
      modifiers: modifiersOf(event),
      ...locate(event),
      ...more,
    });
  }

  pad.onpointerdown = ({ pointerId }) => pad.setPointerCapture(pointerId);
  pad.onmousedown = pad.onmouseup = (event) => {
    event.preventDefault();
    pad.focus();
    const type = event.type === "mousedown" ? "mousePressed" : "mouseReleased";
    pass(type, event, { button: BUTTONS[event.button], clickCount: event.detail });
  };
  pad.onmousemove = (event) => {
    if (event.timeStamp - movedAt < MOVE_INTERVAL_MS) return;
    movedAt = event.timeStamp;
    pass("mouseMoved", event, { button: event.buttons & 1 ? "left" : "none" });
  };
  pad.onwheel = (event) => {
    event.preventDefault();
    pass("mouseWheel", event, { deltaX: event.deltaX, deltaY: event.deltaY });
  };
  pad.oncontextmenu = (event) => event.preventDefault();
}

/** @param {unknown} data */
async function decode(data) {
  if (typeof data !== "string" || !data.startsWith(JPEG_IN_BASE64)) throw new Error("that is no JPEG");
  return createImageBitmap(new Blob([Uint8Array.from(atob(data), (one) => one.charCodeAt(0))]));
}

/** @param {Send} send @param {() => void} leave */
export function makeScreen(send, leave) {
  const canvas = h("canvas", { role: "img", ariaLabel: "The sandbox's browser" });
  const pad = h("textarea", {
    ariaLabel: "Input for the sandbox's browser",
    hidden: true,
    spellcheck: false,
  });
  let pageWidth = 0;
  /** @type {any} */
  let newest;
  let isDrawing = false;

  /** The picture is scaled to fit, at the top and in the middle. @param {MouseEvent} event */
  function locate({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const shownWidth = Math.min(width, (height * canvas.width) / canvas.height);
    const scale = pageWidth / shownWidth;
    return { x: (clientX - left - (width - shownWidth) / 2) * scale, y: (clientY - top) * scale };
  }

  /** @param {any} frame */
  async function paint({ data, metadata }) {
    const picture = await decode(data).catch(() => null);
    if (picture && Math.max(picture.width, picture.height) <= MAX_SIDE) {
      Object.assign(canvas, { width: picture.width, height: picture.height });
      canvas.getContext("2d")?.drawImage(picture, 0, 0);
      pageWidth = Number.isFinite(metadata?.deviceWidth) ? metadata.deviceWidth : picture.width;
    }
    picture?.close();
  }

  /** Frames that come faster than they can be drawn are skipped. @param {any} frame */
  async function draw(frame) {
    newest = frame;
    if (isDrawing) return;
    isDrawing = true;
    for (let drawn; drawn !== newest;) await paint((drawn = newest));
    isDrawing = false;
  }

  passKeys(pad, send, leave);
  passPointer(pad, send, locate);
  return { element: div("remote", canvas, pad), pad, draw, clear: () => (canvas.width = 0) };
}
