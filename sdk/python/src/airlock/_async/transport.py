"""Requests to the server, with their retries."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from time import monotonic
from typing import TypeVar

import httpx

from .._retry import Retry
from .._settings import Settings
from .._wire import MAX_BUFFERED, Json, decode, encode, error_from, error_from_response, target, warn
from ..errors import AirlockError, NotFoundError, TooLargeError
from .program import AsyncProgram
from .runtime import close_with, sleep

Answer = TypeVar("Answer")

CONNECT_TIMEOUT = 30
PAGE_SIZE = 1000
STEADY_SECONDS = 1  # the loss of a connection that has lasted this long begins a new outage


class AsyncTransport:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.program = AsyncProgram(settings)
        self.commands: set[object] = set()  # collecting one that is running would kill it
        self._has_connected = False
        # The server limits its own waits. A command's output has no such limit.
        self._http = httpx.AsyncClient(
            base_url=settings.url or "http://localhost",
            headers=settings.headers(),
            transport=httpx.AsyncHTTPTransport(**settings.transport_options()),
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),
            trust_env=False,
        )
        close_with(self, self._http)

    async def close(self) -> None:
        await self._http.aclose()

    async def stream(
        self,
        method: str,
        path: str,
        content: bytes | AsyncIterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """One attempt. Closing the generator early closes the connection."""
        try:
            async with self._http.stream(method, path, content=content, headers=headers) as response:
                self._has_connected = True
                if not response.is_success:
                    raise error_from_response(response.status_code, await response.aread())
                async for piece in response.aiter_bytes():
                    yield piece
        except httpx.RequestError as failure:
            raise self.settings.explain(failure) from failure

    async def lines(
        self, method: str, path: str, content: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> AsyncGenerator[Json, None]:
        """One attempt at a response in JSON Lines. An error event is raised."""
        pending = bytearray()
        async with aclosing(self.stream(method, path, content, headers)) as pieces:
            async for piece in pieces:
                *ends, start = piece.split(b"\n")
                for end in ends:
                    line = decode(pending + end)
                    pending.clear()
                    if line.get("event") == "error":
                        raise error_from(line["error"])
                    yield line
                pending += start
                if len(pending) > MAX_BUFFERED:
                    raise TooLargeError(
                        "a line of the answer has no end; check the server's URL", "too_large"
                    )

    async def send(self, method: str, path: str, content: bytes | AsyncIterator[bytes] | None = None) -> Json:
        """One attempt at a response in JSON."""
        text = b"".join([piece async for piece in self.stream(method, path, content)])
        answer = decode(text) if text else {}
        warn(answer.get("warnings", []))
        return answer

    async def wait_or_raise(self, retry: Retry, error: AirlockError) -> None:
        """A server that has never answered is not waited for: more likely its address is wrong."""
        pause = retry.next_pause(error)
        if pause is None or (error.code == "unreachable" and not self._has_connected):
            raise error
        await sleep(pause)

    def _may_start_server(self, error: AirlockError) -> bool:
        is_root_here = not self.settings.url and os.geteuid() == 0
        return error.code == "unreachable" and is_root_here and self.program.is_installed()

    async def retrying(
        self, attempt: Callable[[], Awaitable[Answer]], *, repeatable: bool, starts_server: bool = True
    ) -> Answer:
        """`repeatable` says that it does no harm if the request takes effect twice.

        For root, a server is started if there is none, as by any command. But if one went away in the middle,
        someone is probably restarting it.
        """
        retry = Retry(self.settings, repeatable)
        while True:
            try:
                return await attempt()
            except AirlockError as error:
                if starts_server and self._may_start_server(error):
                    await self.program.run("ls")
                else:
                    await self.wait_or_raise(retry, error)
                starts_server = False

    async def get(self, path: str) -> Json:
        return await self.retrying(lambda: self.send("GET", path), repeatable=True)

    async def put(self, path: str, body: Mapping[str, object]) -> Json:
        return await self.retrying(lambda: self.send("PUT", path, encode(body)), repeatable=True)

    async def post(self, path: str, *, repeatable: bool = False, **body: object) -> Json:
        return await self.retrying(lambda: self.send("POST", path, encode(body)), repeatable=repeatable)

    async def delete(self, path: str) -> None:
        """If a later attempt finds nothing, an earlier one has probably removed it."""
        attempts = 0

        async def attempt() -> None:
            nonlocal attempts
            attempts += 1
            with contextlib.suppress(*([NotFoundError] if attempts > 1 else [])):
                await self.send("DELETE", path)

        await self.retrying(attempt, repeatable=True)

    async def pages(self, path: str, name: str, **query: object) -> list[Json]:
        items: list[Json] = []
        after = None
        while True:
            page = await self.get(target(path, limit=PAGE_SIZE, after=after, **query))
            items += page[name]
            if not (after := page["next"]):
                return items

    async def follow(self, path: Callable[[], str]) -> AsyncGenerator[Json, None]:
        """A stream that goes on after a lost connection. `path` says where to continue each time."""
        retry = Retry(self.settings, repeatable=True)
        while True:
            began = monotonic()
            try:
                async with aclosing(self.lines("GET", path())) as lines:
                    async for line in lines:
                        yield line
                return
            except AirlockError as error:
                if error.code == "connection_lost" and monotonic() - began > STEADY_SECONDS:
                    retry = Retry(self.settings, repeatable=True)
                await self.wait_or_raise(retry, error)
