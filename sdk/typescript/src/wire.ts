// Between the SDK's values and the API's paths and JSON.
import * as errors from "./errors.js";

export const MAX_BUFFERED = 256 * 2 ** 20;

/** The keys inside these are the user's own, or are single words. */
const VERBATIM = new Set(["env", "labels", "policy"]);
const TIMES = new Set("committed created expires last_used modified started time updated".split(" "));

const ERROR_CODES: [typeof errors.AirlockError, string][] = [
  [errors.InvalidError, "invalid method_not_allowed"],
  [errors.UnauthenticatedError, "unauthenticated"],
  [errors.ForbiddenError, "forbidden"],
  [errors.NotFoundError, "not_found"],
  [errors.ConflictError, "conflict closed not_running limit_reached damaged incompatible"],
  [errors.TooLargeError, "too_large"],
  [errors.QuotaExceededError, "quota_exceeded"],
  [errors.UnsupportedError, "unsupported"],
  [errors.UnavailableError, "unavailable busy host_full disk_full not_set_up timeout request_timeout"],
];

export interface Failure {
  code: string;
  message: string;
  retryable: boolean;
}

type Scalar = string | number | boolean | null | undefined;
export type Query = Record<string, Scalar | readonly Scalar[]>;

/** Dots are escaped too, or a proxy could take ".." to lead to another route. */
export function segment(name: string | number): string {
  if (name === "") throw new errors.InvalidError("the name or id is empty; give one", "invalid");
  return encodeURIComponent(name).replaceAll(".", "%2E");
}

/** Absent and false values are left out, and a list repeats its name. */
export function target(path: string, query: Query): string {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value]
      .flat()
      .flatMap((item) =>
        item === undefined || item === null || item === false ? [] : `${name}=${encodeURIComponent(item)}`,
      ),
  );
  return pairs.length ? `${path}?${pairs.join("&")}` : path;
}

type Convert = (key: string, value: unknown) => [string, unknown];

function mapEntries(value: unknown, convert: Convert): unknown {
  if (Array.isArray(value)) return value.map((item) => mapEntries(item, convert));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) =>
      convert(key, VERBATIM.has(key) ? item : mapEntries(item, convert)),
    ),
  );
}

export function encode(body: object): Buffer {
  const snake: Convert = (key, value) => [
    key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
    value,
  ];
  return Buffer.from(JSON.stringify(mapEntries(body, snake)));
}

/** With keys in camel case, and times as dates. */
export function decode<T>(text: Buffer): T {
  const camel: Convert = (key, value) => [
    key.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase()),
    TIMES.has(key) && typeof value === "string" ? new Date(value) : value,
  ];
  try {
    return mapEntries(JSON.parse(text.toString()), camel) as T;
  } catch {
    throw new errors.AirlockError("the answer is not Airlock's; check the server's URL");
  }
}

export function errorFrom({ code, message, retryable }: Failure): errors.AirlockError {
  const [kind] = ERROR_CODES.find(([, codes]) => codes.split(" ").includes(code)) ?? [errors.AirlockError];
  return new kind(message, code, retryable);
}

export function errorFromResponse(status: number, body: Buffer): errors.AirlockError {
  try {
    const { error } = decode<{ error: Failure }>(body);
    if (error.code) return errorFrom(error);
  } catch {
    // Something else has answered.
  }
  return [502, 503, 504].includes(status)
    ? new errors.UnavailableError(`a proxy cannot reach the server: status ${status}`, "unavailable", true)
    : new errors.AirlockError(`the answer has status ${status} and is not Airlock's; check the server's URL`);
}

export function connectionLost(): errors.TransportError {
  const message = "the connection to the server was lost; the request may have taken effect";
  return new errors.TransportError(message, "connection_lost", true);
}

export function checkSize(size: number, limit: number, what: string, cure: string): void {
  if (size > limit) throw new errors.TooLargeError(`${what} exceeds ${limit} bytes; ${cure}`, "too_large");
}

export async function collect(
  pieces: AsyncIterable<Buffer>,
  limit = MAX_BUFFERED,
  what = "the answer",
  cure = "check the server's URL",
): Promise<Buffer> {
  const kept = [];
  let size = 0;
  for await (const piece of pieces) {
    checkSize((size += piece.length), limit, what, cure);
    kept.push(piece);
  }
  return Buffer.concat(kept);
}

export function unlessMissing(error: unknown): void {
  if (!(error instanceof errors.NotFoundError)) throw error;
}

export function warn(messages: readonly string[] = []): void {
  for (const message of messages) process.emitWarning(message, "AirlockWarning");
}
