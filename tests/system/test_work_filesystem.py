"""state/work: the filesystem with reflinks, its image, and the resizer that gives it space."""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess

import pytest

from harness import host
from harness.home import Home, copy
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

MIB, GIB = 1 << 20, 1 << 30
FICLONE = 0x40049409


@pytest.fixture
def imaged(own_home):
    if not (own_home.path / "work.xfs").exists():
        pytest.skip("this host needs no image, or cannot mount one")
    return own_home


def allocated(home):
    return (home.path / "work.xfs").stat().st_blocks * 512


def unallocated(home):
    """What XFS may use of the image, and the host has not allocated. The filler owns the other holes."""
    (filler,) = (link for link, name in home.role("resizer").open_files().items() if name.endswith("/filler"))
    return max((home.path / "work.xfs").stat().st_size - filler.stat().st_size - allocated(home), 0)


def is_clonable(path):
    with open(path, "rb") as source, open(path.with_name("clone"), "wb") as clone:
        return fcntl.ioctl(clone, FICLONE, source.fileno()) == 0


def extend(path, size):
    """As a guest would: a piece at a time, without asking."""
    with open(path, "ab") as file:
        for offset in range(file.tell(), file.tell() + size, 256 * MIB):
            wait_for(lambda: shutil.disk_usage(path).free > 512 * MIB, "room")
            os.posix_fallocate(file.fileno(), offset, 256 * MIB)


def reflinks(home):
    rows = home.attempt("doctor", "--json").stdout
    return next(row for row in json.loads(rows) if row["check"] == "reflinks")


def assert_consistent(home):
    subprocess.run(["xfs_repair", "-n", "-f", home.path / "work.xfs"], check=True, capture_output=True)


@contextlib.contextmanager
def changed_host(home, script):
    """Meanwhile the home's commands run in a mount namespace that the script has changed."""
    plain = home.program
    home.program = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", *plain]
    try:
        yield
        home.shutdown()
    finally:
        home.program = plain


def with_devices(*names):
    nodes = " ".join(f"/dev/{name}" for name in ("null", "urandom", *names))
    return (
        f'saved=$(tar -cP {nodes} | base64); mount -t tmpfs tmpfs /dev; echo "$saved" | base64 -d | tar -xP'
    )


def test_it_outlives_the_launcher_for_as_long_as_a_guest_runs(imaged):
    home = imaged
    sandbox = home.create()
    sandbox("echo kept >note; sync")
    (home.work / "note").write_text("unflushed")
    assert is_clonable(home.work / "note") and home.work.stat().st_uid == home.first_uid
    assert list((home.path / "state/work").iterdir()) == [] and home.footprint()["mounts"] == []
    assert (home.path / "work.xfs").stat().st_mode & 0o777 == 0o600
    (device,) = home.loop_devices()

    for role in ("server", "resizer", "launcher"):
        home.role(role).kill()
        wait_for(lambda: sandbox.attempt("cat note").stdout == "kept\n", "a new server")
        assert (home.work / "note").read_text() == "unflushed" and home.loop_devices() == [device]
    assert home.role("resizer").parent == home.role("launcher").pid

    home.shutdown()
    extend(home.work / "large", 2 * GIB)
    assert not home.is_answering()
    sandbox("echo 3 >/proc/sys/vm/drop_caches", "--user=root")
    assert sandbox("cat note") == "kept\n"

    home("shutdown", "--suspend")
    assert home.resizers() == []
    wait_for(lambda: not home.loop_devices(), "the loop device to go")
    assert_consistent(home)
    assert sandbox("cat note") == "kept\n"


@pytest.mark.lengthy
def test_the_resizer_ends_with_the_last_guest(imaged):
    first, second = imaged.create(), imaged.create()
    imaged.shutdown()
    first.vmm.kill()
    extend(imaged.work / "large", 2 * GIB)
    second.vmm.kill()
    wait_for(lambda: not imaged.resizers(), "the resizer to end")


@pytest.mark.lengthy
def test_it_grows_and_gives_the_space_back(imaged):
    home = imaged
    home.serve()
    home.shutdown()
    stopped, size = allocated(home), (home.path / "work.xfs").stat().st_size
    home.serve()
    (home.work / "note").write_bytes(noise := os.urandom(4 * MIB))
    extend(home.work / "large", size + GIB)
    assert (home.path / "work.xfs").stat().st_size > size + GIB and allocated(home) > size + GIB

    (home.work / "large").unlink()
    wait_for(lambda: allocated(home) < stopped + 1300 * MIB, "the space to come back")
    wait_for(lambda: unallocated(home) == 0, "a moment between two steps")
    home.shutdown()
    assert allocated(home) < stopped + 100 * MIB
    assert_consistent(home)
    assert (home.work / "note").read_bytes() == noise


@pytest.mark.lengthy
def test_killing_the_resizer_while_it_works_damages_nothing(imaged):
    home, notes = imaged, {}
    home.serve()
    before = allocated(home)
    for number in range(6):
        extend(home.work / "large", GIB)
        notes[f"note-{number}"] = os.urandom(8 * MIB)
        with open(home.work / f"note-{number}", "wb") as note:
            note.write(notes[f"note-{number}"])
            os.fsync(note.fileno())
        if number % 2:
            (home.work / "large").unlink()
            most = allocated(home)
            wait_for(lambda most=most: allocated(home) < most, "a release")
        home.role("resizer").kill()
        wait_for(home.resizers, "a new resizer")
    wait_for(
        lambda: allocated(home) < before + 400 * MIB and unallocated(home) == 0, "the space to come back"
    )
    home.power_off()
    home.server.wait()
    home.serve()
    assert {name: (home.work / name).read_bytes() for name in notes} == notes
    home.shutdown()
    assert_consistent(home)


