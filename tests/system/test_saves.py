"""Saves that are damaged, encrypted, or from another host."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import host
from harness.home import AIRLOCK
from harness.saves import evict_snapshots, objects, read_save
from harness.timing import wait_for


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def test_a_damaged_save_is_refused_by_name_and_harms_nothing(own_home):
    home = own_home
    sandbox = home.create()
    sandbox.count()
    sandbox("echo kept >note")
    checkpoint = sandbox.do("checkpoint")
    path = sandbox.folder / "checkpoints" / checkpoint
    whole, vmm = path.read_bytes(), sandbox.vmm.pid

    for length in (0, 30, 200, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert f"checkpoint {checkpoint} is damaged" in home.refuse("rollback", sandbox.id, checkpoint)
    for offset in (3, 20, whole.index(b"salt") + 10, len(whole) // 2, len(whole) - 5):
        path.write_bytes(whole)
        flip(path, offset)
        assert f"checkpoint {checkpoint} is damaged" in home.refuse(
            "fork", sandbox.id, "--checkpoint", checkpoint
        )
    path.write_bytes(whole.replace(b"save 02", b"save 03", 1))
    assert "newer Airlock" in home.refuse("rollback", sandbox.id)
    assert sandbox.vmm.pid == vmm and sandbox.counted()

    path.write_bytes(whole)

    sandbox("head -c 20M /dev/urandom >/dev/shm/noise")
    sandbox.do("suspend")
    evict_snapshots(sandbox)
    _, (of_map, *of_pieces) = read_save(sandbox.folder / "save")
    flip(objects(home)[of_map.name], 50)
    assert "its map fails its checksum" in home.refuse("resume", sandbox.id)
    flip(objects(home)[of_map.name], 50)

    of_noise = max(of_pieces, key=lambda each: (not each.is_template, each.size))
    flip(objects(home)[of_noise.name], of_noise.size // 2)
    refusal = home.refuse("exec", sandbox.id, "--", "true")
    assert f"{sandbox.id}/save) is damaged" in refusal and of_noise.name in refusal and "--boot" in refusal
    assert sandbox.state == "suspended" and not home.footprint()["processes"]
    sandbox.do("resume", "--boot")
    assert sandbox("cat note") == "kept\n"


def serve_with(home, original, replacement):
    """A server that sees another file in the place of `original`."""
    home.shutdown()
    script = 'mount --bind "$1" "$2" && AIRLOCK_HOME="$3" exec "$4" serve'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", replacement, original, home.path, AIRLOCK]
    home.server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    wait_for(home.is_answering, "the server")


@pytest.mark.parametrize("change", ["vmm", "processor"])
@pytest.mark.lengthy
def test_after_an_upgrade_the_user_is_told_and_can_boot_with_all_files(own_home, tmp_path, change):
    home = own_home
    sandbox, running = home.create(), home.create()
    sandbox.count()
    sandbox("echo earlier >note")
    version = home.json("checkpoint", sandbox.id)["platform"]["vmm_version"]
    home("template", "save", "ready", sandbox.id)
    sandbox("echo unsynced >note; echo '10.0.0.1 mine' | sudo tee -a /etc/hosts")
    sandbox.do("suspend")

    other = tmp_path / "other"
    if change == "vmm":
        newer = re.sub(r"\d(?=\.\d+$)", lambda digit: str((int(digit[0]) + 1) % 10), version)
        original = (
            home.path / "firecracker/firecracker" if home.vmm == "firecracker" else Path(running.vmm.argv[0])
        )
        shutil.copy(original, other)
        other.write_bytes(other.read_bytes().replace(version.encode(), newer.encode()))
        reason = f"it ran on {home.vmm} {version}, and this host now has {home.vmm} {newer}"
    else:
        original, reason = "/proc/cpuinfo", '"Abacus"'
        other.write_text("model name\t: Abacus\n")
    serve_with(home, original, other)

    for command in (["resume", sandbox.id], ["rollback", sandbox.id], ["fork", running.id]):
        refusal = home.refuse(*command)
        assert reason in refusal and "--boot" in refusal
    assert "only with --boot" in home.attempt("suspend", running.id).stderr
    sandbox.do("resume", "--boot")
    assert sandbox("cat note; ls /dev/shm; grep -c mine /etc/hosts") == "unsynced\n1\n"
    sandbox.do("rollback", "--boot")
    sandbox.do("suspend")
    assert sandbox("cat note") == "earlier\n"
    rebuilt = home.attempt("run", "--template=ready", "--", "cat", "note")
    assert rebuilt.stdout == "earlier\n" and "not its processes" in rebuilt.stderr


def test_encrypted_saves_have_a_key_for_each_tenant(own_home):
    home, acme = own_home, {"AIRLOCK_TENANT": "acme"}
    write = "head -c 100000 /dev/urandom | tee noise /dev/shm/noise"

    def is_on_disk(sandbox, noise):
        """Whether a file has the noise as it is, or the key to the objects that hold it."""
        files = [path for path in host.tree(sandbox.folder) if path.name != "image"]
        files += [*objects(home).values(), *home.work.glob(f"*/{sandbox.id}/**/*")]
        needles = [noise[start : start + 32] for start in range(0, len(noise), 10_000)]
        saves = [sandbox.folder / "save", *sandbox.folder.glob("checkpoints/*")]
        has_key = any("key" in read_save(path)[0] for path in saves) or any(
            path.name == "map" for path in files
        )
        return has_key, bool(host.found_in_files(files, needles))

    plain = home.create()
    noise = plain(write, text=False)
    plain.do("suspend")
    assert is_on_disk(plain, noise) == (True, True)

    home.shutdown()
    home.configure(encrypt_saves=True)
    sandbox = home.create()
    noise = sandbox(write, text=False)
    sandbox.do("checkpoint")
    sandbox.do("suspend")
    assert is_on_disk(sandbox, noise) == (False, False)
    theirs = home("create", env=acme).strip()
    home("suspend", theirs, env=acme)

    home("secret", "rekey")
    home.shutdown()
    home.configure()
    (home.path / "vault/tenants/acme").unlink()
    assert "tenants/acme is missing" in home.refuse("resume", theirs, env=acme)
    assert sandbox("cat /dev/shm/noise", text=False) == noise
    sandbox.do("rollback")
    assert sandbox("cat noise", text=False) == noise and plain("wc -c <noise") == "100000\n"


def test_no_secret_is_in_what_a_suspended_guest_is_restored_from(home, https, token):
    home("secret", "set", "SAVED", f"--to=api.test:{https.port}", input=token)
    sandbox = home.create(f"--allow=api.test:{https.port}", "--secret=SAVED")
    sandbox(f"curl -s https://api.test:{https.port}; echo $SAVED >/dev/shm/placeholder")
    placeholder = sandbox("cat /dev/shm/placeholder").strip().encode()
    sandbox.do("suspend")
    sandbox.do("resume")
    assert https.requests[-1].headers["Authorization"] == f"Bearer {token}"
    pieces = (piece for name in ("memory", "disk") for piece in host.file_pieces(sandbox.work / name))
    assert host.found_in(pieces, [token.encode(), placeholder]) == {placeholder}
    home("secret", "rm", "SAVED")


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_filesystem_whose_holes_are_not_exact(small_disk):
    home = small_disk("4G", tmpfs="huge=always")
    home.serve_without_reflinks()
    sandbox = home.create()
    sandbox.count()
    for word in ("one", "two"):
        sandbox(f"echo {word} >/dev/shm/word")
        sandbox.do("checkpoint")
    if not (sandbox.work / "whole").exists():
        pytest.skip("this kernel gives tmpfs no huge pages")
    sandbox.do("rollback")
    assert sandbox("cat /dev/shm/word") == "two\n" and sandbox.counted()
