"""What the SDK raises. Each class covers one or more of the API's error codes."""

from .types import Result


class AirlockWarning(UserWarning):
    """Something worked, but perhaps not as intended."""


class AirlockError(Exception):
    """Programs can rely on `code`. The message is for people."""

    def __init__(self, message: str, code: str = "internal", retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class InvalidError(AirlockError):
    """The request is malformed."""


class UnauthenticatedError(AirlockError):
    """The API key is missing, wrong or expired."""


class ForbiddenError(AirlockError):
    """The caller's role or key, or a file's permissions, do not allow it."""


class NotFoundError(AirlockError):
    """There is no such sandbox, file or other thing."""


class ConflictError(AirlockError):
    """It cannot be done in the present state."""


class TooLargeError(AirlockError):
    """A size exceeds its limit."""


class QuotaExceededError(AirlockError):
    """The tenant has all that it may."""


class UnsupportedError(AirlockError):
    """This server or sandbox cannot do that."""


class UnavailableError(AirlockError):
    """The server cannot do it at the moment."""


class TransportError(AirlockError):
    """With the code "connection_lost", the request may have taken effect. With "unreachable", it has not."""


class CommandError(AirlockError):
    """A command that was run with `check` has failed."""

    def __init__(self, result: Result) -> None:
        ending = "reached its timeout" if result.timed_out else f"exited with {result.status}"
        # repr() keeps the guest's control characters off the terminal.
        super().__init__(f"the command {ending}; its stderr ends: {result.stderr[-500:]!r}", "command_failed")
        self.result = result

    def __reduce__(self) -> tuple[type["CommandError"], tuple[Result]]:
        return CommandError, (self.result,)
