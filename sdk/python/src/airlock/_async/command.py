"""A command in a sandbox: its output, its input and its end."""

import base64
import codecs
import contextlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from signal import SIGTERM
from typing import Self

from .._retry import Retry
from .._settings import connection_lost
from .._wire import MAX_BUFFERED, Json, as_bytes, check_size, encode, load, target
from ..errors import AirlockError, ConflictError, NotFoundError
from ..types import Output, Result
from .runtime import Lock, spawn
from .transport import AsyncTransport

SIGKILL = 9  # in the guest, whatever this system has


class AsyncCommand:
    """Iterate over it for its output. Leaving its block kills it, unless it is detached."""

    def __init__(
        self,
        transport: AsyncTransport,
        sandbox: str,
        pid: int,
        events: AsyncGenerator[Json, None] | None = None,
    ) -> None:
        """`events` is the rest of the stream that started it, whose connection owns the command."""
        self.pid = pid
        self._transport = transport
        self._path = f"{sandbox}/processes/{pid:d}"
        self._events = events
        self._is_owned = events is not None
        self._is_reading = False
        self._offset = 0
        self._dropped = 0
        self._exit: Json | None = None
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")
        }
        self._writing = Lock()
        if self._is_owned:
            transport.commands.add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.pid}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stops reading its output, which kills it unless it is detached."""
        if self._is_reading:  # elsewhere, and that read ends when the command does
            if self._is_owned:
                await self.kill()
            return
        self._transport.commands.discard(self)
        events, self._events = self._events, None
        if events:
            await events.aclose()

    async def _next_event(self) -> Json:
        """After a lost connection, continues from the last byte that arrived."""
        retry = Retry(self._transport.settings, repeatable=True)
        while True:
            if not self._events:
                path = target(f"{self._path}/output", offset=self._offset, own=self._is_owned, follow=True)
                self._events = self._transport.lines("GET", path)
            try:
                if event := await anext(self._events, None):
                    return event
                raise connection_lost()
            except AirlockError as error:
                self._events = None
                await self._transport.wait_or_raise(retry, error)

    async def __aiter__(self) -> AsyncGenerator[Output, None]:
        while not self._exit:
            self._is_reading = True
            try:
                event = await self._next_event()
            finally:
                self._is_reading = False
            before, self._offset = self._offset, event["offset"]
            if (kind := event["event"]) in self._decoders:
                data = base64.b64decode(event["data"])
                yield Output(kind, data, self._decoders[kind].decode(data))
            elif kind == "gap":
                self._dropped += self._offset - before
            elif kind == "exit":
                self._exit = event
                await self._finish()
        for stream in "stdout", "stderr":
            if text := self._decoders[stream].decode(b"", final=True):
                yield Output(stream, b"", text)

    async def _finish(self) -> None:
        """Reads to the end of the response, so that its connection can be used again."""
        with contextlib.suppress(AirlockError):
            if self._events:
                await anext(self._events, None)
        await self.close()

    async def wait(self, *, limit: int = MAX_BUFFERED) -> Result:
        """Waits for its end. The result has the output that has not been iterated over."""
        kept, size = {"stdout": bytearray(), "stderr": bytearray()}, 0
        async with aclosing(self.__aiter__()) as outputs:
            async for output in outputs:
                kept[output.stream] += output.data
                size += len(output.data)
                check_size(size, limit, "the command's output", "iterate over start()")
        assert self._exit
        stdout, stderr = bytes(kept["stdout"]), bytes(kept["stderr"])
        return load(Result, self._exit, dropped=self._dropped, stdout_bytes=stdout, stderr_bytes=stderr)

    async def _post(self, path: str, content: bytes, *, repeatable: bool = True) -> Json:
        return await self._transport.retrying(
            lambda: self._transport.send("POST", f"{self._path}/{path}", content),
            repeatable=repeatable,
            starts_server=False,
        )

    async def write(self, data: str | bytes) -> None:
        """Writes to its stdin, and returns when the command has taken it all."""
        # With the offset, a repeated request writes nothing twice. It is asked for each time, as someone
        # else may have written since.
        async with self._writing:
            offset = (await self._post("stdin", b""))["offset"]
            await self._post(target("stdin", offset=offset), as_bytes(data))

    async def close_stdin(self) -> None:
        async with self._writing:
            await self._post("stdin?close", b"")

    async def signal(self, signal: int = SIGTERM) -> None:
        """Signals its process group."""
        await self._post("signal", encode({"signal": signal}), repeatable=signal == SIGKILL)

    async def kill(self) -> None:
        """Kills it and all its descendants, unless it has ended."""
        with contextlib.suppress(NotFoundError):
            await self.signal(SIGKILL)

    async def _communicate(self, input: bytes, limit: int) -> Result:
        """Writes and reads at once, since a command may not read on until its output has been taken."""
        failures: list[AirlockError] = []

        async def feed() -> None:
            try:
                await self._post("stdin?offset=0&close", input)
            except AirlockError as error:
                has_stopped_reading = isinstance(error, NotFoundError | ConflictError)
                if not has_stopped_reading and not self._exit:
                    failures.append(error)
                    with contextlib.suppress(AirlockError):
                        await self.kill()

        abandon = spawn(feed)
        try:
            result = await self.wait(limit=limit)
        finally:
            abandon()
        if failures and result.signal == SIGKILL:
            raise failures[0]
        return result
