// Which failures are tried again, and for how long.
import type { AirlockError } from "./errors.js";
import type { Settings } from "./settings.js";

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;
const FIRST_PAUSE_AFTER_REFUSAL_MS = 1000; // as the server's Retry-After asks
const LONGEST_PAUSE_AFTER_REFUSAL_MS = 30_000;

/** The server is away, perhaps restarting. */
const OUTAGES = new Set(["unreachable", "connection_lost", "unavailable"]);

/** The request has had no effect, so even one that must not happen twice can be sent again. */
const WITHOUT_EFFECT = new Set(["unreachable", "busy", "host_full", "quota_exceeded", "request_timeout"]);

/** The attempts at one request. */
export class Retry {
  #refusals = 0;
  #outages = 0;
  #deadline?: number;

  constructor(
    private readonly settings: Settings,
    private readonly repeatable: boolean,
  ) {}

  /** The milliseconds to wait before the next attempt, or undefined to give up. */
  nextPause(error: AirlockError): number | undefined {
    if (!error.retryable || !(this.repeatable || WITHOUT_EFFECT.has(error.code))) return undefined;
    const jitter = 1 + Math.random() / 4;
    if (!OUTAGES.has(error.code)) {
      const pause = Math.min(
        FIRST_PAUSE_AFTER_REFUSAL_MS * 2 ** this.#refusals,
        LONGEST_PAUSE_AFTER_REFUSAL_MS,
      );
      return this.#refusals++ < this.settings.retries ? pause * jitter : undefined;
    }

    const now = performance.now();
    this.#deadline ??= now + this.settings.reconnectTimeoutMs;
    const pause = Math.min(FIRST_PAUSE_MS * 2 ** this.#outages++, LONGEST_PAUSE_MS);
    return now < this.#deadline ? Math.min(pause * jitter, this.#deadline - now) : undefined;
  }
}
