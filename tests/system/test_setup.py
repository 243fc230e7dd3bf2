"""`setup` and `doctor`."""

import hashlib
import io
import json
import os
import platform
import signal
import tarfile
from pathlib import Path

import pytest

from git_server import Handler, LoopbackServer
from harness.home import Home
from harness.servers import running
from harness.timing import seconds


def release_archive(working=True):
    """Laid out as Firecracker's releases are, with scripts in place of the programs."""
    suffix = f"v1.15.1-{platform.machine()}"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("firecracker", "jailer"):
            script = f"#!/bin/sh\necho {name.title()} v1.15.1\nexit {int(not working)}\n".encode()
            for member, content in ((f"{name}-{suffix}.debug", b"symbols"), (f"{name}-{suffix}", script)):
                entry = tarfile.TarInfo(f"release-{suffix}/{member}")
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


class Mirror(Handler):
    def do_GET(self):
        self.server.downloads += 1
        if self.path == "/moved":
            self.reply(302, headers={"Location": "/release.tgz"})
        else:
            self.reply(*((200, self.server.archive) if self.path == "/release.tgz" else (404, b"")))


@pytest.fixture
def mirror():
    with running(LoopbackServer(Mirror, None)) as server:
        server.archive, server.downloads = release_archive(), 0
        server.option = f"--firecracker-url=http://127.0.0.1:{server.port}"
        server.digest = lambda: f"--firecracker-sha256={hashlib.sha256(server.archive).hexdigest()}"
        yield server


def fingerprint(home):
    files = home.tree("images", "firecracker", "vault")
    named = {path: path for path in files} | {
        path.parts[-2:]: path for path in home.work.glob("snapshots/*/*")
    }
    return {name: (path.stat().st_ino, path.stat().st_mtime_ns) for name, path in named.items()}


def test_setup_does_nothing_the_second_time(own_home):
    before = fingerprint(own_home)
    own_home.shutdown()
    result = own_home.attempt("setup")
    assert result.returncode == 0 and result.stderr.startswith("airlock: nothing to do")
    assert own_home.processes() == []
    assert fingerprint(own_home) == before
    assert (own_home.path / "firecracker").exists() == (own_home.vmm == "firecracker")


@pytest.mark.any_vmm
def test_only_stock_templates_are_set_up_and_they_take_no_options(empty_home):
    assert "one of: base" in empty_home.refuse("setup", "--template", "../base")
    assert "takes no --cpus" in empty_home.refuse("template", "build", "base", "--cpus", "2")


@pytest.mark.any_vmm
def test_firecracker_is_downloaded_checked_and_installed(own_home, mirror):
    own_home("setup", f"{mirror.option}/moved", mirror.digest())
    for name in ("firecracker", "jailer"):
        assert os.access(own_home.path / "firecracker" / name, os.X_OK)
        assert name.title() in (own_home.path / "firecracker" / name).read_text()
    own_home("setup", f"{mirror.option}/moved", mirror.digest())
    assert mirror.downloads == 2  # the redirect and the archive, once


@pytest.mark.any_vmm
def test_a_download_that_is_wrong_installs_nothing(own_home, mirror):
    def complaint(*options):
        result = own_home.attempt("setup", *options)
        assert result.returncode == 1 and not (own_home.path / "firecracker").exists()
        return result.stderr.splitlines()[-1]

    assert "has the SHA-256" in complaint(f"{mirror.option}/release.tgz")  # not the pinned one
    assert "has the SHA-256" in complaint(f"{mirror.option}/release.tgz", "--firecracker-sha256=" + "0" * 64)
    assert "404" in complaint(f"{mirror.option}/absent")
    mirror.archive = release_archive(working=False)
    assert "does not run here" in complaint(f"{mirror.option}/release.tgz", mirror.digest())
    assert "holds `firecracker` and `jailer`" in complaint("--firecracker", own_home.path)


