"""Terminals, from a real one and from a WebSocket client."""

import asyncio
import contextlib
import json
import subprocess

import pytest
from websockets.legacy.client import connect as connect_websocket

from harness.api import connect_unix
from harness.home import BUILD
from harness.terminal import on_terminal
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.also_on_fleet


def test_a_shell_follows_its_size_takes_ctrl_c_and_outlives_the_server(own_home):
    sandbox = own_home.create()
    with on_terminal(own_home, "shell", sandbox.id) as screen:
        screen.expect(f"user@{sandbox.id}")
        screen.type("echo $(stty size) $TERM; kept=é$((6 * 7))\r")
        screen.expect("30 100 xterm")
        screen.resize(40, 120)
        screen.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo re$0sized; sleep 1006\r")
        screen.expect("bashsized")
        wait_for(lambda: sandbox.attempt("pgrep -fx 'sleep 1006'").returncode == 0, "sleep")
        screen.type("\x03")
        screen.expect(f"user@{sandbox.id}")
        screen.type("echo status $?; until [ -e go ]; do sleep 0.1; done; echo went on\\ $kept\r")
        screen.expect("status 130")

        own_home.role("server").kill()
        sandbox("touch go")
        screen.expect("went on é42")
        screen.type("exit 9\r")
        assert screen.process.wait(seconds(30)) == 9


def test_vim_edits_a_file(home, sandbox):
    home("cp", BUILD / "tools/vim", f"{sandbox.id}:vim")
    with on_terminal(home, "exec", sandbox.id, "-t", "--", "./vim", "-u", "NONE", "-N", "note") as screen:
        screen.expect('"note"')
        screen.type("ihello\x1b")
        screen.expect("hello")
        screen.type(":wq\r")
        assert screen.process.wait(seconds(30)) == 0
    assert sandbox("cat note") == "hello\n"


def test_a_terminal_loses_no_output_at_the_exit(sandbox):
    assert sandbox("seq 20000", "-t", stdin=subprocess.DEVNULL).split() == [str(n) for n in range(1, 20001)]


def test_a_websocket_client_gets_a_terminal(home, sandbox):
    async def converse(first, *rest):
        uri = f"ws://localhost/v1/sandboxes/{sandbox.id}/terminal"
        connection = connect_unix(home.path / "api.sock")
        async with connect_websocket(uri, sock=connection, open_timeout=None, ping_interval=None) as socket:
            await socket.send(json.dumps(first))
            await (await socket.ping()) if rest else None
            for message in rest:
                await socket.send(message)
            messages = [message async for message in socket]
        output = b"".join(message for message in messages if isinstance(message, bytes))
        return output, [json.loads(message) for message in messages if isinstance(message, str)]

    resize = json.dumps({"resize": {"rows": 5, "columns": 7}})
    output, events = asyncio.run(
        converse({"argv": ["sh", "-c", "read word; stty size; exit 4"]}, resize, b"go\r")
    )
    assert output == b"go\r\n5 7\r\n"
    assert [(event["event"], event.get("status")) for event in events] == [("started", None), ("exit", 4)]
    assert asyncio.run(converse({"argv": []}))[1][0]["error"]["code"] == "invalid"


def test_a_command_that_nobody_will_attach_to_again_ends_in_a_rollback(home, sandbox):
    async def start_and_roll_back():
        uri = f"ws://localhost/v1/sandboxes/{sandbox.id}/terminal"
        async with contextlib.AsyncExitStack() as stack:
            for command in {"argv": ["sleep", "1001"]}, {"argv": ["sleep", "1002"], "reattach": False}:
                options = {
                    "sock": connect_unix(home.path / "api.sock"),
                    "open_timeout": None,
                    "ping_interval": None,
                }
                socket = await stack.enter_async_context(connect_websocket(uri, **options))
                await socket.send(json.dumps(command))
                assert json.loads(await socket.recv())["event"] == "started"
            await asyncio.to_thread(sandbox.do, "checkpoint")
            await asyncio.to_thread(sandbox.do, "rollback")

    asyncio.run(start_and_roll_back())
    wait_for(lambda: sandbox("ps -o args= -C sleep; true") == "sleep 1001\n", "only the second to end")
