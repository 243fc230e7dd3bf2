"""E2B's published clients, each in a process that knows of no server but the test's own."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from harness.home import BUILD
from harness.timing import FACTOR, seconds

PEERS = BUILD / "peers"
JAVASCRIPT = BUILD / "node"


def client_environment(home, *options, url=None, **more):
    """What `airlock e2b env` prints."""
    exported = dict(
        shlex.split(line)[1].split("=", 1) for line in home("e2b", "env", *options, **more).splitlines()
    )
    assert exported["E2B_API_URL"] == exported["E2B_SANDBOX_URL"] == (url or f"http://127.0.0.1:{home.port}")
    return {
        "PATH": os.environ["PATH"],
        "NO_UPDATE_NOTIFIER": "1",
        "AIRLOCK_TEST_TIME_FACTOR": str(FACTOR),
        **exported,
    }


def find_node():
    node = shutil.which("node")
    if not node or int(subprocess.check_output([node, "-v"], text=True)[1:].split(".")[0]) < 20:
        pytest.skip("E2B's JavaScript packages need Node.js 20 or later")
    return node


class Clients:
    """Each method runs a program that has to succeed, and returns its output."""

    def __init__(self, home, options=("--role=admin", "--allow=*:*"), prefix=(), **more):
        """`options` are for `airlock e2b env`, and `prefix` goes before each program."""
        self.home = home
        self.prefix = prefix
        self.env = client_environment(home, *options, **more)

    def run(self, *command, env=None, limit=120, **options):
        result = subprocess.run(
            [*self.prefix, *map(str, command)],
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
            timeout=seconds(limit),
            **options,
        )
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]
        return result.stdout

    def python(self, *args, peer="e2b", **options):
        """`peer` names the packages. With "-", give the source as `input`."""
        return self.run(sys.executable, "-B", "-S", *args, env={"PYTHONPATH": str(PEERS / peer)}, **options)

    def node(self, source, *args, **options):
        return self.run(
            find_node(), "--input-type=module", "-", *args, input=source, cwd=JAVASCRIPT, **options
        )

    def cli(self, *args, **options):
        return self.run(
            find_node(),
            JAVASCRIPT / "node_modules/.bin/e2b",
            *args,
            env={"HOME": str(self.home.path)},
            **options,
        )
