"""Keeps one Chromium running, and takes the requests of client.py."""

import asyncio
import contextlib
import inspect
import os
import pwd
import socket
import sys
import traceback
from collections.abc import Callable

from . import chromium
from .actions import ACTIONS
from .cdp import Failure
from .client import ADDRESS
from .tabs import Browser

ACTION_SECONDS = 240  # a little less than the server waits
RESTART_SECONDS = 1

PARSERS: dict[type, Callable[[str], object]] = {
    str: str,
    int: lambda text: abs(int(text)),
    bool: lambda text: bool(["false", "true"].index(text)),
}


def parse(name: str, words: list[str]) -> dict[str, object]:
    if name not in ACTIONS:
        raise Failure(f"usage: airlock-browser ACTION [NAME=VALUE...], with one of: {', '.join(ACTIONS)}")
    signature = inspect.signature(ACTIONS[name])
    known = dict(list(signature.parameters.items())[1:])
    try:
        pairs = (word.split("=", 1) for word in words)
        arguments = {key: PARSERS[known[key].annotation](text) for key, text in pairs}
        signature.bind(None, **arguments)
    except (KeyError, TypeError, ValueError):
        raise Failure(f"{name} takes, as NAME=VALUE: {', '.join(map(str, known.values()))}") from None
    return arguments


class Service:
    def __init__(self) -> None:
        self.browser = asyncio.Future[Browser]()
        self.turn = asyncio.Lock()

    async def run_chromium(self) -> None:
        async with chromium.running() as cdp:
            browser, reading = Browser(cdp), asyncio.create_task(cdp.run())
            with contextlib.suppress(Failure):
                await cdp.call("Target.setDiscoverTargets", discover=True)
                while not (browser.tabs or reading.done()):
                    await asyncio.sleep(0.1)
                self.browser.set_result(browser)
            await reading
            if self.browser.done():
                self.browser = asyncio.Future()

    async def perform(self, name: str, *words: str) -> str | bytes:
        if name == "endpoint":
            await asyncio.shield(self.browser)
            return await chromium.endpoint()
        arguments = parse(name, list(words))
        if name == "dialog":  # any other action begins by dismissing them
            return await ACTIONS[name](await asyncio.shield(self.browser), **arguments)
        async with self.turn:
            browser = await asyncio.shield(self.browser)
            browser.confirms = False
            browser.answer_dialogs()
            try:
                return await ACTIONS[name](browser, **arguments)
            finally:
                browser.confirms = None

    async def answer(self, words: list[str]) -> tuple[int, str | bytes]:
        try:
            async with asyncio.timeout(ACTION_SECONDS):
                return 0, await self.perform(*words)
        except Failure as failure:
            return 1, f"{failure}\n"
        except TimeoutError:
            return 1, f"the page did not answer in {ACTION_SECONDS} seconds; go on in a new tab\n"
        except Exception as error:
            traceback.print_exc()
            return 1, f"the browser's service has a fault: {error!r}\n"

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            request = await reader.readexactly(int.from_bytes(await reader.readexactly(4), "big"))
            work = asyncio.create_task(self.answer(request.decode(errors="replace").split("\0")))
            hangup = asyncio.create_task(reader.read(1))
            hangup.add_done_callback(lambda _: work.cancel())
            status, output = await work
            writer.write(
                bytes([status]) + (output.encode(errors="replace") if isinstance(output, str) else output)
            )
            await writer.drain()


async def run(listener: socket.socket) -> None:
    service = Service()
    async with await asyncio.start_unix_server(service.serve, sock=listener):
        while True:
            await service.run_chromium()
            await asyncio.sleep(RESTART_SECONDS)


def main() -> None:
    if os.getuid() == 0:
        user = pwd.getpwnam("user")
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(ADDRESS)
    except OSError:
        print("the browser's service is running already", file=sys.stderr)
        return
    listener.listen()
    chromium.trust_gateway()
    chromium.keep_clones_random()
    asyncio.run(run(listener))


if __name__ == "__main__":
    main()
