// A client for the Chrome DevTools Protocol. The guest controls the browser, so an answer may be missing or malformed.

const MAX_MESSAGE = 16 << 20;

/** @param {unknown} data @returns {any} */
function parse(data) {
  try {
    return (typeof data === "string" && data.length <= MAX_MESSAGE && JSON.parse(data)) || {};
  } catch {
    return {};
  }
}

export class Cdp {
  /** @type {Map<string, (event: any, session: unknown) => void>} */
  listeners = new Map();
  /** @type {Map<number, (message: any) => void>} */
  #waiting = new Map();
  #lastId = 0;

  /** @param {WebSocket} socket */
  constructor(socket) {
    this.socket = socket;
    socket.onmessage = ({ data }) => this.#receive(parse(data));
    this.closed = new Promise((resolve) => (socket.onclose = resolve)).then(() => {
      for (const settle of this.#waiting.values()) settle({ error: { message: "the connection was cut" } });
    });
  }

  /** @param {any} message */
  #receive(message) {
    this.#waiting.get(message.id)?.(message);
    this.#waiting.delete(message.id);
    this.listeners.get(message.method)?.(message.params ?? {}, message.sessionId);
  }

  /** For when the answer does not matter. @param {string} method @param {string} [sessionId] */
  send(method, params = {}, sessionId) {
    if (this.socket.readyState !== WebSocket.OPEN) return false;
    this.socket.send(JSON.stringify({ id: ++this.#lastId, method, params, sessionId }));
    return true;
  }

  /** @param {string} method @param {string} [sessionId] @returns {Promise<any>} */
  async call(method, params = {}, sessionId) {
    if (!this.send(method, params, sessionId)) throw new Error("the browser is not connected");
    const { result, error } = await new Promise((resolve) => this.#waiting.set(this.#lastId, resolve));
    if (error) throw new Error(`the browser says: ${textOf(error.message)}`);
    return result ?? {};
  }
}

/** Whatever the guest sent, as a string of bounded length. @param {unknown} value */
export const textOf = (value, limit = 2000) => (typeof value === "string" ? value.slice(0, limit) : "");
