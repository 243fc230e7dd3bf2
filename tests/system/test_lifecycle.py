"""Starting, adopting and removing sandboxes."""

import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest

from harness.timing import seconds, wait_for


def snapshots(home):
    return sorted(path.stat().st_ino for path in home.work.glob("snapshots/*/memory"))


@pytest.mark.lengthy
def test_thirty_restores_each_run_their_first_command_exactly_once(home):
    before = snapshots(home)
    for number in range(30):
        sandbox = home.create()
        assert sandbox(f"echo {number} >> runs; cat runs") == f"{number}\n"
        assert sandbox("cat runs") == f"{number}\n"
        assert (sandbox.vmm.proc / "root/memory").stat().st_ino in before
        home("rm", sandbox.id)
    assert snapshots(home) == before


@pytest.mark.lengthy
def test_a_new_size_boots_once_and_is_restored_from_then_on(own_home):
    size = ["--cpus=2", "--memory=384M", "--disk=1G"]
    before = snapshots(own_home)
    with ThreadPoolExecutor() as pool:
        sandboxes = list(pool.map(lambda _: own_home.create(*size), range(2)))
    (built,) = set(snapshots(own_home)) - set(before)
    for sandbox in [*sandboxes, own_home.create(*size)]:
        assert (sandbox.vmm.proc / "root/memory").stat().st_ino == built

    cpus, memory, disk = map(
        int, sandbox("nproc; awk '/MemTotal/ {print $2}' /proc/meminfo; stat -fc %b /").split()
    )
    assert cpus == 2 and 300 << 10 < memory < 384 << 10 and 900 << 20 < disk * 4096 < 1 << 30


def test_a_damaged_snapshot_fails_one_create_and_is_built_again(own_home):
    (state,) = own_home.work.glob("snapshots/*/state")
    state.write_bytes(b"damaged")
    assert own_home.vmm in own_home.refuse("create").lower()
    assert own_home("run", "--", "echo", "hi") == "hi\n"


@pytest.mark.lengthy
def test_fifty_runs_some_interrupted_leave_nothing(own_home):
    home, rng = own_home, random.Random(3)
    home.serve()
    started = time.monotonic()
    home("run", "--", "true")
    duration = time.monotonic() - started
    services = [home.role(name) for name in ("launcher", "server", "vault", "dialer")]

    def state():
        return home.footprint(), [service.descriptors() for service in services]

    time.sleep(seconds(0.2))
    clean = state()
    assert clean[0]["processes"] == clean[0]["cgroups"] == clean[0]["mounts"] == []

    for number in range(50):
        if number % 5 < 2:
            assert home("run", "--", "echo", number) == f"{number}\n"
            continue
        with home.start("run", "--", "sh", "-c", "echo up; exec sleep 1000") as run:
            if number % 5 == 2:
                run.stdout.readline()
            else:
                time.sleep(rng.uniform(0, duration))
            ending = signal.SIGKILL if number % 10 == 9 else signal.SIGINT
            run.send_signal(ending)
            assert run.wait(seconds(60)) in (128 + ending, -ending)

    wait_for(lambda: home.json("ls") == [], "the last removal")
    wait_for(lambda: state() == clean, "the host to be as it was")


def test_names_listing_and_keeping(home):
    result = home.attempt("run", "--keep", "--name=kept", "--allow=api.test", "--", "touch", "trace")
    (listed,) = home.json("ls")
    assert listed["id"] in result.stderr and listed["id"] in home("ls")
    for handle in "kept", listed["id"]:
        assert home.json("inspect", handle) == {**listed, "usage": ANY}
    assert (listed["state"], listed["template"], listed["policy"]["allow"]) == (
        "running",
        "base",
        ["api.test"],
    )
    assert (listed["cpus"], listed["memory"], listed["disk"]) == (1, 1 << 30, 10 << 30)
    assert ("security boundary" in home("inspect", "kept")) == (home.vmm == "qemu")
    assert home("exec", "kept", "--", "ls") == "trace\n"
    assert "already" in home.refuse("create", "--name=kept")

    assert "no-such" in home.refuse("rm", "no-such", "kept")
    assert home.json("ls") == []
    records = home.audit("kept")
    assert [record["seq"] for record in records] == [1, 2, 3, 4, 5]
    assert [record.get("state") or record.get("added") or record["program"] for record in records] == [
        ["allow: api.test"],
        "running",
        "touch",
        "ls",
        "removed",
    ]


