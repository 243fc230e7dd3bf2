"""Saves cost what has changed, share the rest, and give their space back."""

import pytest

from harness.saves import evict_snapshots, objects, own_objects, read_save, stored_bytes
from harness.timing import wait_for

MIB = 1 << 20
DIGEST = "cat $(ls -d * /dev/shm/* | grep -v counted) | md5sum"


def noise(sandbox, path, mebibytes):
    sandbox(f"head -c {mebibytes}M /dev/urandom >{path}")


def checkpoint(sandbox):
    taken = sandbox.home.json("checkpoint", sandbox.id)
    return taken["id"], taken["disk_bytes"] / MIB, taken["memory_bytes"] / MIB


def needed(save):
    return sum(each.size for each in read_save(save)[1] if not each.is_template) / MIB


def used_by(home, sandboxes):
    ids = {sandbox.id for sandbox in sandboxes}
    return sum(row["bytes"] for row in home.json("df") if row["sandbox"] in ids) / MIB


@pytest.mark.lengthy
def test_each_save_stores_what_changed_and_any_can_be_removed(own_home):
    sandbox = own_home.create()
    sandbox.count()
    noise(sandbox, "large", 24)
    noise(sandbox, "/dev/shm/large", 16)
    first, disk, memory = checkpoint(sandbox)
    assert 24 < disk < 26 and 16 < memory < 24, "the file's copy in the page cache is not stored again"
    states = {first: sandbox(DIGEST)}

    for name in ("one", "two"):
        noise(sandbox, name, 1)
        sandbox("dd if=/dev/urandom of=large bs=5000 count=3 seek=999 conv=notrunc 2>/dev/null")
        id, disk, memory = checkpoint(sandbox)
        assert 1 < disk < 2 and memory < 5
        states[id] = sandbox(DIGEST)

    for id in list(states):
        for evicts in (False, True):
            if evicts:
                evict_snapshots(sandbox)
            sandbox.do("rollback", id)
            assert sandbox(DIGEST) == states[id] and sandbox.counted()
        before = set(objects(own_home))
        sandbox.do("checkpoints", "--rm", id)
        wait_for(lambda before=before: set(objects(own_home)) < before, "a collection")
    own_home("rm", sandbox.id)
    wait_for(lambda: not own_objects(own_home), "the last collection")


@pytest.mark.lengthy
def test_a_save_after_a_resume_a_fork_or_a_restart_is_small_too(own_home):
    own_home.create().do("suspend")  # which stores the template's snapshot
    sandbox = own_home.create()
    noise(sandbox, "large", 16)
    noise(sandbox, "/dev/shm/large", 16)
    digest = sandbox(f"sync; {DIGEST}")  # or each fork would write the file to its own disk
    children = sandbox.fork("-n", 2)
    for child in children:
        child.do("suspend")
    sandbox.do("suspend")
    assert sum(objects(own_home)[name].stat().st_size for name in own_objects(own_home)) < 40 * MIB

    for step in (lambda: None, own_home.shutdown, lambda: (sandbox.do("suspend"), evict_snapshots(sandbox))):
        step()
        sandbox.do("resume")
        _, disk, memory = checkpoint(sandbox)
        assert disk + memory < 5
    evict_snapshots(children[0])
    assert sandbox(DIGEST) == children[0](DIGEST) == digest


@pytest.mark.lengthy
def test_forks_and_a_local_resume_copy_nothing(own_home):
    parent = own_home.create()
    noise(parent, "large", 64)
    parent("sync")
    children = parent.fork("-n", 3)
    family = used_by(own_home, [parent, *children])
    own_home("rm", *(child.id for child in children))
    assert family - used_by(own_home, [parent]) < 3

    parent.do("suspend")
    cached = (own_home.work / "cache" / parent.id / "memory").stat().st_ino
    parent.do("resume")
    assert (parent.vmm.proc / "root/memory").stat().st_ino == cached
    assert not (own_home.work / "cache" / parent.id).exists()


@pytest.mark.lengthy
def test_space_that_a_guest_frees_comes_back(own_home):
    sandbox = own_home.create()
    noise(sandbox, "kept", 2)
    noise(sandbox, "large", 64)
    first, _, _ = checkpoint(sandbox)
    sandbox("rm large")
    digest = sandbox(DIGEST)
    checkpoint(sandbox)
    assert (sandbox.work / "disk").stat().st_blocks * 512 < 16 * MIB

    # The deleted file's pages in memory are free too.
    sandbox.do("checkpoints", "--rm", first)
    sandbox.do("suspend")
    assert needed(sandbox.folder / "save") < 80
    evict_snapshots(sandbox)
    sandbox.do("resume", "--boot")
    assert sandbox(DIGEST) == digest
    before = stored_bytes(own_home)
    for each in own_home.json("checkpoints", sandbox.id):
        sandbox.do("checkpoints", "--rm", each["id"])
    wait_for(lambda: stored_bytes(own_home) < before - 60 * MIB, "a collection")


@pytest.mark.lengthy
def test_no_write_is_lost_to_a_range_that_was_free_a_moment_ago(sandbox):
    noise(sandbox, "large", 32)
    sandbox("sync; rm large")
    sandbox.detach(
        "i=0; until [ -e stop ]; do i=$((i+1)); f=file$((i % 20)); rm -f $f*;"
        "head -c 300K /dev/urandom >$f; md5sum $f >$f.sum; sync $f; done; touch stopped"
    )
    for _ in range(6):
        checkpoint(sandbox)
    check = "touch stop; until [ -e stopped ]; do sleep 0.1; done; sync;"
    check += "echo 3 | sudo tee /proc/sys/vm/drop_caches"
    for _ in range(2):
        assert sandbox(f"{check}; md5sum --quiet -c *.sum") == "3\n"
        evict_snapshots(sandbox)
        sandbox.do("rollback")


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_the_cache_is_bounded_and_a_sandbox_wakes_without_it(own_home):
    own_home.configure(cache_size="200M")
    sandboxes = [own_home.create("--memory=256M") for _ in range(3)]
    for sandbox in sandboxes:
        sandbox.count()
        sandbox.do("suspend")
    cache = own_home.work / "cache"
    assert sum(path.stat().st_blocks * 512 for path in cache.glob("*/*")) <= 200 * MIB
    assert (cache / sandboxes[-1].id).exists() and not (cache / sandboxes[0].id).exists()
    assert all(sandbox.counted() for sandbox in sandboxes)


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_removing_a_checkpoint_frees_no_quota_for_what_the_next_one_shares(home, sandbox):
    noise(sandbox, "large", 16)
    first, _, _ = checkpoint(sandbox)
    checkpoint(sandbox)
    both = home.json("inspect", sandbox.id)["usage"]["saved_bytes"] / MIB
    sandbox.do("checkpoints", "--rm", first)
    assert 16 < home.json("inspect", sandbox.id)["usage"]["saved_bytes"] / MIB < both < 28


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_saves_are_as_small_without_reflinks(own_home):
    own_home.serve_without_reflinks()
    sandbox = own_home.create()
    noise(sandbox, "large", 16)
    checkpoint(sandbox)
    noise(sandbox, "small", 1)
    _, disk, memory = checkpoint(sandbox)
    assert 1 < disk < 2 and memory < 5
    digest = sandbox(DIGEST)
    (child,) = sandbox.fork()
    evict_snapshots(sandbox)
    sandbox.do("rollback")
    assert sandbox(DIGEST) == child(DIGEST) == digest
