# Generated from ../_async/files.py by generate_sync.py. Do not edit.
"""A sandbox's files."""

import builtins
import os
import secrets
import stat
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import BinaryIO

from .._wire import MAX_BUFFERED, Json, as_bytes, check_size, load, target
from ..errors import InvalidError, NotFoundError, TooLargeError
from ..types import FileEvent, FileInfo, Path
from .runtime import offload
from .transport import Transport

PIECE_SIZE = 1 << 20
MAX_ENTRIES = 1_000_000


def _file_info(fields: Json) -> FileInfo:
    return load(FileInfo, fields, mode=int(fields["mode"], 8))


def _pieces_of(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while piece := offload(file.read, PIECE_SIZE):
        yield piece


class Files:
    """Relative paths start where commands do. `user` is by default the template's."""

    def __init__(self, transport: Transport, sandbox_id: str, sandbox_path: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id
        self._path = f"{sandbox_path}/files"

    def _target(self, action: str, path: Path, user: str | None, **query: object) -> str:
        return target(self._path + action, path=path, user=user, **query)

    def read(self, path: Path, *, user: str | None = None, limit: int = MAX_BUFFERED) -> bytes:
        def attempt() -> bytes:
            content = bytearray()
            with closing(self._transport.stream("GET", self._target("", path, user))) as pieces:
                for piece in pieces:
                    content += piece
                    check_size(len(content), limit, "the file", "use download()")
            return bytes(content)

        return self._transport.retrying(attempt, repeatable=True)

    def read_text(self, path: Path, *, user: str | None = None, limit: int = MAX_BUFFERED) -> str:
        """Raises UnicodeDecodeError unless the file is UTF-8."""
        return (self.read(path, user=user, limit=limit)).decode()

    def write(
        self, path: Path, data: str | bytes, *, mode: int | None = None, user: str | None = None
    ) -> FileInfo:
        """Creates or replaces the file atomically. Without `mode`, an existing file keeps its own."""
        where = self._target("", path, user, mode=None if mode is None else f"{mode:03o}")
        answer = self._transport.retrying(
            lambda: self._transport.send("PUT", where, as_bytes(data)), repeatable=True
        )
        return _file_info(answer)

    def upload(self, local: Path, path: Path, *, user: str | None = None) -> FileInfo:
        """Copies one file of any size into the sandbox, with its permissions."""
        mode = os.stat(local).st_mode
        if not stat.S_ISREG(mode):
            raise InvalidError(f"{local} is not a regular file; for a folder, use copy_in()", "invalid")
        where = self._target("", path, user, mode=f"{mode & 0o777:03o}")
        with open(local, "rb") as file:
            answer = self._transport.retrying(
                lambda: self._transport.send("PUT", where, _pieces_of(file)), repeatable=True
            )
        return _file_info(answer)

    def download(self, path: Path, local: Path, *, user: str | None = None) -> None:
        """Copies out one file of any size. `local` is replaced only once all of it has come."""
        draft = os.path.join(os.path.dirname(local), f".airlock-{secrets.token_hex(8)}")

        def attempt(file: BinaryIO) -> None:
            file.seek(0)
            file.truncate()
            with closing(self._transport.stream("GET", self._target("", path, user))) as pieces:
                for piece in pieces:
                    offload(file.write, piece)

        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    os.chmod(draft, os.stat(local).st_mode & 0o777)
                self._transport.retrying(lambda: attempt(file), repeatable=True)
            os.replace(draft, local)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def _copy(self, source: str, destination: str, user: str | None) -> None:
        self._transport.program.run("cp", *([f"--user={user}"] if user else []), source, destination)

    def copy_in(self, local: Path, path: Path, *, user: str | None = None) -> None:
        """Copies a folder or a file as `airlock cp` does, without ignored files or git's credentials."""
        self._copy(os.path.join(os.curdir, local), f"{self._sandbox_id}:{os.fspath(path)}", user)

    def copy_out(self, path: Path, local: Path, *, user: str | None = None) -> None:
        """Copies a folder or a file as `airlock cp` does, without what tools here would run unasked."""
        self._copy(f"{self._sandbox_id}:{os.fspath(path)}", os.path.join(os.curdir, local), user)

    def list(self, path: Path = ".", *, user: str | None = None) -> builtins.list[FileInfo]:
        def attempt() -> builtins.list[FileInfo]:
            entries = []
            with closing(self._transport.lines("GET", self._target("/list", path, user))) as lines:
                for line in lines:
                    entries.append(_file_info(line))
                    if len(entries) > MAX_ENTRIES:
                        message = f"the folder has over {MAX_ENTRIES} entries; list it with a command"
                        raise TooLargeError(message, "too_large")
            return entries

        return self._transport.retrying(attempt, repeatable=True)

    def stat(self, path: Path, *, user: str | None = None) -> FileInfo:
        return _file_info(self._transport.get(self._target("/stat", path, user)))

    def exists(self, path: Path, *, user: str | None = None) -> bool:
        try:
            self.stat(path, user=user)
        except NotFoundError:
            self.stat("/", user=user)  # which raises if it is the sandbox that is missing
            return False
        return True

    def mkdir(self, path: Path, *, user: str | None = None) -> FileInfo:
        return _file_info(self._transport.post(self._target("/mkdir", path, user)))

    def move(self, path: Path, to: Path, *, user: str | None = None) -> FileInfo:
        return _file_info(self._transport.post(self._target("/move", path, user, to=to)))

    def remove(self, path: Path, *, recursive: bool = False, user: str | None = None) -> None:
        self._transport.delete(self._target("", path, user, recursive=recursive))

    def watch(
        self, path: Path, *, recursive: bool = False, user: str | None = None
    ) -> Generator[FileEvent, None, None]:
        """The first event is "ready". After a lost connection there is an "overflow", and it goes on."""
        where, was_ready = self._target("/watch", path, user, recursive=recursive), False
        with closing(self._transport.follow(lambda: where)) as lines:
            for line in lines:
                is_ready = line["event"] == "ready"
                yield FileEvent("overflow" if is_ready and was_ready else line["event"], line["path"])
                was_ready |= is_ready
