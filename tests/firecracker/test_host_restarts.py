"""A host that reboots, and one that loses its power. It is emulated, and runs Airlock as installed."""

import contextlib
import json
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness.home import BUILD, IMAGES, ROOT, copy
from harness.timing import seconds

HERE = Path(__file__).resolve().parent
EMULATED_HOST = BUILD / "emulated-host"

BARE = "init=/bin/bash"
SYSTEMD = (
    "init=/lib/systemd/systemd systemd.unit=basic.target systemd.debug_shell=console systemd.show_status=no"
)

# Nothing reaches the disk unless it is flushed.
PREPARE = [
    "export PATH=/usr/sbin:/usr/bin; modprobe --all --quiet kvm_amd loop tun xfs; ip link set lo up",
    "mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup",
    "echo 0 >/proc/sys/vm/dirty_writeback_centisecs; mount -o commit=3600 /dev/vdb /files",
    "cp -a /files/usr /; mkdir -p /var/lib/airlock; mount --bind /files/home /var/lib/airlock",
]


class Host:
    """Its root shell, over the serial line."""

    def __init__(self, process):
        self.process = process

    def read_until(self, pattern, limit):
        text, deadline = "", time.monotonic() + seconds(limit)
        while not (match := re.search(pattern, text, re.S)):
            assert select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))[0], text
            piece = os.read(self.process.stdout.fileno(), 65536)
            assert piece, text
            text += piece.decode(errors="replace").replace("\r", "")
        return match

    def send(self, line):
        os.write(self.process.stdin.fileno(), line.encode() + b"\n")

    def __call__(self, script):
        self.send(
            f'echo "<"output">"; {{ {script}; }} </dev/null >/tmp/out 2>&1; s=$?; cat /tmp/out; echo "<"$s">"'
        )
        output, status = self.read_until(r"<output>\n(.*)<(\d+)>\n", 600).groups()
        assert status == "0", f"{script}: {output}"
        return output.strip()

    def inspect(self, sandbox):
        return json.loads(self(f"airlock inspect {sandbox} --json"))

    def reboot(self):
        self.send("systemctl reboot")
        self.process.communicate(timeout=seconds(600))
        assert self.process.returncode == 0


@contextlib.contextmanager
def booted(disk, init):
    """The power is cut at the end."""
    command = [HERE / "boot-host", EMULATED_HOST, init, f"file={disk}"]
    environment = {**os.environ, "TMPDIR": str(disk.parent)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        try:
            host = Host(process)
            host.read_until(r"# $", 300)
            for line in PREPARE:
                host(line)
            yield host
        finally:
            process.kill()


@pytest.fixture(scope="module")
def disk(request):
    """With a home that has been set up."""
    if not (firecracker := request.config.getoption("--firecracker")):
        pytest.skip("no Firecracker binary was given; run `make test-firecracker FIRECRACKER=DIR`")
    subprocess.run([HERE / "make-host", EMULATED_HOST], check=True)
    with tempfile.TemporaryDirectory(prefix="test-", dir=BUILD) as scratch:
        files, disk = Path(scratch, "files"), Path(scratch, "disk")
        (files / "home").mkdir(parents=True)
        copy(IMAGES, files / "home", "--link")
        shutil.copytree(firecracker, files / "firecracker")
        subprocess.run([ROOT / "packaging/install", files, "/usr"], check=True)
        subprocess.run(["mkfs.ext4", "-q", "-d", files, disk, "16G"], check=True, stdout=subprocess.DEVNULL)
        with booted(disk, BARE) as host:
            assert "will use firecracker" in host("airlock setup --firecracker /files/firecracker && sync")
        yield disk


def test_whatever_was_acknowledged_outlasts_a_power_cut(disk):
    """Each operation has a cut to itself, since one flush may cover for another."""
    verify = "airlock audit work --verify"
    with booted(disk, BARE) as host:
        host("airlock create --name work --ttl 1d --label kept=yes")

    with booted(disk, BARE) as host:
        created = host.inspect("work")
        assert (created["state"], created["labels"]) == ("failed", {"kept": "yes"})
        host(f"{verify} && airlock resume work --boot")
        host("airlock exec work -- sh -c 'echo first | tee file >/dev/shm/memory'")
        host("airlock checkpoint work")

    with booted(disk, BARE) as host:
        host(f"{verify} && airlock rollback work")
        assert host("airlock exec work -- cat file /dev/shm/memory").split() == ["first"] * 2
        host("airlock exec work -- sh -c 'echo second | tee file >/dev/shm/memory'")
        host("airlock suspend work")

    with booted(disk, BARE) as host:
        assert host.inspect("work")["state"] == "suspended"
        host("airlock extend work 1d")
        expires = host.inspect("work")["expires"]
        assert expires > created["expires"]

    with booted(disk, BARE) as host:
        assert host.inspect("work")["expires"] == expires
        assert host("airlock exec work -- cat file /dev/shm/memory").split() == ["second"] * 2
        host("sleep 2")  # that command's record is sealed, and nothing asks for it to be flushed
        host("printf a-long-enough-value | airlock secret set TOKEN --to api.test")

    with booted(disk, BARE) as host:
        assert [secret["name"] for secret in json.loads(host("airlock secret ls --json"))] == ["TOKEN"]
        host(f"{verify} && airlock rm work")

    with booted(disk, BARE) as host:
        assert json.loads(host("airlock ls --json")) == [] and host("ls /files/home/state/sandboxes") == ""
        host(verify)


def test_a_reboot_suspends_the_sandboxes_and_a_restart_of_the_service_does_not(disk):
    def check_and_mark(host, before, after):
        assert host.inspect("rebooted")["state"] == "suspended"
        assert (
            host(f"airlock exec rebooted -- sh -c 'cat /dev/shm/mark; echo {after} >/dev/shm/mark'") == before
        )

    with booted(disk, SYSTEMD) as host:
        host("systemctl daemon-reload && systemctl start airlock")
        host("until [ -S /var/lib/airlock/api.sock ]; do sleep 1; done; airlock create --name rebooted")
        host("airlock exec rebooted -- sh -c 'echo service >/dev/shm/mark'")
        host("systemctl restart airlock; until [ -S /var/lib/airlock/api.sock ]; do sleep 1; done")
        assert host.inspect("rebooted")["state"] == "running"
        host.reboot()

    with booted(disk, SYSTEMD) as host:
        host("systemctl daemon-reload && systemctl start airlock")
        host("until [ -S /var/lib/airlock/api.sock ]; do sleep 1; done")
        check_and_mark(host, "service", "stopped")
        host("systemctl stop airlock")
        host.reboot()

    with booted(disk, SYSTEMD) as host:
        host("systemd-run --quiet --scope airlock ls")  # a server that starts itself, in a user's session
        check_and_mark(host, "stopped", "session")
        host.reboot()

    with booted(disk, BARE) as host:
        check_and_mark(host, "session", "done")
        host("airlock rm rebooted")


def test_a_home_that_has_run_on_firecracker_does_not_drop_to_emulation(disk):
    with booted(disk, BARE) as host:
        complaint = host("rm /dev/kvm; ! airlock run -- true")
    assert "set up for Firecracker, but cannot use /dev/kvm" in complaint and "`vmm: qemu`" in complaint
