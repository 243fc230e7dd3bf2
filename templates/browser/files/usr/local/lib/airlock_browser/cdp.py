"""The Chrome DevTools Protocol over a pair of pipes: JSON messages, each ended by a NUL."""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Listener = Callable[[str, Json], None]  # takes the session, which is empty for the browser's own


class Failure(Exception):
    """Its text is for whoever asked: the cause, then the cure."""


class Refusal(Failure):
    """Chromium's answer to a call."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        self.reader, self.writer = reader, writer
        self.numbers = itertools.count(1)
        self.waiting: dict[int, tuple[str, asyncio.Future[Json]]] = {}
        self.listeners: defaultdict[str, list[Listener]] = defaultdict(list)
        self.on("Target.detachedFromTarget", lambda _, event: self.abandon(event["sessionId"]))
        self.on("Inspector.targetCrashed", lambda session, _: self.abandon(session))

    def on(self, event: str, listener: Listener) -> None:
        self.listeners[event].append(listener)

    def send(self, method: str, session: str = "", **params: Any) -> int:
        number = next(self.numbers)
        message = {"id": number, "method": method, "params": params, "sessionId": session}
        self.writer.write(json.dumps(message).encode() + b"\0")
        return number

    async def call(self, method: str, session: str = "", **params: Any) -> Json:
        number, answer = self.send(method, session, **params), asyncio.Future[Json]()
        self.waiting[number] = session, answer
        try:
            return await answer
        finally:
            del self.waiting[number]

    def abandon(self, session: str) -> None:
        for owner, answer in self.waiting.values():
            if owner == session and not answer.done():
                answer.set_exception(Refusal("the page has closed or crashed; go to it again"))

    def dispatch(self, message: Json) -> None:
        for listener in self.listeners.get(message.get("method", ""), []):
            listener(message.get("sessionId", ""), message.get("params", {}))
        _, answer = self.waiting.get(message.get("id", 0), ("", None))
        if not answer or answer.done():
            return
        if "error" in message:
            answer.set_exception(Refusal(f"the browser says: {message['error']['message']}"))
        else:
            answer.set_result(message["result"])

    async def run(self) -> None:
        """Returns when Chromium has gone."""
        try:
            while True:
                self.dispatch(json.loads((await self.reader.readuntil(b"\0"))[:-1].decode(errors="replace")))
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            self.writer.close()
        for _, answer in self.waiting.values():
            if not answer.done():
                answer.set_exception(Failure("the browser has stopped, and is starting again with no tabs"))
