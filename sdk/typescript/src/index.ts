/// <reference lib="esnext.disposable" preserve="true" />
export { Airlock, type Approvals, type Secrets, type Volumes } from "./client.js";
export { Command } from "./command.js";
export * from "./errors.js";
export type { Files } from "./files.js";
export { Sandbox } from "./sandbox.js";
export type * from "./types.js";
