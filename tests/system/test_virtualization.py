"""What depends on KVM and on the host's cgroups, and the self-test with which an operator checks them."""

import contextlib
import json
import os
import platform
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import host
from harness.timing import seconds, wait_for

CGROUPS = Path("/sys/fs/cgroup")
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is about x86-64's registers")


@pytest.fixture
def firecracker(vmm):
    if vmm != "firecracker":
        pytest.skip("QEMU's emulation does not use KVM")


def flags_of(sandbox):
    return set(sandbox("grep -m1 ^flags /proc/cpuinfo").split())


@x86_only
def test_a_guest_uses_no_register_that_snapshots_leave_out(firecracker, home, sandbox):
    arguments = home.json("checkpoint", sandbox.id)["platform"]["boot_arguments"]
    assert "noxsaves" in arguments and arguments in sandbox("cat /proc/cmdline")
    assert not flags_of(sandbox) & {"xsaves", "xfd", "amx_tile", "user_shstk", "ibt"}


@x86_only
@pytest.mark.lengthy
def test_a_cpu_template_applies_to_new_guests_and_older_ones_keep_their_features(
    firecracker, own_home, tmp_path
):
    def features(sandbox):
        return set(own_home.json("checkpoint", sandbox.id)["platform"]["guest_cpu_features"].split())

    older = own_home.create()
    older.do("suspend")
    own_home.shutdown()

    template = tmp_path / "template.json"
    no_movbe = {"leaf": "0x1", "subleaf": "0x0", "flags": 0}
    no_movbe["modifiers"] = [{"register": "ecx", "bitmap": "0b0" + "x" * 22}]
    own_home.configure(cpu_template=str(template))
    try:
        template.write_text('{"cpuid_modifiers": [{"leaf": 1}]}')
        assert f"cannot use the CPU template {template}" in own_home.refuse("ls")
    finally:
        template.write_text(json.dumps({"cpuid_modifiers": [no_movbe]}))

    newer = own_home.create()
    assert "movbe" in flags_of(older) and "movbe" not in flags_of(newer)
    assert features(older) - features(newer) == {"movbe"}


@pytest.mark.any_vmm
def test_emulation_refuses_a_cpu_template(own_home):
    own_home.configure(cpu_template="/etc/airlock/template.json")
    assert "CPU templates need Firecracker" in own_home.refuse("ls")
    assert "CPU templates need Firecracker" in own_home.attempt("doctor").stdout


@pytest.mark.lengthy
def test_the_space_check_counts_the_pages_that_the_guest_has_freed(firecracker, small_disk):
    home = small_disk("1500M")
    sandbox = home.create()
    status = Path(f"/proc/{sandbox.vmm.pid}/status")
    sandbox("head -c 200M /dev/zero >/dev/shm/large; rm /dev/shm/large")
    wait_for(lambda: int(status.read_text().split("RssAnon:")[1].split()[0]) < 70 << 10, "the balloon", 120)

    home.fill(leave=240 << 20)
    assert "the disk is full" in home.refuse("checkpoint", sandbox.id)
    assert (sandbox.work / "changes").stat().st_blocks == 0

    (home.path / "filler").unlink()
    assert home.json("checkpoint", sandbox.id)["memory_bytes"] < 20 << 20


@pytest.fixture
def container_cgroup():
    """A cgroup with a process in it, like the one that a container sees as its root."""
    if not (CGROUPS / "cgroup.controllers").exists():
        pytest.skip("this host has cgroup v1")
    if not {"cpu", "memory", "pids"} <= set((CGROUPS / "cgroup.subtree_control").read_text().split()):
        pytest.skip("the host's root cgroup does not pass on the controllers")
    cgroup = CGROUPS / f"airlock-test-{os.getpid()}"
    cgroup.mkdir()
    with subprocess.Popen(["sleep", "1d"]) as first:
        (cgroup / "cgroup.procs").write_text(str(first.pid))
        yield cgroup
        first.kill()
    wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "its processes to end")
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


@pytest.mark.lengthy
def test_sandboxes_get_their_limits_in_a_container_with_cgroup_v2(own_home, container_cgroup):
    remount = f'umount {CGROUPS}; mount -t cgroup2 cgroup2 {CGROUPS}; exec "$@"'
    join = ["sh", "-ec", f'echo $$ >{container_cgroup}/cgroup.procs; exec "$@"', "sh"]
    plain = own_home.program
    own_home.program = [*join, "unshare", "--cgroup", "--mount", "sh", "-ec", remount, "sh", *plain]
    try:
        own_home.serve()
    finally:
        own_home.program = plain
    try:
        sandbox = own_home.create()
        (limit,) = container_cgroup.glob(f"airlock/*-{sandbox.id}-vmm/memory.max")
        assert int(limit.read_text()) < 2 << 30 and sandbox("echo fine") == "fine\n"
    finally:
        own_home.remove_sandboxes()
        own_home.shutdown()


def is_left_behind(home):
    """Whether the throwaway home, or its launcher, still exists."""
    folder = home.path / "self-test"
    for process in host.processes():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # another test's has exited
            if process.argv[1:3] == ["role", "launcher"] and str(folder) in os.readlink(
                f"/proc/{process.pid}/cwd"
            ):
                return True
    return folder.exists()


@pytest.mark.lengthy
def test_the_self_test_times_each_step_and_leaves_nothing(own_home):
    own_home.serve()
    before = set(own_home.path.rglob("*"))
    elsewhere = {"AIRLOCK_URL": f"http://127.0.0.1:{host.free_port()}", "AIRLOCK_TENANT": "acme"}
    report = own_home("doctor", "--self-test", "--json", env=elsewhere, limit=300)
    rows = {row["check"]: row for row in json.loads(report)}
    assert {row["result"] for row in rows.values()} == {"ok"}
    assert all(
        rows[step]["ms"] > 0 for step in ("create", "egress", "checkpoint", "fork", "suspend", "resume")
    )
    assert rows["vmm"]["detail"].startswith(own_home.vmm)
    assert str(own_home.path) not in report and socket.gethostname() not in report.split()
    assert not is_left_behind(own_home) and set(own_home.path.rglob("*")) == before


@pytest.mark.any_vmm
def test_a_self_test_that_fails_names_the_step_and_no_path(own_home):
    own_home.configure(cpu_template="/home/someone/template.json")
    result = own_home.attempt("doctor", "--self-test", "--json")
    (problem,) = [row for row in json.loads(result.stdout) if row["result"] == "problem"]
    assert result.returncode == 1 and problem["check"] == "server"
    assert "$AIRLOCK_HOME" in problem["detail"] and str(own_home.path) not in result.stdout
    assert not is_left_behind(own_home)


@pytest.mark.any_vmm
def test_an_interrupted_self_test_cleans_up(own_home, empty_home):
    assert "sudo airlock setup" in empty_home.refuse("doctor", "--self-test")
    with own_home.start("doctor", "--self-test", text=True) as test:
        wait_for(lambda: any((own_home.path / "self-test/home/jails/slots").glob("*")), "the boot")
        assert "another self-test" in own_home.refuse("doctor", "--self-test")
        test.send_signal(signal.SIGINT)
        report = test.communicate(timeout=seconds(120))[0]
        assert "interrupted" in report and "removed the throwaway home" in report and test.returncode == 1
    assert not is_left_behind(own_home)