@pytest.mark.parametrize("how", ["killed", "rebooted"])
def test_a_dead_vmm_makes_its_sandbox_failed(home, how):
    clean = home.footprint()
    sandbox = home.create()
    if how == "killed":
        sandbox.vmm.kill()
    else:
        assert sandbox.attempt("echo b > /proc/sysrq-trigger; sleep 1000", "--user=root").returncode == 125
    wait_for(lambda: home.json("inspect", sandbox.id)["state"] == "failed", "the failure")
    assert "exited" in home.json("inspect", sandbox.id)["reason"]
    assert "airlock rm" in home.refuse("exec", sandbox.id, "--", "true")
    home("rm", sandbox.id)
    assert home.footprint() == clean


def test_shutdown_leaves_sandboxes_running_and_the_next_server_adopts_them(own_home, http):
    sandbox = own_home.create("--allow", f"api.test:{http.port}")
    sandbox("sleep 1000 > /dev/null & echo kept > note")
    vmm, gateway = sandbox.vmm, sandbox.gateway
    own_home.shutdown()
    assert {process.pid for process in own_home.processes()} == {vmm.pid, gateway.pid}

    assert sandbox("cat note; pgrep -c sleep") == "kept\n1\n"
    wait_for(lambda: sandbox.attempt(f"curl -s api.test:{http.port}").stdout == "hello\n", "the dialer")
    assert "no rule allows" in sandbox(f"curl -s other.test:{http.port}")
    assert (sandbox.vmm.pid, sandbox.gateway.pid) == (vmm.pid, gateway.pid)


def test_streams_reattach_when_the_server_is_killed_in_mid_flow(own_home):
    own_home.serve()
    data = random.Random(4).randbytes(6_000_000)
    source = own_home.path / "input"
    source.write_bytes(data)
    with open(source, "rb") as stdin, own_home.start("run", "-i", "--", "cat", stdin=stdin) as run:
        received = b""
        for _ in range(3):
            received += run.stdout.read(1_500_000)
            own_home.role("server").kill()
        received += run.stdout.read()
        assert (run.wait(seconds(60)), run.stderr.read()) == (0, b"")
    assert received == data
    assert own_home.json("ls") == []


def test_an_attached_command_lives_through_a_shutdown(own_home):
    sandbox = own_home.create()
    with sandbox.start("echo before; while [ ! -e go ]; do sleep 0.1; done; echo after; exit 5") as command:
        assert command.stdout.readline() == b"before\n"
        own_home.shutdown()
        sandbox("touch go")
        assert (command.stdout.read(), command.wait(seconds(30))) == (b"after\n", 5)


def test_a_removal_that_fails_stays_listed_and_is_tried_again(own_home):
    own_home.serve()
    clean = own_home.footprint()
    sandbox = own_home.create()
    obstacle = own_home.path / "jails" / own_home.vmm / sandbox.id / "obstacle"
    with own_home.obstacle(obstacle):
        assert "keeps trying" in own_home.refuse("rm", sandbox.id)
        assert own_home.json("inspect", sandbox.id)["state"] == "removing"
    wait_for(lambda: own_home.json("ls") == [] and own_home.footprint() == clean, "the second try")


def test_a_server_killed_during_a_create_leaves_nothing(own_home):
    own_home.serve()
    clean = own_home.footprint()
    with own_home.start("create", "--memory=300M", stderr=subprocess.DEVNULL) as create:
        wait_for(lambda: own_home.footprint()["processes"], "the template to boot")
        own_home.role("server").kill()
        assert create.wait(seconds(30)) == 1
    wait_for(lambda: own_home.footprint() == clean and own_home.json("ls") == [], "the sweep")


@pytest.mark.slow
def test_a_server_that_started_itself_exits_once_idle(own_home):
    sandbox = own_home.create()
    server = own_home.role("server")
    time.sleep(35)
    assert server.argv
    own_home("rm", sandbox.id)
    wait_for(lambda: not own_home.processes(), "the server to exit", limit=60)
    assert not (own_home.path / "api.sock").exists()
