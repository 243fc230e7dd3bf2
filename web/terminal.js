// A login shell in xterm.js, which is loaded when first needed.

import { connect } from "./api.js";
import { button, isLeaveKey, leaveHint } from "./controls.js";
import { div, say, span } from "./dom.js";

/** A page cannot slow a WebSocket down, so output beyond this backlog is skipped. */
const MAX_BACKLOG = 4 << 20;
const MAX_MESSAGE = 1 << 16;
const OSC_HYPERLINK = 8;

/** @typedef {import("@xterm/xterm").Terminal} Xterm */

/** @param {HTMLElement} screen @param {() => void} leave */
async function openXterm(screen, leave) {
  const [{ Terminal }, { FitAddon }, { Unicode11Addon }] = await Promise.all([
    import("./xterm.mjs"),
    import("./addon-fit.mjs"),
    import("./addon-unicode11.mjs"),
  ]);
  const { fontFamily, backgroundColor, color } = getComputedStyle(screen);
  const theme = { background: backgroundColor, foreground: color };
  const xterm = new Terminal({ fontFamily, fontSize: 13, scrollback: 5000, theme, allowProposedApi: true });
  const fitter = new FitAddon();
  xterm.loadAddon(fitter);
  xterm.loadAddon(new Unicode11Addon());
  xterm.unicode.activeVersion = "11"; // in which an emoji is two cells wide, as the guest counts it
  xterm.parser.registerOscHandler(OSC_HYPERLINK, () => true); // a guest's text is never a link
  xterm.attachCustomKeyEventHandler((event) => {
    if (!isLeaveKey(event)) return true;
    event.preventDefault();
    leave();
    return false;
  });
  xterm.open(screen);
  fitter.fit();
  new ResizeObserver(() => screen.isConnected && fitter.fit()).observe(screen);
  return xterm;
}

/** @param {Xterm} xterm */
function makeWriter(xterm) {
  let backlog = 0;
  let isSkipping = false;
  return (/** @type {Uint8Array} */ output) => {
    if (isSkipping && backlog > 0) return;
    isSkipping = backlog > MAX_BACKLOG;
    if (isSkipping) return xterm.write("\r\n[output came too fast, and some is skipped]\r\n");
    backlog += output.length;
    xterm.write(output, () => (backlog -= output.length));
  };
}

/** Runs a shell, and says how it ended. @param {Xterm} xterm @param {WebSocket} socket */
async function converse(xterm, socket) {
  const size = () => ({ rows: xterm.rows, columns: xterm.cols });
  const write = makeWriter(xterm);
  let ending = "The connection was lost";

  /** @param {Uint8Array} input */
  function type(input) {
    for (let at = 0; at < input.length; at += MAX_MESSAGE) socket.send(input.subarray(at, at + MAX_MESSAGE));
  }

  const argv = ["sh", "-c", 'exec "$SHELL" -l'];
  socket.send(JSON.stringify({ argv, env: { TERM: "xterm-256color" }, terminal: size(), reattach: false }));
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return write(new Uint8Array(data));
    const { event, status, error } = JSON.parse(data);
    if (event === "exit") ending = `The shell exited with ${status}`;
    if (event === "error") ending = error.message;
  };
  const listeners = [
    xterm.onData((text) => type(new TextEncoder().encode(text))),
    xterm.onBinary((text) => type(Uint8Array.from(text, (one) => one.charCodeAt(0)))),
    xterm.onResize(() => socket.send(JSON.stringify({ resize: size() }))),
  ];
  await new Promise((resolve) => (socket.onclose = resolve));
  for (const listener of listeners) listener.dispose();
  return ending;
}

/** @param {string} path @returns {Panel} */
export function terminalPanel(path) {
  const [screen, status] = [div("screen"), span("dim")];
  const toggle = button("Open a shell", () => (socket ? socket.close() : open()));
  /** @type {Xterm | undefined} */
  let xterm;
  /** @type {WebSocket | undefined} */
  let socket;
  let isRunning = false;

  async function open() {
    xterm ??= await openXterm(screen, () => toggle.focus());
    socket = await connect(`${path}/terminal`);
    xterm.reset();
    xterm.options.disableStdin = false;
    xterm.focus();
    say(toggle, "Close the shell");
    say(status, "");
    converse(xterm, socket).then((ending) => {
      socket = undefined;
      say(toggle, "Open a shell");
      say(status, ending);
    });
  }

  return {
    element: div("panel", div("bar", toggle, status, leaveHint()), div("terminal-frame", screen)),
    update({ state }) {
      isRunning = state === "running";
      if (!socket || !xterm) return;
      xterm.options.disableStdin = !isRunning;
      say(status, isRunning ? "" : `The sandbox is ${state}; resume it to type`);
    },
    show() {
      // Viewing this tab must not resume the sandbox.
      if (socket) xterm?.focus();
      else if (isRunning && !xterm) toggle.click();
    },
    close() {
      socket?.close();
      xterm?.dispose();
    },
  };
}
