# Generated from ../_async/transport.py by generate_sync.py. Do not edit.
"""Requests to the server, with their retries."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from time import monotonic
from typing import TypeVar

import httpx

from .._retry import Retry
from .._settings import Settings
from .._wire import MAX_BUFFERED, Json, decode, encode, error_from, error_from_response, target, warn
from ..errors import AirlockError, NotFoundError, TooLargeError
from .program import Program
from .runtime import close_with, sleep

Answer = TypeVar("Answer")

CONNECT_TIMEOUT = 30
PAGE_SIZE = 1000
STEADY_SECONDS = 1  # the loss of a connection that has lasted this long begins a new outage


class Transport:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.program = Program(settings)
        self.commands: set[object] = set()  # collecting one that is running would kill it
        self._has_connected = False
        # The server limits its own waits. A command's output has no such limit.
        self._http = httpx.Client(
            base_url=settings.url or "http://localhost",
            headers=settings.headers(),
            transport=httpx.HTTPTransport(**settings.transport_options()),
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),
            trust_env=False,
        )
        close_with(self, self._http)

    def close(self) -> None:
        self._http.close()

    def stream(
        self,
        method: str,
        path: str,
        content: bytes | Iterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Generator[bytes, None, None]:
        """One attempt. Closing the generator early closes the connection."""
        try:
            with self._http.stream(method, path, content=content, headers=headers) as response:
                self._has_connected = True
                if not response.is_success:
                    raise error_from_response(response.status_code, response.read())
                yield from response.iter_bytes()
        except httpx.RequestError as failure:
            raise self.settings.explain(failure) from failure

    def lines(
        self, method: str, path: str, content: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Generator[Json, None, None]:
        """One attempt at a response in JSON Lines. An error event is raised."""
        pending = bytearray()
        with closing(self.stream(method, path, content, headers)) as pieces:
            for piece in pieces:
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

    def send(self, method: str, path: str, content: bytes | Iterator[bytes] | None = None) -> Json:
        """One attempt at a response in JSON."""
        text = b"".join([piece for piece in self.stream(method, path, content)])
        answer = decode(text) if text else {}
        warn(answer.get("warnings", []))
        return answer

    def wait_or_raise(self, retry: Retry, error: AirlockError) -> None:
        """A server that has never answered is not waited for: more likely its address is wrong."""
        pause = retry.next_pause(error)
        if pause is None or (error.code == "unreachable" and not self._has_connected):
            raise error
        sleep(pause)

    def _may_start_server(self, error: AirlockError) -> bool:
        is_root_here = not self.settings.url and os.geteuid() == 0
        return error.code == "unreachable" and is_root_here and self.program.is_installed()

    def retrying(
        self, attempt: Callable[[], Answer], *, repeatable: bool, starts_server: bool = True
    ) -> Answer:
        """`repeatable` says that it does no harm if the request takes effect twice.

        For root, a server is started if there is none, as by any command. But if one went away in the middle,
        someone is probably restarting it.
        """
        retry = Retry(self.settings, repeatable)
        while True:
            try:
                return attempt()
            except AirlockError as error:
                if starts_server and self._may_start_server(error):
                    self.program.run("ls")
                else:
                    self.wait_or_raise(retry, error)
                starts_server = False

    def get(self, path: str) -> Json:
        return self.retrying(lambda: self.send("GET", path), repeatable=True)

    def put(self, path: str, body: Mapping[str, object]) -> Json:
        return self.retrying(lambda: self.send("PUT", path, encode(body)), repeatable=True)

    def post(self, path: str, *, repeatable: bool = False, **body: object) -> Json:
        return self.retrying(lambda: self.send("POST", path, encode(body)), repeatable=repeatable)

    def delete(self, path: str) -> None:
        """If a later attempt finds nothing, an earlier one has probably removed it."""
        attempts = 0

        def attempt() -> None:
            nonlocal attempts
            attempts += 1
            with contextlib.suppress(*([NotFoundError] if attempts > 1 else [])):
                self.send("DELETE", path)

        self.retrying(attempt, repeatable=True)

    def pages(self, path: str, name: str, **query: object) -> list[Json]:
        items: list[Json] = []
        after = None
        while True:
            page = self.get(target(path, limit=PAGE_SIZE, after=after, **query))
            items += page[name]
            if not (after := page["next"]):
                return items

    def follow(self, path: Callable[[], str]) -> Generator[Json, None, None]:
        """A stream that goes on after a lost connection. `path` says where to continue each time."""
        retry = Retry(self.settings, repeatable=True)
        while True:
            began = monotonic()
            try:
                with closing(self.lines("GET", path())) as lines:
                    yield from lines
                return
            except AirlockError as error:
                if error.code == "connection_lost" and monotonic() - began > STEADY_SECONDS:
                    retry = Retry(self.settings, repeatable=True)
                self.wait_or_raise(retry, error)
