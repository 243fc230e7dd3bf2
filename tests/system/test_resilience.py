"""Processes that die or hang, and guests that turn hostile."""

import contextlib
import select
import shutil
import subprocess
import time

import pytest

from harness import host
from harness.timing import seconds, wait_for

# Root in the guest stops the agent, takes over its end of the channel, and learns the marker.
TAKE_OVER = r"""
import contextlib, ctypes, os, struct, sys, time
libc = ctypes.CDLL(None)
def is_channel(name):
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(f"/proc/1/fd/{name}").startswith(("/dev/vport", "socket:"))
number = max(int(name) for name in os.listdir("/proc/1/fd") if is_channel(name))
channel = libc.syscall(438, os.pidfd_open(1), number, 0)  # pidfd_getfd
while not os.path.exists("/tmp/go"):
    time.sleep(0.05)
time.sleep(1)
os.mkdir("/sys/fs/cgroup/frozen")
for name, value in ("cgroup.procs", "1"), ("cgroup.freeze", "1"):
    with open(f"/sys/fs/cgroup/frozen/{name}", "w") as file:
        file.write(value)
os.set_blocking(channel, True)
seen = b""
while (at := seen.find(b"\x03\0\0\0", 8)) < 0 or len(seen) < at + 8:  # the next OPEN
    seen += os.read(channel, 4096)
marker, stream = seen[at - 8 : at], int.from_bytes(seen[at + 4 : at + 8], "big")
def frame(stream, kind, offset, payload):
    return struct.pack(">8sBBHIQ", marker, 4, kind, len(payload), stream, offset) + payload + marker
noise = {
    "garbage": os.urandom(32768),
    "flood": frame(stream + 1000, 7, 0, bytes(32000)),
    "overrun": b"".join(frame(stream, 99, n * 32003, bytes(32000)) for n in range(20)),
    "stall": b"",
}[sys.argv[1]]
while noise:
    try:
        os.write(channel, noise)
    except OSError:
        time.sleep(0.1)
time.sleep(10000)
"""


@pytest.mark.parametrize("role", ["server", "vault", "dialer", "launcher", "gateway"])
def test_killing_any_role_loses_no_sandbox_no_output_and_no_policy(own_home, http, https, token, role):
    home = own_home
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}", input=token)
    home("run", "--", "true")
    clean = home.footprint()
    sandbox = home.create(f"--allow=api.test:{https.port}", f"--allow=api.test:{http.port}", "--secret=TOKEN")
    request = r"GET /denied HTTP/1.0\\r\\n\\r\\n"
    knock = f"exec 3<>/dev/tcp/other.test/{http.port} && printf '{request}' >&3 && cat <&3"
    sandbox.detach(f'until [ -e go ]; do bash -c "{knock}"; sleep 0.1; done')

    with sandbox.start(
        "seq 100000; until [ -e go ]; do sleep 0.1; done; seq 100001 150000; exit 6"
    ) as command:
        output = command.stdout.read(100_000)
        (sandbox.gateway if role == "gateway" else home.role(role)).kill()
        wait_for(
            lambda: sandbox.attempt(f"curl -s api.test:{http.port}/ok").stdout == "hello\n", "the way out"
        )
        sandbox(f"curl -sfk https://api.test:{https.port} && touch go")
        output += command.stdout.read()
        assert command.wait(seconds(60)) == 6
    assert output.split() == [b"%d" % number for number in range(1, 150001)]

    assert {request.path for request in http.requests} == {"/ok"}
    assert sandbox.audit(verdict="deny", host="other.test")
    assert https.requests[-1].headers["Authorization"] == f"Bearer {token}"
    home("rm", sandbox.id)
    assert home.footprint() == clean


def test_guests_stay_idle_while_the_server_is_down(own_home):
    sandbox = own_home.create()
    sandbox("true")
    processes = [sandbox.vmm, sandbox.gateway]
    own_home.shutdown()

    def is_idle():
        before = sum(process.cpu_ticks() for process in processes)
        time.sleep(2)
        return sum(process.cpu_ticks() for process in processes) - before < 60  # one that spins takes 200

    wait_for(is_idle, "the guest to be idle")


