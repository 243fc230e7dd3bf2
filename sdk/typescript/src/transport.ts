// Requests to the server, with their retries.
import http from "node:http";
import https from "node:https";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

import { AirlockError, UnsupportedError } from "./errors.js";
import { runProgram } from "./program.js";
import { Retry } from "./retry.js";
import { KEEPALIVE_MS, type Settings } from "./settings.js";
import type { Abortable } from "./types.js";
import * as wire from "./wire.js";

const CONNECT_TIMEOUT_MS = 30_000;
const STEADY_MS = 1000; // the loss of a connection that has lasted this long begins a new outage
const PAGE_SIZE = 1000;
const LINE_END = 10;

export interface Request extends Abortable {
  method: "GET" | "PUT" | "POST" | "DELETE";
  path: string;
  body?: Uint8Array | (() => Readable);
  headers?: Record<string, string>;
}

export interface Attempts extends Abortable {
  /** It does no harm if the request takes effect twice. */
  repeatable: boolean;
  /** The server went away in the middle of something, so someone is probably restarting it. */
  isUnderWay?: boolean;
}

export class Transport {
  readonly #agent: http.Agent;
  #hasConnected = false;
  #isClosed = false;

  constructor(readonly settings: Settings) {
    this.#agent = settings.newAgent();
  }

  close(): void {
    this.#isClosed = true;
    this.#agent.destroy();
  }

  /** The server limits its own waits, and a command's output has no such limit. So only connecting has one. */
  #open({ method, path, body, headers, signal }: Request): Promise<http.IncomingMessage> {
    if (this.#isClosed) throw new AirlockError("the client has been closed; make a new one", "closed");
    const { settings } = this;
    const options = {
      agent: this.#agent,
      method,
      path,
      headers: { ...settings.headers(), ...headers },
      signal,
    };
    return new Promise((resolve, reject) => {
      const request = (settings.isTls ? https : http).request(settings.url || "http://localhost", options);
      const timer = setTimeout(() => request.destroy(new Error("timed out")), CONNECT_TIMEOUT_MS);
      let isConnected = false;
      const onConnect = () => {
        isConnected = true;
        clearTimeout(timer);
        request.socket?.setKeepAlive(true, KEEPALIVE_MS);
      };
      request.on("socket", (socket) => {
        if (request.reusedSocket) onConnect();
        else socket.once(settings.isTls ? "secureConnect" : "connect", onConnect);
      });
      request.on("error", (error) =>
        reject(
          signal?.aborted ? signal.reason : isConnected ? wire.connectionLost() : settings.explain(error),
        ),
      );
      request.on("close", () => clearTimeout(timer));
      request.on("response", resolve);
      if (typeof body !== "function") return void request.end(body);

      const source = body().on("error", (error) => {
        reject(error);
        request.destroy();
      });
      source.pipe(request).on("close", () => source.destroy());
    });
  }

