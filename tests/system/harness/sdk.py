"""Airlock's own SDKs, as the tests use them."""

import json
import os
import subprocess
import sys

from harness.home import AIRLOCK, BUILD, ROOT
from harness.peers import PEERS
from harness.timing import seconds

NODE_MODULES = BUILD / "node/node_modules"
PATH = f"{AIRLOCK.parent}:{os.environ['PATH']}"
PYTHONPATH = f"{ROOT}/sdk/python/src:{PEERS}/sdk"

# The Python SDK itself is on pytest's path.
sys.path.append(str(PEERS / "sdk"))


def tsc(*options, **more):
    argv = [NODE_MODULES / ".bin/tsc", *options]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=seconds(120), **more)
    assert result.returncode == 0, result.stdout


def compile_program(name, folder):
    """Checks its types against the package that is installed there."""
    (folder / "package.json").write_text('{"type": "module"}')
    types = "--types", "node", "--typeRoots", NODE_MODULES / "@types", "--skipLibCheck"
    tsc("--strict", "--module", "nodenext", "--target", "es2022", "--lib", "es2022", *types, name, cwd=folder)


def script(server, path, *steps):
    """Has a Recorder answer in steps. Each is an error's code, a status, an answer, or None to hang up."""
    left = list(steps)

    def answer(handler):
        step = left.pop(0) if len(left) > 1 else left[0]
        if step is None:
            handler.close_connection = True
        elif isinstance(step, int):
            handler.reply(step, b"<html>")
        elif isinstance(step, str):
            error = {"code": step, "message": "not now", "retryable": True}
            handler.reply(503, json.dumps({"error": error}).encode())
        else:
            handler.reply(200, json.dumps(step).encode() + b"\n")

    server.routes[path] = answer


def play_an_unsteady_server(server):
    box = {"id": "a", "state": "running"}
    script(server, "/v1/sandboxes", "host_full", None, 502, box)
    script(server, "/v1/sandboxes/a/exec", "busy", None)
    script(server, "/v1/sandboxes/a/fork", "unavailable")
    script(server, "/v1/volumes", "quota_exceeded")
    script(server, "/v1/secrets", 404)


def check_the_retries(server):
    """After one call to each of those routes, with one retry allowed."""
    routes = [seen.path.partition("?")[0].rpartition("/")[2] for seen in server.requests]
    assert routes == [*["sandboxes"] * 4, "exec", "exec", "fork", "volumes", "volumes", "secrets"]
    (key,) = {seen.headers["Idempotency-Key"] for seen in server.requests[:4]}
    assert key


def make_checkout(folder):
    folder.mkdir()
    (folder / "kept").write_text("one\n")
    (folder / "gone").write_text("two\n")
    identity = "-c", "user.name=A", "-c", "user.email=a@example.com"
    for command in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "First"]:
        subprocess.run(["git", "-C", folder, *command], check=True)
    return folder
