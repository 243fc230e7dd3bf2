"""A capture reads only the memory that has changed since the last one, and misses none of it."""

import platform
import re

import pytest

from harness.puppet import possessed

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

MIB = 1 << 20
DIGEST = "cd /dev/shm; md5sum *"

# The guest writes to some pages itself, and QEMU reads the disk into others.
CHANGE = """
head -c 1M /dev/urandom | dd of=/dev/shm/large bs=4K seek={page} conv=notrunc status=none
head -c 1M /dev/urandom >on-disk; sync
python3 -c '
import mmap, os
memory = mmap.mmap(os.open("/dev/shm/large", os.O_RDWR), 1 << 20)
assert os.readv(os.open("on-disk", os.O_RDONLY | os.O_DIRECT), [memory]) == 1 << 20'
"""


def write_trackers(sandbox):
    return [int(link.name) for link, name in sandbox.vmm.open_files().items() if "userfaultfd" in name]


def read_by_checkpoint(sandbox):
    def read_so_far():
        return int(re.search(r"rchar: (\d+)", (sandbox.home.role("server").proc / "io").read_text())[1])

    before = read_so_far()
    sandbox.do("checkpoint")
    return read_so_far() - before


@pytest.fixture
def filled(own_home):
    sandbox = own_home.create()
    sandbox("head -c 1M /dev/urandom >/tmp/m; for n in $(seq 128); do cat /tmp/m; done >/dev/shm/large")
    return sandbox


def test_later_checkpoints_read_only_what_has_changed(filled):
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 10) and not write_trackers(filled):
        pytest.skip("this kernel cannot track writes")
    assert read_by_checkpoint(filled) > 128 * MIB
    for number in range(1, 4):
        filled(CHANGE.format(page=1000 * number))
        digest = filled(DIGEST)
        if number == 2:
            filled.home.role("server").kill()
            filled("true")
        assert read_by_checkpoint(filled) < 128 * MIB

    filled(CHANGE.format(page=5000))
    (child,) = filled.fork()
    assert child(DIGEST) == filled(DIGEST) != digest
    filled.do("rollback")
    assert filled(DIGEST) == digest


def test_a_qemu_that_cannot_track_writes_loses_none(filled):
    with possessed(filled.vmm.pid) as puppet:
        assert all(puppet("close", number) == 0 for number in write_trackers(filled))
    filled.do("checkpoint")
    filled(CHANGE.format(page=1000))
    digest = filled(DIGEST)
    assert read_by_checkpoint(filled) > 128 * MIB
    filled.do("rollback")
    assert filled(DIGEST) == digest
