// A command in a sandbox: its output, its input and its end.
import { StringDecoder } from "node:string_decoder";

import { AirlockError, ConflictError, NotFoundError } from "./errors.js";
import { Retry } from "./retry.js";
import type { Transport } from "./transport.js";
import type { Output, Result } from "./types.js";
import * as wire from "./wire.js";

const SIGKILL = 9;
const SIGTERM = 15;

type Exit = Pick<Result, "status" | "signal" | "timedOut" | "outOfMemory" | "outOfProcesses">;
type Event = { offset: number } & (
  | { event: "started"; pid: number }
  | { event: "stdout" | "stderr"; data: string }
  | { event: "gap" }
  | ({ event: "exit" } & Exit)
);

/** Iterate over it for its output. Disposing of it kills it, unless it is detached. */
export class Command implements AsyncIterable<Output>, AsyncDisposable {
  readonly #transport: Transport;
  readonly #sandbox: string;
  readonly #reading = new AbortController();
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  readonly #signal?: AbortSignal;
  readonly #onAbort = () => this.#reading.abort(this.#signal?.reason);
  #pid: number;
  #events?: AsyncGenerator<Event>;
  #isOwned = false;
  #offset = 0;
  #dropped = 0;
  #exit?: Exit;
  #writing: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(transport: Transport, sandbox: string, pid: number, signal?: AbortSignal) {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", this.#onAbort);
    this.#transport = transport;
    this.#sandbox = sandbox;
    this.#pid = pid;
    this.#signal = signal;
  }

  /** @internal Unless the command is detached, the connection that starts it owns it. */
  static async start(
    transport: Transport,
    sandbox: string,
    spec: { detach?: boolean },
    callerSignal?: AbortSignal,
  ): Promise<Command> {
    const command = new Command(transport, sandbox, 0, callerSignal),
      { signal } = command.#reading;
    const attempt = async () => {
      const events = transport.lines<Event>({
        method: "POST",
        path: `${sandbox}/exec`,
        body: wire.encode(spec),
        signal,
      });
      const { value: first } = await events.next();
      if (first?.event !== "started") throw wire.connectionLost();
      command.#pid = first.pid;
      command.#isOwned = !spec.detach;
      if (spec.detach) await events.return(undefined);
      else command.#events = events;
    };
    await transport.retrying(attempt, { repeatable: false, signal }).catch((error) => {
      command.close();
      throw error;
    });
    return command;
  }

  get pid(): number {
    return this.#pid;
  }

  get #path(): string {
    return `${this.#sandbox}/processes/${wire.segment(this.#pid)}`;
  }

  /** Stops reading its output, which kills it unless it is detached. */
  close(): void {
    this.#signal?.removeEventListener("abort", this.#onAbort);
    this.#reading.abort();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  /** After a lost connection, continues from the last byte that arrived. */
  async #nextEvent(): Promise<Event> {
    const { signal } = this.#reading;
    for (const retry = new Retry(this.#transport.settings, true); ;) {
      this.#events ??= this.#transport.lines<Event>({
        method: "GET",
        path: wire.target(`${this.#path}/output`, { offset: this.#offset, own: this.#isOwned, follow: true }),
        signal,
      });
      try {
        const next = await this.#events.next();
        if (next.done) throw wire.connectionLost();
        return next.value;
      } catch (error) {
        this.#events = undefined;
        await this.#transport.waitOrThrow(retry, error, signal);
      }
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Output> {
    while (!this.#exit) {
      const event = await this.#nextEvent(),
        before = this.#offset;
      this.#offset = event.offset;
      if (event.event === "stdout" || event.event === "stderr") {
        const data = Buffer.from(event.data, "base64");
        yield { stream: event.event, data, text: this.#decoders[event.event].write(data) };
      } else if (event.event === "gap") {
        this.#dropped += event.offset - before;
      } else if (event.event === "exit") {
        const { status, signal, timedOut, outOfMemory, outOfProcesses } = event;
        this.#exit = { status, signal, timedOut, outOfMemory, outOfProcesses };
        await this.#events?.next().catch(() => {}); // to its end, so that the connection can be used again
        this.close();
      }
    }
    for (const stream of ["stdout", "stderr"] as const) {
      const text = this.#decoders[stream].end();
      if (text) yield { stream, data: Buffer.alloc(0), text };
    }
  }

  /** Waits for its end. The result has the output that has not been iterated over, up to `limit` bytes. */
  async wait({ limit = wire.MAX_BUFFERED } = {}): Promise<Result> {
    const kept = { stdout: [] as Uint8Array[], stderr: [] as Uint8Array[] };
    let size = 0;
    for await (const { stream, data } of this) {
      wire.checkSize(
        (size += data.length),
        limit,
        "the command's output",
        "iterate over start(), or raise `limit`",
      );
      kept[stream].push(data);
    }
    const stdoutBytes = Buffer.concat(kept.stdout),
      stderrBytes = Buffer.concat(kept.stderr);
    const text = { stdout: stdoutBytes.toString(), stderr: stderrBytes.toString() };
    return { ...this.#exit!, dropped: this.#dropped, ...text, stdoutBytes, stderrBytes };
  }

  #post<T>(
    rest: string,
    data: string | Uint8Array = "",
    repeatable = true,
    signal?: AbortSignal,
  ): Promise<T> {
    const body = typeof data === "string" ? Buffer.from(data) : data;
    return this.#transport.call(
      { method: "POST", path: `${this.#path}/${rest}`, body, signal },
      { repeatable, isUnderWay: true },
    );
  }

  async #inTurn(write: () => Promise<unknown>): Promise<void> {
    const written = this.#writing.then(write);
    this.#writing = written.catch(() => {});
    await written;
  }

  /** Writes to its stdin, and resolves when the command has taken it all. */
  write(data: string | Uint8Array): Promise<void> {
    // With the offset, a repeated request writes nothing twice. It is asked for each time, as someone else may
    // have written since.
    return this.#inTurn(async () => {
      const { offset } = await this.#post<{ offset: number }>("stdin");
      await this.#post(`stdin?offset=${offset}`, data);
    });
  }

  closeStdin(): Promise<void> {
    return this.#inTurn(() => this.#post("stdin?close"));
  }

  /** Signals its process group, by Linux's number. */
  async signal(signal: number = SIGTERM): Promise<void> {
    await this.#post("signal", wire.encode({ signal }), signal === SIGKILL);
  }

  /** Kills it and all its descendants, unless it has ended. */
  kill(): Promise<void> {
    return this.signal(SIGKILL).catch(wire.unlessMissing);
  }

  /** @internal Writes and reads at once, since a command may not read on until its output has been taken. */
  communicate(input: string | Uint8Array, limit?: number): Promise<Result> {
    this.#post("stdin?offset=0&close", input, true, this.#reading.signal).catch((error) => {
      const hasStoppedReading = error instanceof NotFoundError || error instanceof ConflictError;
      if (error instanceof AirlockError && !hasStoppedReading) this.#reading.abort(error);
    });
    return this.wait({ limit });
  }
}
