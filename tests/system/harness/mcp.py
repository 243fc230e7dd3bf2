"""Clients of the MCP server: the official SDK's, and one that sends whatever it is given."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

from harness.peers import PEERS, started
from harness.timing import seconds

STATELESS = "2026-07-28"


class Lines:
    """A process that takes and gives lines of JSON."""

    def __init__(self, process):
        self.process = process
        self.lines = queue.Queue()
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put("it has ended")

    def send(self, message):
        print(
            message if isinstance(message, str) else json.dumps(message), file=self.process.stdin, flush=True
        )

    def receive(self):
        return json.loads(self.lines.get(timeout=seconds(120)))

    def ask(self, message):
        self.send(message)
        return self.receive()

    def finish(self):
        """Ends its input, checks that it had no more to say, and gives its exit status."""
        self.process.stdin.close()
        assert self.lines.get(timeout=seconds(30)) == "it has ended"
        return self.process.wait(seconds(30))


class Sdk(Lines):
    def __init__(self, process):
        super().__init__(process)
        greeting = self.receive()
        self.version, self.tools, self.called = greeting["version"], greeting["tools"], set()

    def attempt(self, tool, **arguments):
        self.called.add(tool)
        return self.ask([tool, arguments])

    def __call__(self, tool, **arguments):
        result = self.attempt(tool, **arguments)
        assert result.get("failed") is False, result
        return result["text"]

    def refuse(self, tool, **arguments):
        result = self.attempt(tool, **arguments)
        assert result.get("failed") is True, result
        return result["text"]

    def run(self, command, **arguments):
        text = self("run_command", command=command, **arguments)
        assert text.endswith("[exit status 0]\n"), text
        return text.removesuffix("[exit status 0]\n")


@contextlib.contextmanager
def sdk(home, mode, *server):
    environment = {**os.environ, "PYTHONPATH": str(PEERS / "mcp"), "AIRLOCK_HOME": str(home.path)}
    argv = sys.executable, "-B", Path(__file__).parents[1] / "peers/mcp_client.py", mode, *server
    with started(*argv, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        client = Sdk(process)
        yield client
        assert client.finish() == 0


@contextlib.contextmanager
def stdio(home, *options):
    with home.start("mcp", *options, stdin=subprocess.PIPE, text=True) as process:
        lines = Lines(process)
        try:
            yield lines
        finally:
            process.kill()
            lines.reader.join(seconds(30))


def request(method, id=1, version=None, **params):
    """With a `version`, in the stateless form."""
    if version:
        meta = {"protocolVersion": version, "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(tool, id=1, version=None, **arguments):
    return request("tools/call", id, version, name=tool, arguments=arguments)


def text_of(answer):
    return answer["result"]["content"][0]["text"]
