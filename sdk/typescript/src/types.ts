// What the SDK takes and returns. openapi.yaml describes each field, under its name in snake case.

/** Text such as "30s" or "5m". */
export type Duration = string;

/** Bytes, or text such as "2G". */
export type Size = number | string;

export type State = "starting" | "running" | "paused" | "suspended" | "failed" | "removing" | "removed";
export type Caution = "autorun" | "ci" | "scripts";

export interface ClientOptions {
  /** By default AIRLOCK_URL. Without one, the client uses the socket in the home. */
  url?: string;
  /** By default AIRLOCK_API_KEY, or else the key from `airlock login`. */
  apiKey?: string;
  /** By default AIRLOCK_TENANT. */
  tenant?: string;
  /** By default AIRLOCK_CA_FILE. */
  caFile?: string;
  /** By default AIRLOCK_HOME, or /var/lib/airlock. */
  home?: string;
  /** How often a request is sent again when the server is busy or full. By default 3. */
  retries?: number;
  /** How long to wait for a server that has gone away. By default a minute. */
  reconnectTimeoutMs?: number;
}

export interface Abortable {
  signal?: AbortSignal;
}

export interface NarrowRule {
  host: string;
  port?: number | string;
  methods?: readonly string[];
  paths?: readonly string[];
  git?: { repos?: readonly string[]; push?: readonly string[] };
  inspect?: boolean;
}

export type Rule = string | NarrowRule;

export interface Policy {
  allow?: readonly Rule[];
  ask?: readonly Rule[];
  deny?: readonly Rule[];
  secrets?: readonly string[];
  budget?: { requests?: number; upload?: Size; download?: Size };
}

export interface Mount {
  name: string;
  path: string;
  readOnly?: boolean;
}

/** `allow`, `ask`, `deny` and `secrets` add to those in `policy`. */
export interface SandboxOptions extends Policy, Abortable {
  policy?: Policy;
  name?: string;
  template?: string;
  /** A folder on this machine. */
  workspace?: string;
  volumes?: readonly Mount[];
  env?: Record<string, string>;
  labels?: Record<string, string>;
  cpus?: number;
  memory?: Size;
  disk?: Size;
  diskRate?: Size;
  ttl?: Duration;
  idle?: Duration;
  idlePause?: Duration;
  idleRemove?: Duration;
  checkpointEvery?: Duration;
  checkpointKeep?: number;
}

export interface SandboxInfo {
  id: string;
  name: string | null;
  state: State;
  tenant: string;
  template: string;
  created: Date;
  expires: Date | null;
  cpus: number;
  memory: number;
  disk: number;
  labels: Record<string, string>;
  policy: Policy;
  reason?: string;
  parent?: string;
  node?: string | null;
  volumes?: Mount[];
  workspace?: { path: string; source: string; base: string } | null;
  usage?: Record<string, unknown>;
}

/** Aborting kills the command, unless it is detached. */
export interface CommandOptions extends Abortable {
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  timeout?: Duration;
}

export interface RunOptions extends CommandOptions {
  input?: string | Uint8Array;
  /** Throw a CommandError if the status is not 0. */
  check?: boolean;
  /** The most output to keep, in bytes. By default 256 MiB. */
  limit?: number;
}

export interface StartOptions extends CommandOptions {
  stdin?: boolean;
  detach?: boolean;
}

/** A piece of a command's output. `data` may end within a character, which the next `text` then has. */
export interface Output {
  stream: "stdout" | "stderr";
  data: Uint8Array;
  text: string;
}

export interface Result {
  /** What `airlock exec` would exit with. */
  status: number;
  signal: number | null;
  timedOut: boolean;
  outOfMemory: boolean;
  outOfProcesses: boolean;
  /** The bytes of output that were no longer kept. */
  dropped: number;
  stdout: string;
  stderr: string;
  stdoutBytes: Uint8Array;
  stderrBytes: Uint8Array;
}

