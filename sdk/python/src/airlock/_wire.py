"""Between the SDK's values and the API's paths and JSON. Nothing here does I/O."""

import dataclasses
import json
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode

from . import errors
from .types import SandboxOptions

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Json = dict[str, Any]
Record = TypeVar("Record", bound="DataclassInstance")

MAX_BUFFERED = 256 << 20

# People write commands for bash, which a template may lack.
SHELL = 'command -v bash >/dev/null && exec bash -c -- "$1"; exec sh -c -- "$1"'

ERROR_CODES = {
    errors.InvalidError: "invalid method_not_allowed",
    errors.UnauthenticatedError: "unauthenticated",
    errors.ForbiddenError: "forbidden",
    errors.NotFoundError: "not_found",
    errors.ConflictError: "conflict closed not_running limit_reached damaged incompatible",
    errors.TooLargeError: "too_large",
    errors.QuotaExceededError: "quota_exceeded",
    errors.UnsupportedError: "unsupported",
    errors.UnavailableError: "unavailable busy host_full disk_full not_set_up timeout request_timeout",
}


def segment(name: object) -> str:
    """Dots are escaped too, or ".." would lead to another route."""
    if name == "":
        raise errors.InvalidError("the name or id is empty; give one", "invalid")
    return quote(str(name), safe="").replace(".", "%2E")


def target(path: str, /, **query: object) -> str:
    """None and False are left out, and a list repeats its name."""
    pairs = [
        (name, "true" if item is True else os.fsencode(item) if isinstance(item, os.PathLike) else item)
        for name, value in query.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None and item is not False
    ]
    return f"{path}?{urlencode(pairs, quote_via=quote, errors='surrogateescape')}" if pairs else path


def as_list(items: Iterable[Any]) -> list[Any]:
    """One rule or name stands for a list of one, rather than for its letters."""
    return [items] if isinstance(items, str | Mapping) else list(items)


def as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"the API takes no {type(value).__name__}")


def encode(body: Mapping[str, object]) -> bytes:
    given = {key: value for key, value in body.items() if value is not None}
    return json.dumps(given, default=_plain).encode()


def decode(text: bytes | bytearray) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise errors.AirlockError("the answer is not Airlock's; check the server's URL")
    return value


def argv_of(command: str | Sequence[str]) -> list[str]:
    return ["sh", "-c", SHELL, "sh", command] if isinstance(command, str) else list(command)


def sandbox_request(options: SandboxOptions) -> Json:
    request: Json = {key: value for key, value in options.items() if value is not None}
    policy = dict(request.get("policy", {}))
    for key in "allow", "ask", "deny", "secrets":
        if key in request:
            policy[key] = as_list(policy.get(key, [])) + as_list(request.pop(key))
    if "budget" in request:
        policy["budget"] = request.pop("budget")
    return {**request, "policy": policy}


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:  # a guest can date a file beyond the year 9999
        return datetime.max.replace(tzinfo=UTC)


def load(kind: type[Record], fields: Json, /, **instead: object) -> Record:
    """Ignores unknown fields, which a newer server may send."""
    values = {
        field.name: _time(value) if value and field.type in (datetime, datetime | None) else value
        for field in dataclasses.fields(kind)
        if (value := fields.get(field.name)) is not None or field.default is dataclasses.MISSING
    }
    return kind(**values | instead)


def error_from(failure: Json) -> errors.AirlockError:
    kinds = (kind for kind, codes in ERROR_CODES.items() if failure["code"] in codes.split())
    return next(kinds, errors.AirlockError)(failure["message"], failure["code"], failure["retryable"])


def error_from_response(status: int, body: bytes) -> errors.AirlockError:
    try:
        return error_from(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):
        pass
    if status in (502, 503, 504):
        return errors.UnavailableError(
            f"a proxy cannot reach the server: status {status}", "unavailable", True
        )
    return errors.AirlockError(f"the answer has status {status} and is not Airlock's; check the server's URL")


def check_size(size: int, limit: int, what: str, cure: str) -> None:
    if size > limit:
        raise errors.TooLargeError(f"{what} exceeds {limit} bytes; {cure}, or raise `limit`", "too_large")


def warn(messages: Iterable[str]) -> None:
    """The warnings point at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, errors.AirlockWarning, stacklevel=level)
