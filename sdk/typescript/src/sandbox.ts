// One sandbox, and all that can be done with it.
import { Command } from "./command.js";
import { AirlockError, CommandError, UnsupportedError } from "./errors.js";
import { Files, localOperand } from "./files.js";
import { runProgram, serveProgram } from "./program.js";
import type { Transport } from "./transport.js";
import type * as types from "./types.js";
import * as wire from "./wire.js";

const APPLIED_IN_PART = 3; // an exit status of `airlock apply`

/** People write commands for bash, which a template may lack. */
const SHELL = 'command -v bash >/dev/null && exec bash -c -- "$1"; exec sh -c -- "$1"';

type CheckpointOrId = types.Checkpoint | string;

function idOf(checkpoint?: CheckpointOrId): string | undefined {
  return typeof checkpoint === "object" ? checkpoint.id : checkpoint;
}

/** Disposing of it removes it, if it came from create() or from a fork. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly files: Files;
  /** What the server last said about it. inspect() asks again. */
  info: types.SandboxInfo;
  readonly #transport: Transport;
  readonly #path: string;
  readonly #isNew: boolean;

  /** @internal */
  constructor(transport: Transport, info: types.SandboxInfo, { isNew = false } = {}) {
    this.id = info.id;
    this.files = new Files(transport, info.id);
    this.info = info;
    this.#transport = transport;
    this.#path = `/v1/sandboxes/${wire.segment(info.id)}`;
    this.#isNew = isNew;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#isNew) await this.remove();
  }

  async inspect(): Promise<types.SandboxInfo> {
    return (this.info = await this.#transport.get(this.#path));
  }

  /** Succeeds if it has gone already. Its audit log can still be read. */
  remove(): Promise<void> {
    return this.#transport.delete(this.#path).catch(wire.unlessMissing);
  }

  async #change(action: string, body: object, repeatable: boolean): Promise<void> {
    this.info = await this.#transport.post(`${this.#path}/${action}`, body, { repeatable });
  }

  /** Adds to its time to live. */
  extend(by: types.Duration): Promise<void> {
    return this.#change("extend", { by }, false);
  }

  // Commands

  /** Runs a line of shell or a list of arguments, and waits for it. */
  async run(
    command: string | readonly string[],
    { input, check, limit, ...options }: types.RunOptions = {},
  ): Promise<types.Result> {
    const started = await this.start(command, { ...options, stdin: input !== undefined });
    const ended = input === undefined ? started.wait({ limit }) : started.communicate(input, limit);
    const result = await ended.finally(() => started.close());
    if (result.dropped)
      throw new AirlockError(`${result.dropped} bytes of the output were lost; run it again`, "output_lost");
    if (check && result.status !== 0) throw new CommandError(result);
    return result;
  }

  /**
   * Starts a command. It waits whenever its output is not being read, and is killed if this program ends. With
   * `detach` it does neither, and only the end of its output is kept.
   */
  start(
    command: string | readonly string[],
    { signal, ...options }: types.StartOptions = {},
  ): Promise<Command> {
    const spec = {
      argv: typeof command === "string" ? ["sh", "-c", SHELL, "sh", command] : command,
      ...options,
    };
    return Command.start(this.#transport, this.#path, spec, signal);
  }

  /** A command that was started earlier. Its output begins with what is still kept. */
  attach(pid: number, { signal }: types.Abortable = {}): Command {
    return new Command(this.#transport, this.#path, pid, signal);
  }

  /** The commands that are running, or have lately ended. */
  async processes(): Promise<types.Process[]> {
    return (await this.#transport.get<{ processes: types.Process[] }>(`${this.#path}/processes`)).processes;
  }

  // Saving and forking

  pause(): Promise<void> {
    return this.#change("pause", {}, true);
  }

  /** Saves it, and frees its memory. Any command or file operation resumes it. */
  suspend(): Promise<void> {
    return this.#change("suspend", {}, true);
  }

  /** With `boot`, it starts afresh from its disk. */
  resume({ boot = false } = {}): Promise<void> {
    return this.#change("resume", { boot }, !boot);
  }

  checkpoint(): Promise<types.Checkpoint> {
    return this.#transport.post(`${this.#path}/checkpoints`);
  }

  checkpoints(): Promise<types.Checkpoint[]> {
    return this.#transport.pages(`${this.#path}/checkpoints`, "checkpoints");
  }

  async removeCheckpoint(checkpoint: CheckpointOrId): Promise<void> {
    await this.#transport.delete(`${this.#path}/checkpoints/${wire.segment(idOf(checkpoint) ?? "")}`);
  }

  /** Goes back to a checkpoint, by default the latest. */
  rollback(checkpoint?: CheckpointOrId, { boot = false } = {}): Promise<void> {
    return this.#change("rollback", { checkpoint: idOf(checkpoint), boot }, false);
  }

  /** A running copy of the sandbox as it is now, or as it was at a checkpoint. */
  async fork(checkpoint?: CheckpointOrId): Promise<Sandbox> {
    return (await this.forkMany(1, checkpoint))[0]!;
  }

  /** Disposing of the list removes the sandboxes that are in it then. To keep one, take it out. */
  async forkMany(count: number, checkpoint?: CheckpointOrId): Promise<Sandbox[] & AsyncDisposable> {
    const body = { count, checkpoint: idOf(checkpoint) };
    const { sandboxes } = await this.#transport.post<{ sandboxes: types.SandboxInfo[] }>(
      `${this.#path}/fork`,
      body,
    );
    const forks = sandboxes.map((info) => new Sandbox(this.#transport, info, { isNew: true }));
    const removeAll = async () => {
      const removals = forks.map((fork) => fork.remove());
      await Promise.allSettled(removals); // so that each has been tried, whichever fail
      await Promise.all(removals);
    };
    return Object.assign(forks, { [Symbol.asyncDispose]: removeAll });
  }

  // Traffic

  async policy(): Promise<types.Policy> {
    return (await this.inspect()).policy;
  }

  /** By the time this resolves, connections that the new policy forbids have been cut. */
  async setPolicy(policy: types.Policy): Promise<void> {
    await this.#transport.put(`${this.#path}/policy`, policy);
  }

  async allow(rule: types.Rule): Promise<void> {
    await this.#transport.post(`${this.#path}/policy/allow`, { rule }, { repeatable: true });
  }

  /** The matching records, oldest first. */
  async *audit({
    since,
    after,
    last,
    signal,
    ...filters
  }: types.AuditOptions = {}): AsyncGenerator<types.AuditRecord> {
    let start: wire.Query = { since: since instanceof Date ? since.toISOString() : since, after, last };
    const path = () => wire.target(`${this.#path}/audit`, { ...filters, ...start });
    for await (const record of this.#transport.follow<types.AuditRecord>(path, signal)) {
      start = { after: record.seq };
      yield record;
    }
  }

  verifyAudit(): Promise<types.Verification> {
    return this.#transport.get(`${this.#path}/audit/verify`);
  }

  /** How to reach a web server in the sandbox. */
  port(port: number): Promise<types.Port> {
    return this.#transport.get(`${this.#path}/ports/${wire.segment(port)}`);
  }

  /** Where Playwright or Puppeteer can drive its browser. Treat it as a password. */
  async cdpUrl(): Promise<string> {
    return (await this.#transport.get<{ cdpUrl: string }>(`${this.#path}/browser`)).cdpUrl;
  }

  /** Gives such a URL until it is closed. Through this one, Playwright can save downloads. */
  cdpRelay(): Promise<types.CdpRelay> {
    return serveProgram(this.#transport.settings, ["browser", this.id, "relay"]);
  }

  // The workspace

  /** What the task has changed in the workspace. With `other`, how that fork's files differ. */
  async diff(other?: Sandbox): Promise<types.Diff> {
    try {
      if (!other) return await this.#transport.get(`${this.#path}/workspace/diff`);
    } catch (error) {
      if (!(error instanceof UnsupportedError)) throw error; // the template has no git
    }
    return wire.decode(
      await runProgram(this.#transport.settings, ["diff", "--json", this.id, ...(other ? [other.id] : [])]),
    );
  }

  /** Merges those changes into a folder on this machine. Check `complete` in the answer. */
  async apply({
    folder,
    branch,
    accept = [],
    result,
    dryRun,
  }: types.ApplyOptions = {}): Promise<types.Applied> {
    const args = ["apply", "--json", this.id, ...accept.map((path) => `--accept=${path}`)];
    if (folder) args.push(localOperand(folder));
    if (branch !== undefined) args.push(`--branch=${branch}`);
    if (result !== undefined) args.push(`--result=${result}`);
    if (dryRun) args.push("--dry-run");
    return wire.decode(await runProgram(this.#transport.settings, args, { statuses: [0, APPLIED_IN_PART] }));
  }
}