def test_a_guests_panic_is_the_reason_for_its_failure(sandbox):
    oops = "RIP: 0010:faulty+0x1/0x2"
    sandbox.attempt(f"echo '<0>{oops}' >/dev/kmsg; echo c >/proc/sysrq-trigger", "--user=root")
    sandbox.await_state("failed")
    reason = sandbox.home.json("inspect", sandbox.id)["reason"]
    assert "Kernel panic" in reason and oops in reason


def test_a_hung_vmm_makes_its_sandbox_failed(own_home):
    own_home.configure(watchdog=f"{seconds(2)}s")
    own_home.serve()
    clean = own_home.footprint()
    healthy, hung = own_home.create(), own_home.create()
    with hung.vmm.frozen():
        assert "has hung" in own_home.refuse("exec", hung.id, "--", "true")
    assert "has hung" in own_home.json("inspect", hung.id)["reason"]
    assert [sandbox["state"] for sandbox in own_home.json("ls")] == ["running", "failed"]
    own_home("rm", healthy.id, hung.id)
    assert own_home.footprint() == clean


@pytest.mark.lengthy
@pytest.mark.parametrize("behaviour", ["garbage", "flood", "overrun", "stall"])
def test_a_hostile_agent_harms_only_its_own_sandbox(own_home, behaviour):
    home = own_home
    bystander = home.create()
    clean, server = home.footprint(), home.role("server")
    hostile = home.create()
    home("exec", hostile.id, "--detach", "--user=root", "--", "python3", "-c", TAKE_OVER, behaviour)
    hostile("touch /tmp/go")
    before = server.peak_memory()

    def victim():
        """A command that the agent never got to run."""
        command = hostile.start("echo answered")
        with contextlib.suppress(subprocess.TimeoutExpired):
            if command.wait(seconds(1.5)) == 0:
                command.communicate()
                return None
        if not select.select([command.stdout], [], [], 0)[0]:
            return command
        with command:  # the agent was stopped in the middle of this one
            command.kill()

    with wait_for(victim, "the agent to be replaced") as waiting:
        for _ in range(5):
            assert bystander("echo fine") == "fine\n"
        home("rm", hostile.id)
        assert (waiting.stdout.read(), waiting.wait(seconds(30))) == (b"", 125)
    assert home.role("server").pid == server.pid
    assert server.peak_memory() - before < 4 << 20
    assert home.footprint() == clean


@pytest.mark.any_vmm
def test_a_shutdown_does_not_wait_for_the_next_server(own_home):
    own_home.serve()
    server = own_home.role("server")
    with contextlib.ExitStack() as later:
        with own_home.role("launcher").frozen():
            shutdown = own_home.start("shutdown")
            wait_for(lambda: not server.argv, "the server to end")
            later.enter_context(host.Process(shutdown.pid).frozen())
        own_home.server.wait(seconds(30))
        own_home.serve()
    assert shutdown.wait(seconds(30)) == 0 and own_home.is_answering()


@pytest.mark.any_vmm
def test_a_shutdown_stops_a_server_that_had_yet_to_listen(own_home):
    own_home.serve()
    hidden = (own_home.path / "api.sock").rename(own_home.path / "hidden")
    shutdown = own_home.start("shutdown")
    with pytest.raises(subprocess.TimeoutExpired):
        shutdown.wait(1)
    hidden.rename(own_home.path / "api.sock")
    assert shutdown.wait(seconds(30)) == own_home.server.wait(seconds(30)) == 0


@pytest.mark.any_vmm
def test_a_gateway_outlives_its_server_but_not_an_upgrade(own_home, http):
    home = own_home
    sandbox = home.create(f"--allow=api.test:{http.port}")
    fetch, first = f"curl -s --retry 9 --retry-all-errors api.test:{http.port}", sandbox.gateway.pid
    home.shutdown()
    assert sandbox(fetch) == "hello\n" and sandbox.gateway.pid == first

    home.shutdown()
    home.program = [shutil.copy(home.program[0], home.path / "upgraded")]
    assert sandbox(fetch) == "hello\n" and sandbox.gateway.pid != first
