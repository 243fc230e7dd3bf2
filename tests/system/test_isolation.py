"""What a guest, a VMM and each role can see."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness import host
from harness.timing import seconds, wait_for

LISTEN = (
    "import socket, time; s = socket.create_server(('0.0.0.0', 8000)); print(flush=True); time.sleep(3600)"
)


def test_the_guest_has_its_own_kernel(home, sandbox):
    release, boot_id, first = sandbox("uname -r; cat /proc/sys/kernel/random/boot_id /proc/1/comm").split()
    assert re.fullmatch(r"6\.12\..*-cloud-\w+", release)
    assert boot_id != Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert first == "init"
    assert home.json("inspect", sandbox.id)["vmm"] == home.vmm
    assert home.vmm in sandbox.vmm.argv[0]


def test_two_sandboxes_see_nothing_of_each_other(home):
    one, two = home.create(), home.create()
    one("echo mine | tee ~/note /etc/note /dev/shm/note /home/user/note; sync", "--user=root")
    with one.start(f'exec python3 -c "{LISTEN}"') as listener:
        listener.stdout.readline()
        address = one("hostname -I").strip()
        probe = f"bash -c 'exec 3<>/dev/tcp/{address}/8000' 2>/dev/null && echo open || echo closed"
        assert (one(probe), two(probe)) == ("open\n", "closed\n")
        listener.terminate()
    assert two("ls /root/note /etc/note /dev/shm/note /home/user/note 2>/dev/null; true", "--user=root") == ""
    assert one.vmm.namespace("net") != two.vmm.namespace("net")
    assert len({one.vmm.uid, two.vmm.uid, one.gateway.uid, two.gateway.uid}) == 4


def test_clones_have_their_own_randomness_and_the_right_time(home):
    draws = set()
    for _ in range(3):
        before = time.time()
        now, *drawn = home(
            "run", "--", "sh", "-c", "date +%s; cd /proc/sys/kernel/random; cat uuid boot_id"
        ).split()
        assert before - 1 <= int(now) <= time.time() + seconds(1)
        draws.update(drawn)
    assert len(draws) == 6


def test_the_vmm_is_jailed(home, sandbox):
    vmm, ourselves = sandbox.vmm, host.Process(os.getpid())
    assert vmm.uid > home.first_uid
    assert int(vmm.status["CapEff"], 16) == 0
    for kind in ("net", "pid", "mnt", "ipc", "uts"):
        assert vmm.namespace(kind) != ourselves.namespace(kind), kind
    assert f"/airlock-{home.first_uid}-{sandbox.id}-vmm" in (vmm.proc / "cgroup").read_text()
    assert re.findall(r"(\w+):", (vmm.proc / "net/dev").read_text()) == ["lo", "tap0"]

    files = {"image", "disk", "memory", "state", "changes", "capture", "sockets"}
    files |= {f"volume{drive}" for drive in range(6)}
    assert (
        files
        <= set(os.listdir(vmm.proc / "root"))
        <= files
        | {"usr", "lib", "lib64", "dev", "run", "preload.so"}
        | {
            "firecracker",
            "firecracker.pid",
            "sys",
        }
    )


def test_a_clone_maps_the_snapshot_privately_and_cannot_write_to_it(sandbox):
    vmm = sandbox.vmm
    mappings = [
        line.split() for line in (vmm.proc / "maps").read_text().splitlines() if line.endswith("/memory")
    ]
    assert mappings and {mapping[1] for mapping in mappings} == {"rw-p"}

    for name in ("image", "memory", "state"):
        status = (vmm.proc / "root" / name).stat()
        assert status.st_uid != vmm.uid and not status.st_mode & 0o222, name
    for link, target in vmm.open_files().items():
        if target.endswith(("/image", "/memory")):
            assert not link.lstat().st_mode & 0o200, "open for writing"


def test_each_role_has_its_own_privileges(home, sandbox):
    roles = {name: home.role(name) for name in ("server", "vault", "dialer")} | {"gateway": sandbox.gateway}
    assert home.role("launcher").uid == 0
    assert len({role.uid for role in roles.values()} - {0}) == 4
    for name, role in roles.items():
        assert (int(role.status["CapEff"], 16), role.status["NoNewPrivs"]) == (0, "1"), name
        has_uplink = role.namespace("net") == host.Process(os.getpid()).namespace("net")
        assert has_uplink == (name == "dialer")

    assert roles["gateway"].status["Seccomp"] == "2"
    assert os.listdir(roles["gateway"].proc / "root") == []
    for folder, owner in (("vault", "vault"), ("state", "server")):
        status = (home.path / folder).stat()
        assert (status.st_uid, status.st_mode & 0o777) == (roles[owner].uid, 0o700)


def test_two_homes_share_no_uids_and_no_sandboxes(home, own_home):
    here, there = home.create("--name=twin"), own_home.create("--name=twin")
    assert abs(home.first_uid - own_home.first_uid) >= 16384
    own_home("rm", "twin")
    own_home.shutdown()
    assert here("echo still here") == "still here\n"
    assert there.id not in home("ls")


@pytest.mark.any_vmm
def test_nft_reads_the_same_rules_before_and_after_a_new_gateway(sandbox):
    def rules():
        argv = "nsenter", f"--net=/proc/{sandbox.vmm.pid}/ns/net", "nft", "list", "ruleset"
        text = subprocess.check_output(argv, text=True)
        return [line.strip() for line in text.splitlines() if line.strip(" \t}")]

    expected = [
        "table inet airlock {",
        "chain refuse {",
        "type filter hook prerouting priority mangle; policy accept;",
        "meta l4proto tcp accept",
        "udp dport 53 accept",
        "reject",
        "chain intercept {",
        "type nat hook prerouting priority dstnat; policy accept;",
        "meta l4proto tcp redirect to :15001",
        "udp dport 53 redirect",
    ]
    assert rules() == expected
    (old := sandbox.gateway).kill()
    wait_for(lambda: sandbox.gateway.pid != old.pid, "a new gateway")
    assert rules() == expected