def test_auto_picks_by_whether_kvm_works_and_firecracker_never_falls_back(own_home):
    flags = Path("/proc/cpuinfo").read_text().split()
    Home(own_home.path, "auto")
    detail = next(
        row["detail"]
        for row in json.loads(own_home.attempt("doctor", "--json").stdout)
        if row["check"] == "vmm"
    )
    if own_home.vmm == "firecracker":
        assert detail.startswith("firecracker (KVM works)")
    elif os.path.exists("/dev/kvm") and ("vmx" in flags or "svm" in flags or platform.machine() != "x86_64"):
        pytest.skip("this host may have KVM, so it cannot show what happens without")
    else:
        assert detail.startswith("qemu") and "security boundary" in detail
    assert own_home.json("inspect", own_home.create().id)["vmm"] == own_home.vmm

    if own_home.vmm == "qemu":
        own_home.remove_sandboxes()
        own_home.shutdown()
        Home(own_home.path, "firecracker")
        assert "asks for Firecracker" in own_home.refuse("run", "--", "true")

        Home(own_home.path, "auto")
        own_home.program = ["unshare", "--net", *own_home.program]
        assert "beyond loopback needs Firecracker" in own_home.refuse("serve", "--listen=0.0.0.0:7447")
        (own_home.path / "firecracker").mkdir()
        assert "`vmm: qemu`" in own_home.refuse("run", "--", "true")


@pytest.mark.any_vmm
def test_doctor_names_the_cure(empty_home, own_home):
    result = empty_home.attempt("doctor", "--json")
    problems = [row for row in json.loads(result.stdout) if row["result"] == "problem"]
    assert result.returncode == 1
    assert problems and all("sudo airlock setup" in row["detail"] for row in problems)
    assert "problem" not in own_home("doctor")


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ("findmnt -Rrno TARGET /sys/fs/cgroup | xargs -n1 mount -o remount,bind,ro", "mount it writable"),
        ("mount -t tmpfs -o ro tmpfs /sys/fs/cgroup", "mount cgroup v2"),
    ],
)
def test_cgroups_that_cannot_be_used_are_named_as_the_cause(own_home, change, cure):
    """As in a container. The change is made in a mount namespace of its own."""
    plain = own_home.program
    own_home.program = ["unshare", "--mount", "sh", "-ec", f'{change}; exec "$@"', "sh", *plain]
    try:
        assert cure in own_home.attempt("doctor").stdout
        assert cure in own_home.refuse("create")
        assert own_home.json("ls") == []
        own_home.shutdown()
    finally:
        own_home.program = plain


@pytest.mark.slow
@pytest.mark.any_vmm
def test_setup_from_nothing_survives_interruptions(empty_home):
    empty_home.vmm = "qemu"
    empty_home.configure()
    for step, ending in (("downloading packages", signal.SIGINT), ("installing remaining", signal.SIGKILL)):
        with empty_home.start("setup", text=True) as setup:
            assert any(step in line for line in setup.stderr)
            setup.send_signal(ending)
            setup.wait(seconds(30))
        assert empty_home.path.name.replace(" ", r"\040") not in Path("/proc/mounts").read_text()

    assert "ready" in empty_home.attempt("setup", limit=900).stderr.splitlines()[-1]
    assert empty_home("run", "--", "git", "--version").startswith("git version")
    assert not (empty_home.path / "setup.tmp").exists()


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("check", "path", "good", "bad"),
    [
        ("smt", "/sys/devices/system/cpu/smt/active", "0\n", "1\n"),
        ("ksm", "/sys/kernel/mm/ksm/run", "0\n", "1\n"),
        ("swap", "/proc/swaps", "Filename Type\n", "Filename Type\n/dev/sda2 partition\n"),
        ("processor", "/sys/devices/system/cpu/vulnerabilities/mds", "Not affected\n", "Vulnerable\n"),
        ("timers", "/sys/module/kvm/parameters/min_timer_period_us", "500\n", "10\n"),
    ],
)
def test_doctor_warns_of_a_host_that_is_unfit_for_production(empty_home, check, path, good, bad):
    """It is shown a made-up file, in a mount namespace of its own."""
    (program,), top = empty_home.program, "/".join(path.split("/")[:3])
    script = (
        f'mount -t tmpfs tmpfs {top}; mkdir -p "$(dirname {path})"; printf "$1" >{path}; shift; exec "$@"'
    )
    if check == "swap":
        script = (
            f'printf "$1" >"$AIRLOCK_HOME/swaps"; mount --bind "$AIRLOCK_HOME/swaps" {path}; shift; exec "$@"'
        )
    results = []
    for text in good, bad:
        empty_home.program = ["unshare", "--mount", "sh", "-ec", script, "sh", text, program]
        rows = json.loads(empty_home.attempt("doctor", "--json").stdout)
        results += [row["result"] for row in rows if row["check"] == check]
    assert results == ["ok", "warning"]
