"""One sandbox, and all that can be done with it."""

import contextlib
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, Unpack

from .._settings import connection_lost
from .._wire import MAX_BUFFERED, Json, argv_of, as_bytes, as_list, decode, encode, load, segment, target
from ..errors import AirlockError, CommandError, NotFoundError, UnsupportedError
from ..types import (
    Applied,
    AppliedFile,
    AuditRecord,
    ChangedFile,
    Checkpoint,
    CommandOptions,
    Diff,
    Duration,
    Path,
    Policy,
    Port,
    Process,
    Result,
    Rule,
    SandboxInfo,
    Verification,
)
from .command import AsyncCommand
from .files import AsyncFiles
from .runtime import enterable
from .transport import AsyncTransport

APPLIED_IN_PART = 3  # an exit status of `airlock apply`


def _checkpoint_id(checkpoint: Checkpoint | str | None) -> str | None:
    return checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint


def _since(since: datetime | timedelta | str | None) -> str | None:
    if isinstance(since, datetime):
        return since.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return f"{since.total_seconds():.3f}s" if isinstance(since, timedelta) else since


class AsyncSandbox:
    """Leaving its block removes it, if it came from create() or from a fork.

    `info` is what the server last said about it. inspect() asks again.
    """

    def __init__(self, transport: AsyncTransport, description: Json, *, is_new: bool = False) -> None:
        self.info = load(SandboxInfo, description)
        self.id = self.info.id
        self._path = f"/v1/sandboxes/{segment(self.id)}"
        self._transport = transport
        self._is_new = is_new
        self.files = AsyncFiles(transport, self.id, self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.name or self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._is_new:
            await self.remove()

    def _update(self, description: Json) -> SandboxInfo:
        self.info = load(SandboxInfo, description)
        return self.info

    async def inspect(self) -> SandboxInfo:
        return self._update(await self._transport.get(self._path))

    async def remove(self) -> None:
        """Succeeds if it has gone already. Its audit log can still be read."""
        with contextlib.suppress(NotFoundError):
            await self._transport.delete(self._path)

    async def extend(self, by: Duration) -> None:
        """Adds to its time to live."""
        self._update(await self._transport.post(f"{self._path}/extend", by=by))

    # Commands

    async def run(
        self,
        command: str | Sequence[str],
        *,
        input: str | bytes | None = None,
        check: bool = False,
        limit: int = MAX_BUFFERED,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a line of shell or a list of arguments, and waits for it.

        With `check`, a status other than 0 raises CommandError. `limit` is the most output to keep, in bytes.
        """
        data = None if input is None else as_bytes(input)
        async with self.start(command, stdin=data is not None, **options) as started:
            result = await (started.wait(limit=limit) if data is None else started._communicate(data, limit))
        if result.dropped:
            raise AirlockError(f"{result.dropped} bytes of the output were lost; run it again", "output_lost")
        if check and result.status != 0:
            raise CommandError(result)
        return result

    @enterable
    async def start(
        self,
        command: str | Sequence[str],
        *,
        stdin: bool = False,
        detach: bool = False,
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand:
        """Starts a command. It waits while its output is not read, and is killed if this program ends.

        With `detach` it does neither, and only the end of its output is kept.
        """
        body = encode({"argv": argv_of(command), "stdin": stdin, "detach": detach, **options})

        async def attempt() -> AsyncCommand:
            events = self._transport.lines("POST", f"{self._path}/exec", body)
            if not (started := await anext(events, None)):
                raise connection_lost()
            if detach:
                await events.aclose()
            return AsyncCommand(self._transport, self._path, started["pid"], None if detach else events)

        return await self._transport.retrying(attempt, repeatable=False)

    def attach(self, pid: int) -> AsyncCommand:
        """A command that was started earlier. Its output begins with what is still kept."""
        return AsyncCommand(self._transport, self._path, pid)

    async def processes(self) -> list[Process]:
        """The commands that are running, or have lately ended."""
        answer = await self._transport.get(f"{self._path}/processes")
        return [load(Process, process) for process in answer["processes"]]

    # Saving and forking

    async def pause(self) -> None:
        self._update(await self._transport.post(f"{self._path}/pause", repeatable=True))

    async def suspend(self) -> None:
        """Saves it, and frees its memory. Any command or file operation resumes it."""
        self._update(await self._transport.post(f"{self._path}/suspend", repeatable=True))

    async def resume(self, *, boot: bool = False) -> None:
        """With `boot`, it starts afresh from its disk."""
        self._update(await self._transport.post(f"{self._path}/resume", repeatable=not boot, boot=boot))

    async def checkpoint(self) -> Checkpoint:
        return load(Checkpoint, await self._transport.post(f"{self._path}/checkpoints"))

    async def checkpoints(self) -> list[Checkpoint]:
        items = await self._transport.pages(f"{self._path}/checkpoints", "checkpoints")
        return [load(Checkpoint, item) for item in items]

    async def remove_checkpoint(self, checkpoint: Checkpoint | str) -> None:
        await self._transport.delete(f"{self._path}/checkpoints/{segment(_checkpoint_id(checkpoint))}")

    async def rollback(self, checkpoint: Checkpoint | str | None = None, *, boot: bool = False) -> None:
        """Goes back to a checkpoint, by default the latest."""
        path = f"{self._path}/rollback"
        self._update(await self._transport.post(path, checkpoint=_checkpoint_id(checkpoint), boot=boot))

    @enterable
    async def fork(self, checkpoint: Checkpoint | str | None = None) -> "AsyncSandbox":
        """A running copy of the sandbox as it is now, or as it was at a checkpoint."""
        return (await self.fork_many(1, checkpoint))[0]

    @enterable
    async def fork_many(self, count: int, checkpoint: Checkpoint | str | None = None) -> "AsyncForks":
        answer = await self._transport.post(
            f"{self._path}/fork", count=count, checkpoint=_checkpoint_id(checkpoint)
        )
        return AsyncForks(AsyncSandbox(self._transport, child, is_new=True) for child in answer["sandboxes"])

    # Traffic

    async def policy(self) -> Policy:
        return (await self.inspect()).policy

    async def set_policy(self, policy: Policy) -> None:
        """By the time this returns, connections that the new policy forbids have been cut."""
        await self._transport.put(f"{self._path}/policy", policy)

    async def allow(self, rule: Rule) -> None:
        await self._transport.post(f"{self._path}/policy/allow", repeatable=True, rule=rule)

    async def audit(
        self,
        *,
        follow: bool = False,
        kind: str | Sequence[str] = (),
        verdict: Literal["allow", "deny"] | None = None,
        host: str | None = None,
        since: datetime | timedelta | str | None = None,
        after: int | None = None,
        last: int | None = None,
    ) -> AsyncGenerator[AuditRecord, None]:
        """The matching records, oldest first. With `follow`, it goes on until the sandbox is removed."""
        filters = {"follow": follow, "kind": as_list(kind), "verdict": verdict, "host": host}
        start: Json = {"since": _since(since), "after": after, "last": last}
        records = self._transport.follow(lambda: target(f"{self._path}/audit", **filters, **start))
        async with aclosing(records):
            async for record in records:
                start = {"after": record["seq"]}
                yield load(AuditRecord, record, fields=record)

    async def verify_audit(self) -> Verification:
        return load(Verification, await self._transport.get(f"{self._path}/audit/verify"))

    async def port(self, port: int) -> Port:
        """How to reach a web server in the sandbox."""
        return load(Port, await self._transport.get(f"{self._path}/ports/{port:d}"))

    async def cdp_url(self) -> str:
        """Where Playwright or Puppeteer can drive its browser. Treat it as a password."""
        return str((await self._transport.get(f"{self._path}/browser"))["cdp_url"])

    def cdp_relay(self) -> AbstractAsyncContextManager[str]:
        """Gives such a URL for the length of a block. Through this one, Playwright can save downloads."""
        return self._transport.program.serving("browser", self.id, "relay")

    # The workspace

    async def diff(self, other: "AsyncSandbox | None" = None) -> Diff:
        """What the task has changed in the workspace. With `other`, how that fork's files differ."""
        answer = None
        if not other:
            with contextlib.suppress(UnsupportedError):  # the template has no git
                answer = await self._transport.get(f"{self._path}/workspace/diff")
        if not answer:
            answer = decode(
                await self._transport.program.run("diff", "--json", self.id, *([other.id] if other else []))
            )
        return load(Diff, answer, files=[load(ChangedFile, file) for file in answer["files"]])

    async def apply(
        self,
        folder: Path | None = None,
        *,
        branch: str | None = None,
        accept: Sequence[str] = (),
        result: str | None = None,
        dry_run: bool = False,
    ) -> Applied:
        """Merges those changes into the workspace's source folder, or commits them to a new `branch`.

        Files that tools run on sight are held back unless they are in `accept`, so check `complete`.
        """
        arguments = ["apply", "--json", self.id, *([os.path.join(os.curdir, folder)] if folder else [])]
        arguments += [f"--accept={path}" for path in as_list(accept)]
        arguments += [f"--branch={branch}"] if branch is not None else []
        arguments += [f"--result={result}"] if result is not None else []
        arguments += ["--dry-run"] if dry_run else []
        answer = decode(await self._transport.program.run(*arguments, statuses=(0, APPLIED_IN_PART)))
        return load(Applied, answer, files=[load(AppliedFile, file) for file in answer["files"]])


class AsyncForks(list[AsyncSandbox]):
    """Leaving its block removes the sandboxes that are in the list then. To keep one, pop() it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with contextlib.AsyncExitStack() as stack:  # so that each is tried, whichever fail
            for sandbox in self:
                stack.push_async_callback(sandbox.remove)
