"""A sandbox's files."""

import builtins
import os
import secrets
import stat
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import BinaryIO

from .._wire import MAX_BUFFERED, Json, as_bytes, check_size, load, target
from ..errors import InvalidError, NotFoundError, TooLargeError
from ..types import FileEvent, FileInfo, Path
from .runtime import offload
from .transport import AsyncTransport

PIECE_SIZE = 1 << 20
MAX_ENTRIES = 1_000_000


def _file_info(fields: Json) -> FileInfo:
    return load(FileInfo, fields, mode=int(fields["mode"], 8))


async def _pieces_of(file: BinaryIO) -> AsyncIterator[bytes]:
    file.seek(0)
    while piece := await offload(file.read, PIECE_SIZE):
        yield piece


class AsyncFiles:
    """Relative paths start where commands do. `user` is by default the template's."""

    def __init__(self, transport: AsyncTransport, sandbox_id: str, sandbox_path: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id
        self._path = f"{sandbox_path}/files"

    def _target(self, action: str, path: Path, user: str | None, **query: object) -> str:
        return target(self._path + action, path=path, user=user, **query)

    async def read(self, path: Path, *, user: str | None = None, limit: int = MAX_BUFFERED) -> bytes:
        async def attempt() -> bytes:
            content = bytearray()
            async with aclosing(self._transport.stream("GET", self._target("", path, user))) as pieces:
                async for piece in pieces:
                    content += piece
                    check_size(len(content), limit, "the file", "use download()")
            return bytes(content)

        return await self._transport.retrying(attempt, repeatable=True)

    async def read_text(self, path: Path, *, user: str | None = None, limit: int = MAX_BUFFERED) -> str:
        """Raises UnicodeDecodeError unless the file is UTF-8."""
        return (await self.read(path, user=user, limit=limit)).decode()

    async def write(
        self, path: Path, data: str | bytes, *, mode: int | None = None, user: str | None = None
    ) -> FileInfo:
        """Creates or replaces the file atomically. Without `mode`, an existing file keeps its own."""
        where = self._target("", path, user, mode=None if mode is None else f"{mode:03o}")
        answer = await self._transport.retrying(
            lambda: self._transport.send("PUT", where, as_bytes(data)), repeatable=True
        )
        return _file_info(answer)

    async def upload(self, local: Path, path: Path, *, user: str | None = None) -> FileInfo:
        """Copies one file of any size into the sandbox, with its permissions."""
        mode = os.stat(local).st_mode
        if not stat.S_ISREG(mode):
            raise InvalidError(f"{local} is not a regular file; for a folder, use copy_in()", "invalid")
        where = self._target("", path, user, mode=f"{mode & 0o777:03o}")
        with open(local, "rb") as file:
            answer = await self._transport.retrying(
                lambda: self._transport.send("PUT", where, _pieces_of(file)), repeatable=True
            )
        return _file_info(answer)

    async def download(self, path: Path, local: Path, *, user: str | None = None) -> None:
        """Copies out one file of any size. `local` is replaced only once all of it has come."""
        draft = os.path.join(os.path.dirname(local), f".airlock-{secrets.token_hex(8)}")

        async def attempt(file: BinaryIO) -> None:
            file.seek(0)
            file.truncate()
            async with aclosing(self._transport.stream("GET", self._target("", path, user))) as pieces:
                async for piece in pieces:
                    await offload(file.write, piece)

        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    os.chmod(draft, os.stat(local).st_mode & 0o777)
                await self._transport.retrying(lambda: attempt(file), repeatable=True)
            os.replace(draft, local)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    async def _copy(self, source: str, destination: str, user: str | None) -> None:
        await self._transport.program.run("cp", *([f"--user={user}"] if user else []), source, destination)

    async def copy_in(self, local: Path, path: Path, *, user: str | None = None) -> None:
        """Copies a folder or a file as `airlock cp` does, without ignored files or git's credentials."""
        await self._copy(os.path.join(os.curdir, local), f"{self._sandbox_id}:{os.fspath(path)}", user)

    async def copy_out(self, path: Path, local: Path, *, user: str | None = None) -> None:
        """Copies a folder or a file as `airlock cp` does, without what tools here would run unasked."""
        await self._copy(f"{self._sandbox_id}:{os.fspath(path)}", os.path.join(os.curdir, local), user)

    async def list(self, path: Path = ".", *, user: str | None = None) -> builtins.list[FileInfo]:
        async def attempt() -> builtins.list[FileInfo]:
            entries = []
            async with aclosing(self._transport.lines("GET", self._target("/list", path, user))) as lines:
                async for line in lines:
                    entries.append(_file_info(line))
                    if len(entries) > MAX_ENTRIES:
                        message = f"the folder has over {MAX_ENTRIES} entries; list it with a command"
                        raise TooLargeError(message, "too_large")
            return entries

        return await self._transport.retrying(attempt, repeatable=True)

    async def stat(self, path: Path, *, user: str | None = None) -> FileInfo:
        return _file_info(await self._transport.get(self._target("/stat", path, user)))

    async def exists(self, path: Path, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except NotFoundError:
            await self.stat("/", user=user)  # which raises if it is the sandbox that is missing
            return False
        return True

    async def mkdir(self, path: Path, *, user: str | None = None) -> FileInfo:
        return _file_info(await self._transport.post(self._target("/mkdir", path, user)))

    async def move(self, path: Path, to: Path, *, user: str | None = None) -> FileInfo:
        return _file_info(await self._transport.post(self._target("/move", path, user, to=to)))

    async def remove(self, path: Path, *, recursive: bool = False, user: str | None = None) -> None:
        await self._transport.delete(self._target("", path, user, recursive=recursive))

    async def watch(
        self, path: Path, *, recursive: bool = False, user: str | None = None
    ) -> AsyncGenerator[FileEvent, None]:
        """The first event is "ready". After a lost connection there is an "overflow", and it goes on."""
        where, was_ready = self._target("/watch", path, user, recursive=recursive), False
        async with aclosing(self._transport.follow(lambda: where)) as lines:
            async for line in lines:
                is_ready = line["event"] == "ready"
                yield FileEvent("overflow" if is_ready and was_ready else line["event"], line["path"])
                was_ready |= is_ready
