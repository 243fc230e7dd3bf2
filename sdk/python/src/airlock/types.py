"""What the SDK takes and returns. openapi.yaml describes each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from os import PathLike
from typing import Any, Literal, NotRequired, Required, TypedDict

Duration = float | str | timedelta  # seconds, or text such as "5m"
Size = int | str  # bytes, or text such as "2G"
Path = str | PathLike[str]
State = Literal["starting", "running", "paused", "suspended", "failed", "removing", "removed"]
Caution = Literal["autorun", "ci", "scripts"]


class GitConditions(TypedDict, total=False):
    repos: Sequence[str]
    push: Sequence[str]


class NarrowRule(TypedDict, total=False):
    host: Required[str]
    port: int | str
    methods: Sequence[str]
    paths: Sequence[str]
    git: GitConditions
    inspect: bool


Rule = str | NarrowRule


class Budget(TypedDict, total=False):
    requests: int
    upload: Size
    download: Size


class Policy(TypedDict, total=False):
    allow: Sequence[Rule]
    ask: Sequence[Rule]
    deny: Sequence[Rule]
    secrets: Sequence[str]
    budget: Budget


class Mount(TypedDict):
    name: str
    path: str
    read_only: NotRequired[bool]


class SandboxOptions(Policy, total=False):
    """`allow`, `ask`, `deny` and `secrets` add to those in `policy`."""

    policy: Policy
    name: str
    template: str
    workspace: Path
    volumes: Sequence[Mount]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    cpus: int
    memory: Size
    disk: Size
    disk_rate: Size
    ttl: Duration
    idle: Duration
    idle_pause: Duration
    idle_remove: Duration
    checkpoint_every: Duration
    checkpoint_keep: int


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str]
    cwd: Path
    user: str
    timeout: Duration


class OAuth(TypedDict, total=False):
    url: Required[str]
    client_id: Required[str]
    client_secret: str
    refresh_token: str
    scope: str
    audience: str
    resource: Sequence[str]
    client_auth: Literal["basic", "body"]


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    name: str | None
    state: State
    tenant: str
    template: str
    created: datetime
    expires: datetime | None
    cpus: int
    memory: int
    disk: int
    labels: dict[str, str]
    policy: Policy
    reason: str | None = None
    parent: str | None = None
    node: str | None = None
    volumes: Sequence[Mount] = ()
    workspace: dict[str, Any] | None = None
    usage: dict[str, Any] | None = None


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. `data` may end within a character, which the next `text` then has."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


@dataclass(frozen=True)
class Result:
    """`status` is what `airlock exec` would exit with. `dropped` counts output that was no longer kept."""

    status: int
    signal: int | None
    timed_out: bool
    out_of_memory: bool
    out_of_processes: bool
    dropped: int
    stdout_bytes: bytes
    stderr_bytes: bytes

    @cached_property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @cached_property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Process:
    pid: int
    state: Literal["running", "exited"]
    user: str
    started: datetime
    argv: list[str]
    status: int | None = None


@dataclass(frozen=True)
class FileInfo:
    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified: datetime
    uid: int
    gid: int
    target: str | None = None


@dataclass(frozen=True)
class FileEvent:
    """After "overflow", some changes may have been missed."""

    event: Literal["ready", "create", "write", "remove", "attributes", "overflow"]
    path: str


@dataclass(frozen=True)
class Checkpoint:
    id: str
    created: datetime
    automatic: bool = False
    damaged: bool = False


@dataclass(frozen=True)
class Port:
    url: str
    link: str = field(repr=False)
    token: str = field(repr=False)


@dataclass(frozen=True)
class AuditRecord:
    """`fields` is the whole record, with what only some kinds have. One of the kind "damaged" has no time."""

    seq: int
    time: datetime | None
    kind: str
    fields: dict[str, Any] = field(repr=False)
    verdict: Literal["allow", "deny"] | None = None
    host: str | None = None
    port: int | None = None
    method: str | None = None
    path: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Verification:
    intact: bool
    records: int | None = None
    hash: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Approval:
    id: str
    sandbox: str
    time: datetime
    expires: datetime
    host: str
    port: int
    rule: str
    method: str | None = None
    path: str | None = None
    query: str | None = None
    headers: Sequence[Sequence[str]] = ()
    secrets: Sequence[str] = ()
    refs: Sequence[str] = ()
    overrides: Sequence[str] = ()
    body_size: int | None = None
    body: str | None = None
    body_base64: str | None = None


@dataclass(frozen=True)
class Secret:
    name: str
    to: list[str]
    updated: datetime
    expires: datetime | None
    last_used: datetime | None


@dataclass(frozen=True)
class Volume:
    name: str
    size: int | None = None
    created: datetime | None = None
    committed: datetime | None = None
    writer: str | None = None
    readers: Sequence[str] = ()
    damaged: bool = False


@dataclass(frozen=True)
class ChangedFile:
    path: str
    old_path: str | None
    status: Literal["added", "modified", "deleted", "renamed"]
    old_mode: str | None
    mode: str | None
    binary: bool
    additions: int
    deletions: int
    caution: Caution | None


@dataclass(frozen=True)
class Diff:
    """`patch` is for reading. Give `result` to apply(), to be sure of getting just these changes."""

    base: str
    result: str
    files: list[ChangedFile]
    patch: str
    truncated: bool


@dataclass(frozen=True)
class AppliedFile:
    path: str
    outcome: Literal["applied", "merged", "unchanged", "conflict", "held", "refused"]
    reason: str | None
    caution: Caution | None


@dataclass(frozen=True)
class Applied:
    """Unless it is `complete`, some of the `files` were in conflict, held back or refused."""

    complete: bool
    folder: str
    result: str
    files: list[AppliedFile]
    branch: str | None
    commit: str | None
