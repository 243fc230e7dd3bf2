"""What a role could do if it were taken over. The real processes are made to try."""

import ctypes
import errno
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from harness.peers import started
from harness.puppet import SEIZE, possessed
from harness.timing import seconds

HERE = -100  # AT_FDCWD


def attempts(puppet, home, other, port, victim):
    """Whether each succeeds."""

    def spellings(path):
        yield from (path, f"{'../' * 20}{path}", path.relative_to(home.path), f"/proc/1/root{path}")

    def opens(path):
        return any(puppet("openat", HERE, spelling, os.O_RDONLY) >= 0 for spelling in spellings(path))

    def connects(path):
        return any(puppet.connect(socket.AF_UNIX, os.fsencode(name)) == 0 for name in spellings(path))

    return {
        "vault": opens(home.path / "vault/master.key"),
        "state": opens(home.path / "state/state.db"),
        "another's disk": opens(home.path / "state/work/sandboxes" / other.id / "disk")
        or puppet("openat", HERE, other.work / "disk", os.O_RDONLY) >= 0,  # from another mount namespace
        "api": connects(home.path / "api.sock"),
        "launcher": connects(home.path / "run/launcher.sock"),
        "network": puppet.connect(socket.AF_INET, struct.pack(">H4B8x", port, 127, 0, 0, 1)) == 0,
        "signal": puppet("kill", victim, 0) == 0,
        "trace": puppet("ptrace", SEIZE, victim) == 0,
        "program": puppet("execve", "/usr/bin/true", b"", b"") == 0,  # last, as a filter may kill for it
    }


@pytest.mark.parametrize("role", ["gateway", "vmm", "unconfined"])
def test_a_role_reaches_nothing_that_is_not_its_own(home, http, role):
    sandbox, other = home.create(), home.create()
    idle = sys.executable, "-c", "import time; print(flush=True); time.sleep(1000)"
    with started(*idle) as victim, started(*idle, cwd=home.path, stdout=subprocess.PIPE) as unconfined:
        unconfined.stdout.readline()
        with possessed((unconfined if role == "unconfined" else getattr(sandbox, role)).pid) as puppet:
            outcome = attempts(puppet, home, other, http.port, victim.pid)
    assert outcome == dict.fromkeys(outcome, role == "unconfined")


def encode(call, body):
    text = json.dumps({"v": 1, "id": 1 << 30, "call": call, "body": body}).encode()
    return struct.pack(">I", len(text)) + text


def ask(link, call, **body):
    """The answer, and the descriptors with it."""
    link.settimeout(seconds(30))
    link.sendall(encode(call, body))
    answer, descriptors, *_ = socket.recv_fds(link, 65536, 8)
    return json.loads(answer[4:]), descriptors


def links_of(process):
    """Copies of its connected Unix sockets, by the uid of whoever made each."""
    handle = os.pidfd_open(process.pid)
    for path in (process.proc / "fd").iterdir():
        if os.readlink(path).startswith("socket:"):
            link = socket.socket(
                fileno=ctypes.CDLL(None).syscall(438, handle, int(path.name), 0)
            )  # pidfd_getfd
            if link.family == socket.AF_UNIX and not link.getsockname():
                yield link
    os.close(handle)


@pytest.mark.any_vmm
def test_a_gateways_links_give_only_its_own_hosts_and_secrets(home, http, https, token, name_server):
    home("secret", "set", "OTHERS", f"--to=api.test:{https.port}", input=token)
    gateway = home.create(f"--allow=api.test:{http.port}").gateway
    with gateway.frozen():
        links = list(links_of(gateway))
        assert len(links) == 2
        granted = [ask(link, "dial", to=f"api.test:{http.port}")[1] for link in links]
        assert sorted(map(len, granted)) == [0, 1]
        for link in links:
            for call, body in (
                ("dial", {"to": f"api.test:{https.port}"}),
                ("dial", {"to": f"other.test:{http.port}"}),
                ("lookup", {"name": "denied.test", "type": 16}),
                ("lookup", {"name": "api.test", "type": 255}),
                ("grant", {"policy": {"allow": ["*:*"]}}),
                ("value", {"name": "OTHERS"}),
                ("secret.describe", {"tenant": "default", "name": "OTHERS"}),
            ):
                answer, descriptors = ask(link, call, **body)
                assert "errno" in answer and "body" not in answer and not descriptors
            link.close()
    assert https.connections == 0 and not {"denied.test", "api.test"} & set(name_server.asked)


CALLER = """import socket, sys
link = socket.socket(socket.AF_UNIX); link.connect(sys.argv[1]); link.sendall(sys.stdin.buffer.read())
sys.stdout.buffer.write(link.recv(65536)[4:])"""


@pytest.mark.any_vmm
def test_the_launcher_answers_only_its_table_and_only_the_server(home, sandbox):
    def call(name, uid=home.first_uid, **body):
        argv = sys.executable, "-c", CALLER, "run/launcher.sock"
        identity = {"user": uid, "group": home.first_uid, "cwd": home.path}
        answer = subprocess.run(argv, input=encode(name, body), capture_output=True, **identity).stdout
        return answer and json.loads(answer)

    assert call("jail.list")["body"] == {"ids": [sandbox.id]}
    for stranger in 0, home.first_uid + 1, sandbox.gateway.uid:
        assert call("jail.list", stranger) == b""
    for name in "run", "source.read", "token.request", "":
        assert call(name, id=sandbox.id)["errno"] == errno.EOPNOTSUPP
    for path in "..", "../../vault", "/etc", "", "a" * 100:
        for name in "jail.remove", "vmm.open", "vmm.view", "gateway.open", "gateway.stop":
            assert call(name, id=path)["errno"] == errno.EINVAL
    size = {"cpus": 1, "memory": 1 << 30, "disk": 1 << 30, "cold": False}
    for vmm in "/bin/sh", "qemu":
        assert call("vmm.start", id="new", vmm=vmm, **size)["errno"] == errno.EINVAL
    assert "errno" in call("image.keep") and "errno" in call("puller.start")
    assert sandbox("echo unharmed") == "unharmed\n"


@pytest.mark.any_vmm
def test_the_program_is_hardened():
    program = Path(__file__).parents[2] / "build/airlock"
    facts = subprocess.check_output(
        ["readelf", "-W", "--dynamic", "--segments", "--dyn-syms", program], text=True
    )
    assert all(mark in facts for mark in ("NOW PIE", "GNU_RELRO", "__stack_chk_fail", "__snprintf_chk"))
    assert "RWE" not in facts
