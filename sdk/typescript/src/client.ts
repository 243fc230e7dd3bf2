// The client, and what belongs to a whole tenant: its sandboxes, secrets, volumes and approvals.
import { randomUUID } from "node:crypto";

import { runProgram } from "./program.js";
import { Sandbox } from "./sandbox.js";
import { Settings } from "./settings.js";
import { Transport } from "./transport.js";
import type * as types from "./types.js";
import * as wire from "./wire.js";

type Description = types.SandboxInfo & { warnings?: string[] };
type Decision = { scope?: "once" | "task" };

function sandboxRequest({
  allow,
  ask,
  deny,
  secrets,
  budget,
  policy,
  ...rest
}: types.SandboxOptions): Buffer {
  const joined: Record<string, unknown> = { ...policy, ...(budget && { budget }) };
  for (const [key, more] of Object.entries({ allow, ask, deny, secrets })) {
    if (more) joined[key] = [joined[key] ?? [], more].flat();
  }
  return wire.encode({ ...rest, policy: joined });
}

/** A client of one server or fleet. It connects when it is first used, and keeps no program from ending. */
export class Airlock implements AsyncDisposable {
  readonly secrets: Secrets;
  readonly volumes: Volumes;
  readonly approvals: Approvals;
  readonly #transport: Transport;

  constructor(options: types.ClientOptions = {}) {
    this.#transport = new Transport(new Settings(options));
    this.secrets = new Secrets(this.#transport);
    this.volumes = new Volumes(this.#transport);
    this.approvals = new Approvals(this.#transport);
  }

  /** Closes its connections, which kills the commands that are not detached. Sandboxes stay. */
  close(): void {
    this.#transport.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  /** Creates a sandbox, and resolves when it is ready. It can reach only what its rules allow. */
  async create({ workspace, signal, ...options }: types.SandboxOptions = {}): Promise<Sandbox> {
    const request = sandboxRequest(options);
    const info = await (workspace === undefined
      ? this.#create(request, signal)
      : this.#createOn(workspace, request, signal));
    return new Sandbox(this.#transport, info, { isNew: true });
  }

  async #createOn(workspace: string, input: Buffer, signal?: AbortSignal): Promise<Description> {
    const args = ["create", `--workspace=${workspace}`, "--request=-"];
    const id = await runProgram(this.#transport.settings, args, { input, signal });
    return this.#transport.get(`/v1/sandboxes/${wire.segment(id.toString().trim())}`);
  }

  /** The key makes a repeat give the same sandbox. The id comes first, so an abort can remove it. */
  async #create(body: Buffer, signal?: AbortSignal): Promise<Description> {
    const headers = { "Idempotency-Key": randomUUID() };
    let latest: Description | undefined;
    const attempt = async () => {
      const request = { method: "POST", path: "/v1/sandboxes?follow", body, headers, signal } as const;
      for await (const description of this.#transport.lines<Description>(request)) latest = description;
      if (!latest || latest.state === "starting") throw wire.connectionLost();
      wire.warn(latest.warnings);
      return latest;
    };
    try {
      return await this.#transport.retrying(attempt, { repeatable: true, signal });
    } catch (error) {
      const path = latest && `/v1/sandboxes/${wire.segment(latest.id)}`;
      if (path) await this.#transport.send({ method: "DELETE", path }).catch(() => {});
      throw error;
    }
  }

  /** An existing sandbox, by its id or its name. */
  async get(id: string): Promise<Sandbox> {
    return new Sandbox(this.#transport, await this.#transport.get(`/v1/sandboxes/${wire.segment(id)}`));
  }

  /** The sandboxes that have all those labels, oldest first. */
  async list({ labels = {} }: { labels?: Record<string, string> } = {}): Promise<Sandbox[]> {
    const label = Object.entries(labels).map(([name, value]) => `${name}=${value}`);
    const items = await this.#transport.pages<Description>("/v1/sandboxes", "sandboxes", { label });
    return items.map((info) => new Sandbox(this.#transport, info));
  }
}

/** Credentials that sandboxes can use but cannot read. */
export class Secrets {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async set(
    name: string,
    value: string | types.OAuth,
    { preset, ...options }: types.SecretOptions,
  ): Promise<types.Secret> {
    const source = typeof value === "object" ? { oauth: value } : { value };
    return this.#transport.put(`/v1/secrets/${wire.segment(name)}`, { ...source, ...options, for: preset });
  }

  list(): Promise<types.Secret[]> {
    return this.#transport.pages("/v1/secrets", "secrets");
  }

  async remove(name: string): Promise<void> {
    await this.#transport.delete(`/v1/secrets/${wire.segment(name)}`);
  }
}

/** Disks that outlast the sandboxes that mount them. */
export class Volumes {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  create(name: string, { size }: { size?: types.Size } = {}): Promise<types.Volume> {
    return this.#transport.post("/v1/volumes", { name, size });
  }

  async get(name: string): Promise<types.Volume> {
    return this.#transport.get(`/v1/volumes/${wire.segment(name)}`);
  }

  list(): Promise<types.Volume[]> {
    return this.#transport.pages("/v1/volumes", "volumes");
  }

  async remove(name: string): Promise<void> {
    await this.#transport.delete(`/v1/volumes/${wire.segment(name)}`);
  }
}

/** Requests that an `ask` rule holds. With the scope "task", an answer also covers later ones like it. */
export class Approvals {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  list(): Promise<types.Approval[]> {
    return this.#transport.pages("/v1/approvals", "approvals");
  }

  approve(request: types.Approval | string, decision: Decision = {}): Promise<void> {
    return this.#decide(request, "approve", decision);
  }

  refuse(request: types.Approval | string, decision: Decision = {}): Promise<void> {
    return this.#decide(request, "refuse", decision);
  }

  async #decide(request: types.Approval | string, action: string, decision: Decision): Promise<void> {
    const id = typeof request === "object" ? request.id : request;
    await this.#transport.post(`/v1/approvals/${wire.segment(id)}/${action}`, decision);
  }
}
