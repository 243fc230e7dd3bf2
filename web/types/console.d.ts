// What the console reads of the API's answers. docs/openapi.yaml has the rest.

interface Status {
  tenant: string;
  role: "agent" | "approver" | "admin" | "operator";
  fleet?: boolean;
}

type Rule = string | { host: string; [condition: string]: unknown };
type BudgetItem = "requests" | "upload" | "download";

interface Policy {
  allow?: Rule | Rule[];
  ask?: Rule | Rule[];
  deny?: Rule | Rule[];
  secrets?: string | string[];
  budget?: Partial<Record<BudgetItem, number | string>>;
}

interface Sandbox {
  id: string;
  name: string | null;
  state: "starting" | "running" | "paused" | "suspended" | "failed" | "removing" | "removed";
  reason?: string;
  node?: string | null;
  lost?: boolean;
  template: string;
  isolation: string;
  browser: boolean;
  cpus: number;
  memory: number;
  disk: number;
  labels: Record<string, string>;
  parent?: string;
  workspace?: object | null;
  policy: Policy;
  key_policy?: Policy;
  standing_answers?: StandingAnswer[];
  usage: {
    cpu_seconds: number;
    memory_bytes: number;
    disk_bytes: number;
    saved_bytes?: number;
    spent: Record<BudgetItem, number>;
  };
  /** The average number of busy CPUs since the last poll. The console computes it. */
  load: number;
}

interface StandingAnswer {
  id: string;
  approved: boolean;
  request?: string;
  by?: string;
  time?: string;
}

interface ChangedFile {
  status: string;
  path: string;
  old_path: string | null;
  binary: boolean;
  additions: number;
  deletions: number;
  caution: string | null;
}

interface Volume {
  name: string;
  size?: number;
  committed?: string;
  writer?: string | null;
  readers?: string[];
  damaged?: boolean;
}

interface FleetNode {
  name: string;
  state: "joining" | "ready" | "late" | "lost" | "draining" | "drained";
  address: string;
  sandboxes: number;
  renewed: string | null;
  vmm: string;
  version: string;
  memory: number;
  promised_memory: number;
  available_memory: number;
  free_disk: number;
}

interface Checkpoint {
  id: string;
  created: string;
  automatic?: boolean;
  damaged?: boolean;
  memory_bytes?: number;
  disk_bytes?: number;
}

interface Destination {
  host?: string;
  port?: number;
  method?: string;
  path?: string;
  query?: string;
}

interface AuditRecord extends Destination {
  time: string;
  seq: number;
  kind: string;
  verdict?: "allow" | "deny";
  reason?: string;
  allow?: string;
}

interface Approval extends Destination {
  id: string;
  sandbox: string;
  name: string | null;
  expires: string;
  rule: string;
  headers?: [string, string][];
  secrets?: string[];
  refs?: string[];
  overrides?: string[];
  body_size?: number | null;
  body?: string;
  body_base64?: string;
}

/** One tab of a sandbox's page. It is kept while the sandbox exists. */
interface Panel {
  element: HTMLElement;
  /** It has come into view, and stays until `hidden` aborts. */
  show?(hidden: AbortSignal): void;
  /** Called before `show`, and then after each poll while it is in view. */
  update?(sandbox: Sandbox): void;
  close?(): void;
}
