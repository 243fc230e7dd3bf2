// A sandbox's files.
import { randomBytes } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import * as fs from "node:fs/promises";
import { dirname, isAbsolute, join } from "node:path";
import { pipeline } from "node:stream/promises";

import { InvalidError, TooLargeError } from "./errors.js";
import { runProgram } from "./program.js";
import type { Request, Transport } from "./transport.js";
import type { FileEvent, FileInfo, FileOptions } from "./types.js";
import * as wire from "./wire.js";

const MAX_ENTRIES = 1_000_000;

type Entry = Omit<FileInfo, "mode"> & { mode: string };
type ReadOptions = FileOptions & { limit?: number };
type TreeOptions = FileOptions & { recursive?: boolean };

function fileInfo(entry: Entry): FileInfo {
  return { ...entry, mode: parseInt(entry.mode, 8) };
}

/** @internal So that the program takes it for neither an option nor ID:PATH. */
export function localOperand(path: string): string {
  return isAbsolute(path) ? path : `./${path}`;
}

/** Relative paths start where commands do. */
export class Files {
  readonly #transport: Transport;
  readonly #sandboxId: string;

  /** @internal */
  constructor(transport: Transport, sandboxId: string) {
    this.#transport = transport;
    this.#sandboxId = sandboxId;
  }

  #target(action: string, query: wire.Query): string {
    return wire.target(`/v1/sandboxes/${wire.segment(this.#sandboxId)}/files${action}`, query);
  }

  #content(path: string, { user, signal }: FileOptions): AsyncGenerator<Buffer> {
    return this.#transport.stream({ method: "GET", path: this.#target("", { path, user }), signal });
  }

  /** `limit` is by default 256 MiB. */
  read(path: string, options: ReadOptions = {}): Promise<Uint8Array> {
    const attempt = () =>
      wire.collect(
        this.#content(path, options),
        options.limit,
        "the file",
        "use download(), or raise `limit`",
      );
    return this.#transport.retrying(attempt, { repeatable: true, signal: options.signal });
  }

  /** Throws a TypeError unless the file is UTF-8. */
  async readText(path: string, options: ReadOptions = {}): Promise<string> {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(await this.read(path, options));
  }

  async #put(
    path: string,
    body: Request["body"],
    mode: number | undefined,
    { user, signal }: FileOptions,
  ): Promise<FileInfo> {
    const where = this.#target("", { path, user, mode: mode?.toString(8).padStart(3, "0") });
    return fileInfo(
      await this.#transport.call({ method: "PUT", path: where, body, signal }, { repeatable: true }),
    );
  }

  /** Creates or replaces the file atomically. Without `mode`, an existing file keeps its own. */
  write(
    path: string,
    data: string | Uint8Array,
    options: FileOptions & { mode?: number } = {},
  ): Promise<FileInfo> {
    return this.#put(path, Buffer.from(data), options.mode, options);
  }

  /** Copies one file of any size into the sandbox, with its permissions. */
  async upload(local: string, path: string, options: FileOptions = {}): Promise<FileInfo> {
    const status = await fs.stat(local);
    if (!status.isFile())
      throw new InvalidError(`${local} is not a regular file; for a folder, use copyIn()`, "invalid");
    return this.#put(path, () => createReadStream(local), status.mode & 0o777, options);
  }

  /** Copies one file of any size out of the sandbox. `local` is replaced only once all of it has come. */
  async download(path: string, local: string, options: FileOptions = {}): Promise<void> {
    const draft = join(dirname(local), `.airlock-${randomBytes(8).toString("hex")}`);
    const mode = await fs.stat(local).then(
      (status) => status.mode & 0o777,
      () => 0o666,
    );
    await fs.writeFile(draft, "", { flag: "wx", mode });
    try {
      const attempt = () => pipeline(this.#content(path, options), createWriteStream(draft));
      await this.#transport.retrying(attempt, { repeatable: true, signal: options.signal });
      await fs.rename(draft, local);
    } finally {
      await fs.rm(draft, { force: true });
    }
  }

  async #copy(source: string, destination: string, { user, signal }: FileOptions): Promise<void> {
    await runProgram(
      this.#transport.settings,
      ["cp", ...(user ? [`--user=${user}`] : []), source, destination],
      { signal },
    );
  }

  /** Copies a folder or a file as `airlock cp` does, without ignored files or git's credentials. */
  copyIn(local: string, path: string, options: FileOptions = {}): Promise<void> {
    return this.#copy(localOperand(local), `${this.#sandboxId}:${path}`, options);
  }

  /** Copies a folder or a file as `airlock cp` does, without what tools here would run unasked. */
  copyOut(path: string, local: string, options: FileOptions = {}): Promise<void> {
    return this.#copy(`${this.#sandboxId}:${path}`, localOperand(local), options);
  }

  list(path = ".", { user, signal }: FileOptions = {}): Promise<FileInfo[]> {
    const attempt = async () => {
      const entries: FileInfo[] = [],
        where = this.#target("/list", { path, user });
      for await (const entry of this.#transport.lines<Entry>({ method: "GET", path: where, signal })) {
        if (entries.push(fileInfo(entry)) > MAX_ENTRIES) {
          throw new TooLargeError(
            `the folder has over ${MAX_ENTRIES} entries; list it with a command`,
            "too_large",
          );
        }
      }
      return entries;
    };
    return this.#transport.retrying(attempt, { repeatable: true, signal });
  }

  async stat(path: string, { user, signal }: FileOptions = {}): Promise<FileInfo> {
    return fileInfo(await this.#transport.get(this.#target("/stat", { path, user }), signal));
  }

  async exists(path: string, options: FileOptions = {}): Promise<boolean> {
    if (await this.stat(path, options).catch(wire.unlessMissing)) return true;
    await this.stat("/", options); // which throws if it is the sandbox that is missing
    return false;
  }

  async mkdir(path: string, { user, signal }: FileOptions = {}): Promise<FileInfo> {
    return fileInfo(await this.#transport.post(this.#target("/mkdir", { path, user }), {}, { signal }));
  }

  async move(path: string, to: string, { user, signal }: FileOptions = {}): Promise<FileInfo> {
    return fileInfo(await this.#transport.post(this.#target("/move", { path, to, user }), {}, { signal }));
  }

  remove(path: string, { recursive, user, signal }: TreeOptions = {}): Promise<void> {
    return this.#transport.delete(this.#target("", { path, recursive, user }), signal);
  }

  /** The first event is "ready". After a lost connection there is an "overflow", and it goes on. */
  async *watch(path: string, { recursive, user, signal }: TreeOptions = {}): AsyncGenerator<FileEvent> {
    let wasReady = false;
    for await (const change of this.#transport.follow<FileEvent>(
      () => this.#target("/watch", { path, recursive, user }),
      signal,
    )) {
      yield change.event === "ready" && wasReady ? { ...change, event: "overflow" } : change;
      wasReady ||= change.event === "ready";
    }
  }
}
