// Calls to the /v1 API with the session's token. src/api/console/tokens.h says why it is not a cookie.

const TOKEN = "airlock-session";

export const session = {
  /** @type {Status} */
  status: { tenant: "", role: "approver" },
  /** Aborts when the server no longer knows the session. */
  life: new AbortController(),
};

export const mayUse = () => session.status.role !== "approver";
export const mayApprove = () => session.status.role !== "agent";
export const mayManage = () => mayUse() && mayApprove();
export const maySeeNodes = () => session.status.fleet === true && session.status.role === "operator";

/** @param {string} method @param {string} path @param {RequestInit} options */
async function send(method, path, options, token = sessionStorage.getItem(TOKEN)) {
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const response = await fetch(`/v1${path}`, { method, headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("the server does not answer; if it was restarted, run `airlock console` for a new link");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const error = new Error(answer?.error?.message ?? `the server answered ${response.status}`);
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN)) session.life.abort(error);
  throw error;
}

/** A body that is a string is JSON already.
 * @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, path, body) {
  const response = await send(method, path, { body: typeof body === "string" ? body : JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

/** Every page of a list. @param {string} path @param {string} key @returns {Promise<any[]>} */
export async function list(path, key, options = {}) {
  const query = new URLSearchParams({ ...options, limit: "1000" });
  for (const items = []; ;) {
    const page = await call("GET", `${path}?${query}`);
    items.push(...page[key]);
    if (!page.next) return items;
    query.set("after", page.next);
  }
}

/** Reads a JSON Lines response, in batches as they arrive.
 * @param {string} path @param {AbortSignal} signal @returns {AsyncGenerator<any[]>} */
export async function* follow(path, signal) {
  const { body } = await send("GET", path, { signal });
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}

/** @param {string} path @returns {Promise<WebSocket>} */
export async function connect(path) {
  const { token } = await call("POST", "/console/tickets");
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/v1${path}?console_ticket=${token}`);
  socket.binaryType = "arraybuffer";
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new Error("the sandbox did not accept the connection"));
  });
}

/** @param {string} link the token in one */
export async function signIn(link) {
  const response = await send("POST", "/console/sessions", {}, link);
  keepToken((await response.json()).token);
}

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

export const hasSignedIn = () => sessionStorage.getItem(TOKEN) !== null;

export async function signOut() {
  const outcome = await call("DELETE", "/console/session").then(
    () => "you have signed out",
    () => "this tab has forgotten its session, but the server could not be told to end it",
  );
  sessionStorage.clear();
  session.life.abort(new Error(outcome));
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
