// The `airlock` program, for whatever reads or writes the caller's own folders. It keeps credentials out of a
// sandbox, and a guest's files away from places where they would be run. Those rules are written once, there.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { buffer, text } from "node:stream/consumers";

import { AirlockError, UnsupportedError } from "./errors.js";
import type { Settings } from "./settings.js";
import type { Abortable, CdpRelay } from "./types.js";
import { warn } from "./wire.js";

interface RunOptions extends Abortable {
  input?: Buffer;
  statuses?: number[];
}

async function started(child: ChildProcess): Promise<void> {
  await once(child, "spawn").catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOENT") throw error;
    throw new UnsupportedError(
      "this needs the `airlock` program; install it, or add it to PATH",
      "unsupported",
    );
  });
}

function failure(child: ChildProcess, messages: string[]): AirlockError {
  const ending = child.exitCode ?? child.signalCode;
  return new AirlockError(messages.join("\n") || `\`airlock\` exited with ${ending}`, "program_failed");
}

/** Returns its stdout. What it says on stderr becomes warnings. */
export async function runProgram(
  settings: Settings,
  args: string[],
  { input, statuses = [0], signal }: RunOptions = {},
): Promise<Buffer> {
  const child = spawn("airlock", args, { env: settings.environment(), signal });
  await started(child);
  child.stdin.on("error", () => {}).end(input); // if it has stopped reading, its status says why
  const [stdout, stderr] = await Promise.all([
    buffer(child.stdout),
    text(child.stderr),
    once(child, "close"),
  ]);
  const messages = stderr.match(/.+/g)?.map((line) => line.replace(/^airlock: /, "")) ?? [];
  if (!statuses.includes(child.exitCode ?? -1)) throw failure(child, messages);
  warn(messages);
  return stdout;
}

/** For a command that prints a URL and then serves it. Its stderr is ours. */
export async function serveProgram(settings: Settings, args: string[]): Promise<CdpRelay> {
  const child = spawn("airlock", args, { env: settings.environment(), stdio: ["ignore", "pipe", "inherit"] });
  await started(child);
  const exited = once(child, "exit");
  const close = async () => {
    child.kill();
    await exited;
  };
  for await (const url of createInterface(child.stdout)) return { url, close, [Symbol.asyncDispose]: close };
  await exited;
  throw failure(child, []);
}