@pytest.mark.lengthy
def test_a_full_host_loses_nothing_that_was_written(imaged, small_disk):
    home = small_disk("1500M")
    home.serve()
    block, written = os.urandom(MIB), 0
    with home.role("resizer").frozen(), open(home.work / "data", "wb", buffering=0) as data:
        host.fill(home.path / "filler")
        with pytest.raises(OSError, match="No space"):
            while True:
                written += data.write(block)
        os.fsync(data.fileno())
    home.shutdown()
    assert written > 100 * MIB and (home.work / "data").stat().st_size == written
    with open(home.work / "data", "rb") as data:
        assert all(block.startswith(piece) for piece in iter(lambda: data.read(MIB), b""))
    (home.work / "data").unlink()
    wait_for(lambda: shutil.disk_usage(home.path).free > written // 3, "the host to get its share")


@pytest.mark.lengthy
def test_guests_are_paused_if_the_resizer_falls_behind(imaged):
    home = imaged
    sandbox = home.create()
    with home.role("resizer").frozen(), open(home.work / "large", "wb") as large:
        os.posix_fallocate(large.fileno(), 0, shutil.disk_usage(home.work).free - 10 * MIB)
        sandbox.await_state("paused")
    sandbox.await_state("running")


@pytest.mark.lengthy
@pytest.mark.parametrize("keeps_holes", [True, False])
def test_a_copy_of_a_stopped_home_runs_beside_it(imaged, new_path, keeps_holes):
    sandbox = imaged.create()
    sandbox("echo kept >note")
    (imaged.work / "zeros").write_bytes(bytes(64 * MIB))
    imaged("shutdown", "--suspend")
    copy(imaged.path, path := new_path())
    if not keeps_holes:
        with open(path / "work.xfs", "ab") as image:
            os.posix_fallocate(image.fileno(), 0, image.tell())
    twin = Home(path)
    try:
        assert sandbox("cat note") == twin("exec", sandbox.id, "--", "cat", "note") == "kept\n"
        assert (twin.work / "zeros").stat().st_uid == twin.first_uid != imaged.first_uid
        assert twin.loop_devices() != imaged.loop_devices()
        wait_for(lambda: unallocated(twin) == 0 and allocated(twin) < 3 * GIB, "its holes to be repaired")
    finally:
        twin.destroy()


@pytest.mark.lengthy
def test_a_missing_device_node_is_made(imaged):
    with changed_host(imaged, with_devices("loop-control")):
        imaged("ls")
        assert len(imaged.loop_devices()) == 1


@pytest.mark.lengthy
def test_an_image_that_cannot_be_mounted_is_left_alone(imaged):
    home, image = imaged, imaged.path / "work.xfs"
    with changed_host(home, with_devices()):
        assert "modprobe loop" in home.refuse("ls") and reflinks(home)["result"] == "problem"

    (stray := home.path / "state/work/disk").touch()
    assert "would be hidden" in home.refuse("ls")
    stray.unlink()

    with open(image, "r+b", buffering=0) as file:
        magic = file.read(4)
        os.pwrite(file.fileno(), b"junk", 0)
        assert "xfs_repair" in home.refuse("ls")
        os.pwrite(file.fileno(), magic, 0)
        os.fsync(file.fileno())
    assert home("run", "--", "echo", "fine") == "fine\n" and reflinks(home)["result"] == "ok"


@pytest.mark.lengthy
@pytest.mark.parametrize("lack", ["xfsprogs", "modprobe loop"])
def test_a_plain_folder_serves_until_it_is_empty(imaged, lack):
    home, image = imaged, imaged.path / "work.xfs"
    image.unlink()
    hide_mkfs = f"mount --bind /dev/null {shutil.which('mkfs.xfs')}"
    with changed_host(home, hide_mkfs if lack == "xfsprogs" else with_devices("net/tun")):
        sandbox = home.create()
        sandbox("echo kept >note")
        (home.work / "note").touch()
        assert reflinks(home)["result"] == "warning" and lack in reflinks(home)["detail"]

    assert sandbox("cat note") == "kept\n" and not image.exists() and not home.resizers()
    assert "delete that folder" in reflinks(home)["detail"]
    home("shutdown", "--suspend")
    shutil.rmtree(home.work)
    assert sandbox("cat note") == "kept\n" and image.exists() and reflinks(home)["result"] == "ok"


@pytest.mark.lengthy
def test_a_home_on_xfs_needs_no_image(imaged, new_path):
    (path := new_path()).mkdir()
    with open(disk := path.with_suffix(".xfs"), "wb") as file:
        file.truncate(GIB)
    subprocess.run(["mkfs.xfs", "-q", disk], check=True)
    subprocess.run(["mount", "-o", "loop", disk, path], check=True)
    try:
        home = Home(path)
        home.serve()
        (home.work / "note").write_text("text")
        assert is_clonable(home.work / "note") and not (path / "work.xfs").exists() and not home.resizers()
        assert "the host's XFS" in reflinks(home)["detail"]
        home.destroy()
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
        disk.unlink()