  async *#piecesOf(response: http.IncomingMessage, signal?: AbortSignal): AsyncGenerator<Buffer> {
    try {
      yield* response;
    } catch {
      signal?.throwIfAborted();
      throw wire.connectionLost();
    }
  }

  /** One attempt. Leaving the generator early closes the connection. */
  async *stream(request: Request): AsyncGenerator<Buffer> {
    const response = await this.#open(request);
    const status = response.statusCode ?? 0,
      pieces = this.#piecesOf(response, request.signal);
    this.#hasConnected = true;
    if (status >= 300) throw wire.errorFromResponse(status, await wire.collect(pieces));
    yield* pieces;
  }

  /** One attempt at a response in JSON Lines. An error event is thrown. */
  async *lines<T>(request: Request): AsyncGenerator<T> {
    let pending: Buffer[] = [],
      size = 0;
    for await (let piece of this.stream(request)) {
      for (let end; (end = piece.indexOf(LINE_END)) >= 0; piece = piece.subarray(end + 1)) {
        const line = wire.decode<{ event?: string; error: wire.Failure }>(
          Buffer.concat([...pending, piece.subarray(0, end)]),
        );
        [pending, size] = [[], 0];
        if (line.event === "error") throw wire.errorFrom(line.error);
        yield line as T;
      }
      pending.push(piece);
      wire.checkSize(
        (size += piece.length),
        wire.MAX_BUFFERED,
        "a line of the answer",
        "check the server's URL",
      );
    }
  }

  /** One attempt at a response in JSON. */
  async send<T>(request: Request): Promise<T> {
    const text = await wire.collect(this.stream(request));
    const answer = text.length ? wire.decode<{ warnings?: string[] }>(text) : {};
    wire.warn(answer.warnings);
    return answer as T;
  }

  /** A server that has never answered is not waited for: more likely its address is wrong. */
  async waitOrThrow(retry: Retry, error: unknown, signal?: AbortSignal): Promise<void> {
    if (!(error instanceof AirlockError) || (error.code === "unreachable" && !this.#hasConnected))
      throw error;
    const pause = retry.nextPause(error);
    if (pause === undefined) throw error;
    await sleep(pause, undefined, { signal }).catch(() => signal?.throwIfAborted());
  }

  /** For root, a server is started if there is none, as by any command. */
  async #startServer(error: unknown): Promise<boolean> {
    const isRootHere = !this.settings.url && process.geteuid?.() === 0;
    if (!isRootHere || !(error instanceof AirlockError) || error.code !== "unreachable") return false;
    try {
      await runProgram(this.settings, ["ls"]);
      return true;
    } catch (failure) {
      if (failure instanceof UnsupportedError) return false;
      throw failure;
    }
  }

  async retrying<T>(attempt: () => Promise<T>, { repeatable, isUnderWay, signal }: Attempts): Promise<T> {
    const retry = new Retry(this.settings, repeatable);
    for (let mayStart = !isUnderWay; ; mayStart = false) {
      try {
        return await attempt();
      } catch (error) {
        if (!(mayStart && (await this.#startServer(error)))) await this.waitOrThrow(retry, error, signal);
      }
    }
  }

  call<T>(request: Request, attempts: Attempts): Promise<T> {
    return this.retrying(() => this.send<T>(request), { signal: request.signal, ...attempts });
  }

  get<T>(path: string, signal?: AbortSignal): Promise<T> {
    return this.call({ method: "GET", path, signal }, { repeatable: true });
  }

  put<T>(path: string, body: object): Promise<T> {
    return this.call({ method: "PUT", path, body: wire.encode(body) }, { repeatable: true });
  }

  post<T>(
    path: string,
    body: object = {},
    { repeatable = false, signal }: Partial<Attempts> = {},
  ): Promise<T> {
    return this.call({ method: "POST", path, body: wire.encode(body), signal }, { repeatable });
  }

  /** If a later attempt finds nothing, an earlier one has probably removed it. */
  async delete(path: string, signal?: AbortSignal): Promise<void> {
    let attempts = 0;
    const attempt = () => {
      const sent = this.send({ method: "DELETE", path, signal });
      return attempts++ ? sent.catch(wire.unlessMissing) : sent;
    };
    await this.retrying(attempt, { repeatable: true, signal });
  }

  async pages<T>(path: string, name: string, query: wire.Query = {}): Promise<T[]> {
    const items: T[] = [];
    let after: string | null = null;
    do {
      const page: Record<string, unknown> = await this.get(
        wire.target(path, { limit: PAGE_SIZE, after, ...query }),
      );
      items.push(...(page[name] as T[]));
      after = page.next as string | null;
    } while (after);
    return items;
  }

  /** A stream that goes on after a lost connection. `path` says where to continue each time. */
  async *follow<T>(path: () => string, signal?: AbortSignal): AsyncGenerator<T> {
    for (let retry = new Retry(this.settings, true); ;) {
      const began = performance.now();
      try {
        return yield* this.lines<T>({ method: "GET", path: path(), signal });
      } catch (error) {
        const wasLost = error instanceof AirlockError && error.code === "connection_lost";
        if (wasLost && performance.now() - began > STEADY_MS) retry = new Retry(this.settings, true);
        await this.waitOrThrow(retry, error, signal);
      }
    }
  }
}
