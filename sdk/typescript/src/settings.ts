// Where the server is and how to reach it, found as the CLI finds them.
import { constants, existsSync, openSync, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import tls from "node:tls";

import { type AirlockError, ForbiddenError, InvalidError, TransportError } from "./errors.js";
import type { ClientOptions } from "./types.js";

const MAX_SOCKET_PATH = 100;
const IDLE_MS = 5000; // the server keeps a connection far longer, so it never closes one as we reuse it
export const KEEPALIVE_MS = 60_000; // a command may be silent for longer than a NAT remembers a connection

const folderDescriptors = new Map<string, number>();

function readCa(path: string): string[] {
  try {
    // Without its NULs, a PEM file in UTF-16 is one in ASCII.
    const text = readFileSync(path, "latin1").replaceAll("\0", "").replace(/\r\n?/g, "\n");
    const certificates = text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
    if (certificates) return certificates;
    throw new Error("it holds none");
  } catch (error) {
    const message = `cannot read certificates from ${path}: ${(error as Error).message}`;
    throw new InvalidError(`${message}; name a PEM file in AIRLOCK_CA_FILE`, "invalid");
  }
}

/** The key that `airlock login` has stored for that server, if any. */
function savedKey(url: string): string {
  const path = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "airlock/keys.json");
  try {
    return String(JSON.parse(readFileSync(path, "utf8"))[url.replace(/\/$/, "")] ?? "");
  } catch {
    return "";
  }
}

export class Settings {
  readonly url: string;
  readonly home: string;
  readonly retries: number;
  readonly reconnectTimeoutMs: number;
  readonly #apiKey: string;
  readonly #tenant: string;
  readonly #caFile: string;

  constructor(options: ClientOptions) {
    const { env } = process;
    this.url = options.url ?? (options.home === undefined ? (env.AIRLOCK_URL ?? "") : "");
    this.home = resolve((options.home ?? env.AIRLOCK_HOME) || "/var/lib/airlock");
    this.retries = options.retries ?? 3;
    this.reconnectTimeoutMs = options.reconnectTimeoutMs ?? 60_000;
    this.#apiKey = (options.apiKey ?? env.AIRLOCK_API_KEY ?? "").trim() || savedKey(this.url);
    this.#tenant = options.tenant ?? env.AIRLOCK_TENANT ?? "";
    this.#caFile = options.caFile ?? env.AIRLOCK_CA_FILE ?? "";

    if (this.url && !(/^https?:\/\/[\w.:[\]-]+\/?$/.test(this.url) && URL.canParse(this.url))) {
      throw new InvalidError(
        "the server's URL is malformed; write it like https://airlock.example.com:7447",
        "invalid",
      );
    }
    if (!/^[!-~]*$/.test(this.#apiKey + this.#tenant)) {
      throw new InvalidError(
        "the API key or the tenant holds a space, a line break or the like; remove it",
        "invalid",
      );
    }
  }

  get isTls(): boolean {
    return this.url.startsWith("https:");
  }

  headers(): Record<string, string> {
    return {
      ...(this.#apiKey && { Authorization: `Bearer ${this.#apiKey}` }),
      ...(this.#tenant && { "Airlock-Tenant": this.#tenant }),
    };
  }

  /** For the `airlock` program, so that it acts as this client does. */
  environment(): NodeJS.ProcessEnv {
    return {
      ...process.env,
      AIRLOCK_URL: this.url,
      AIRLOCK_API_KEY: this.#apiKey,
      AIRLOCK_TENANT: this.#tenant,
      AIRLOCK_HOME: this.home,
      AIRLOCK_CA_FILE: this.#caFile,
    };
  }

  newAgent(): http.Agent {
    const options = { keepAlive: true, keepAliveMsecs: KEEPALIVE_MS, maxFreeSockets: 16, timeout: IDLE_MS };
    if (!this.url) return new http.Agent({ ...options, socketPath: this.#socketPath() } as http.AgentOptions);
    return this.isTls
      ? new https.Agent({ ...options, secureContext: tls.createSecureContext({ ca: this.#trust() }) })
      : new http.Agent(options);
  }

  /** A socket's address has room for only a short path. */
  #socketPath(): string {
    const path = join(this.home, "api.sock");
    if (Buffer.byteLength(path) <= MAX_SOCKET_PATH || !existsSync(this.home)) return path;
    if (!folderDescriptors.has(this.home))
      folderDescriptors.set(this.home, openSync(this.home, constants.O_DIRECTORY));
    return `/proc/self/fd/${folderDescriptors.get(this.home)}/api.sock`;
  }

  #trust(): string[] | undefined {
    if (this.#caFile) return readCa(this.#caFile);
    const own = join(this.home, "tls/ca.pem"),
      extra = process.env.NODE_EXTRA_CA_CERTS;
    return existsSync(own)
      ? [...tls.rootCertificates, ...readCa(own), ...(extra ? readCa(extra) : [])]
      : undefined;
  }

  /** For a connection that could not be made. */
  explain(failure: NodeJS.ErrnoException): AirlockError {
    const reason = failure.message || failure.code;
    if (/CERT|UNABLE_TO_VERIFY/.test(failure.code ?? "")) {
      const message = `the certificate of ${this.url} does not verify: ${reason}`;
      return new TransportError(`${message}; name its CA in AIRLOCK_CA_FILE`, "unreachable");
    }
    if (!this.url && failure.code === "EACCES") {
      const message = `you may not use ${this.home}/api.sock; run this with sudo, or join the group "airlock"`;
      return new ForbiddenError(message, "forbidden");
    }
    const message = this.url
      ? `cannot connect to ${this.url}: ${reason}; check the URL, and that the server is running`
      : `no server is running for ${this.home}; start one as root with \`sudo airlock serve\``;
    return new TransportError(message, "unreachable", true);
  }
}
