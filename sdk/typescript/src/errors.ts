// What the SDK throws. Each class covers one or more of the API's error codes.
import type { Result } from "./types.js";

/** Programs can rely on `code`. The message is for people. */
export class AirlockError extends Error {
  constructor(
    message: string,
    readonly code = "internal",
    readonly retryable = false,
  ) {
    super(message);
    this.name = new.target.name;
  }
}

/** The request is malformed. */
export class InvalidError extends AirlockError {}

/** The API key is missing, wrong or expired. */
export class UnauthenticatedError extends AirlockError {}

/** The caller's role or key, or a file's permissions, do not allow it. */
export class ForbiddenError extends AirlockError {}

/** There is no such sandbox, file or other thing. */
export class NotFoundError extends AirlockError {}

/** It cannot be done in the present state. */
export class ConflictError extends AirlockError {}

/** A size exceeds its limit. */
export class TooLargeError extends AirlockError {}

/** The tenant has all that it may. */
export class QuotaExceededError extends AirlockError {}

/** This server or sandbox cannot do that. */
export class UnsupportedError extends AirlockError {}

/** The server cannot do it at the moment. */
export class UnavailableError extends AirlockError {}

/** With the code "connection_lost", the request may have taken effect. With "unreachable", it has not. */
export class TransportError extends AirlockError {}

/** A command that was run with `check` has failed. */
export class CommandError extends AirlockError {
  constructor(readonly result: Result) {
    const ending = result.timedOut ? "reached its timeout" : `exited with ${result.status}`;
    // The guest's control characters stay off the terminal.
    const stderr = JSON.stringify(result.stderr.slice(-500)).replace(/\p{Cc}/gu, "?");
    super(`the command ${ending}; its stderr ends: ${stderr}`, "command_failed");
  }
}
