"""Sandboxes for AI agents. `Airlock` and `AsyncAirlock` have the same methods."""

from ._async.client import AsyncAirlock
from ._async.command import AsyncCommand
from ._async.sandbox import AsyncSandbox
from ._sync.client import Airlock
from ._sync.command import Command
from ._sync.sandbox import Sandbox
from .errors import (
    AirlockError,
    AirlockWarning,
    CommandError,
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    QuotaExceededError,
    TooLargeError,
    TransportError,
    UnauthenticatedError,
    UnavailableError,
    UnsupportedError,
)
from .types import Output, Policy, Result, Rule

__all__ = [
    "Airlock",
    "AirlockError",
    "AirlockWarning",
    "AsyncAirlock",
    "AsyncCommand",
    "AsyncSandbox",
    "Command",
    "CommandError",
    "ConflictError",
    "ForbiddenError",
    "InvalidError",
    "NotFoundError",
    "Output",
    "Policy",
    "QuotaExceededError",
    "Result",
    "Rule",
    "Sandbox",
    "TooLargeError",
    "TransportError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnsupportedError",
]