export interface Process {
  pid: number;
  state: "running" | "exited";
  user: string;
  started: Date;
  argv: string[];
  status?: number;
}

export interface FileOptions extends Abortable {
  /** By default the template's. */
  user?: string;
}

export interface FileInfo {
  name: string;
  type: "file" | "folder" | "link" | "other";
  size: number;
  mode: number;
  modified: Date;
  uid: number;
  gid: number;
  target?: string;
}

/** After "overflow", some changes may have been missed. */
export interface FileEvent {
  event: "ready" | "create" | "write" | "remove" | "attributes" | "overflow";
  path: string;
}

export interface Checkpoint {
  id: string;
  created: Date;
  automatic?: boolean;
  damaged?: boolean;
}

export interface Port {
  url: string;
  link: string;
  token: string;
}

export interface CdpRelay extends AsyncDisposable {
  url: string;
  close(): Promise<void>;
}

export interface AuditOptions extends Abortable {
  /** Go on until the sandbox is removed. */
  follow?: boolean;
  kind?: string | readonly string[];
  verdict?: "allow" | "deny";
  host?: string;
  since?: Date | Duration;
  after?: number;
  last?: number;
}

export interface AuditRecord {
  seq: number;
  /** Null in a record of the kind "damaged". */
  time: Date | null;
  kind: string;
  verdict?: "allow" | "deny";
  host?: string;
  port?: number;
  method?: string;
  path?: string;
  reason?: string;
  [field: string]: unknown;
}

export interface Verification {
  intact: boolean;
  records?: number;
  hash?: string;
  problem?: string;
}

export interface Approval {
  id: string;
  sandbox: string;
  time: Date;
  expires: Date;
  host: string;
  port: number;
  rule: string;
  method?: string;
  path?: string;
  query?: string;
  headers?: [string, string][];
  secrets?: string[];
  refs?: string[];
  overrides?: string[];
  bodySize?: number | null;
  body?: string;
  bodyBase64?: string;
}

export interface OAuth {
  url: string;
  clientId: string;
  clientSecret?: string;
  refreshToken?: string;
  scope?: string;
  audience?: string;
  resource?: readonly string[];
  clientAuth?: "basic" | "body";
}

export interface SecretOptions {
  /** Each is HOST[:PORT][/PATH][=FORM]. */
  to?: readonly string[];
  /** The CLI's --for. */
  preset?: string;
  keep?: readonly string[];
  ttl?: Duration;
}

export interface Secret {
  name: string;
  to: string[];
  updated: Date;
  expires: Date | null;
  lastUsed: Date | null;
}

export interface Volume {
  name: string;
  size?: number;
  created?: Date;
  committed?: Date;
  writer?: string | null;
  readers?: string[];
  damaged?: boolean;
}

export interface ChangedFile {
  path: string;
  oldPath: string | null;
  status: "added" | "modified" | "deleted" | "renamed";
  oldMode: string | null;
  mode: string | null;
  binary: boolean;
  additions: number;
  deletions: number;
  caution: Caution | null;
}

/** `patch` is for reading. Give `result` to apply(), to be sure of getting just these changes. */
export interface Diff {
  base: string;
  result: string;
  files: ChangedFile[];
  patch: string;
  truncated: boolean;
}

export interface ApplyOptions {
  /** By default the folder that the workspace came from. */
  folder?: string;
  /** Commit to this new branch, and leave the working tree alone. */
  branch?: string;
  /** Files that tools run on sight are held back, unless they are listed here. */
  accept?: readonly string[];
  result?: string;
  dryRun?: boolean;
}

export interface AppliedFile {
  path: string;
  outcome: "applied" | "merged" | "unchanged" | "conflict" | "held" | "refused";
  reason: string | null;
  caution: Caution | null;
}

/** Unless it is `complete`, some of the `files` were in conflict, held back or refused. */
export interface Applied {
  complete: boolean;
  folder: string;
  result: string;
  files: AppliedFile[];
  branch: string | null;
  commit: string | null;
}
