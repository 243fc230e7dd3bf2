"""Guests on a host whose disk fills."""

import contextlib
import time

import pytest

from harness.timing import seconds, wait_for

WRITE = """
head -c 16M /dev/urandom >/dev/shm/block
for n in $(seq 10); do dd bs=1M if=/dev/shm/block of=file-$n conv=fsync status=none || exit 1; done
echo 3 >/proc/sys/vm/drop_caches
for n in $(seq 10); do cmp /dev/shm/block file-$n || exit 2; done
"""


@pytest.mark.lengthy
def test_a_guest_that_fills_the_disk_is_paused_and_loses_no_write(small_disk):
    home = small_disk("1500M")
    writer, idle, paused = home.create(), home.create("--idle-remove=1h"), home.create()
    paused.do("pause")
    home.fill(leave=140 << 20)

    with writer.start(WRITE, "--user=root") as writing, contextlib.ExitStack() as later:
        later.callback(writing.kill)
        # With more room than this, a pause for the rate of the writes passes by itself.
        wait_for(lambda: home.free_space() < 96 << 20, "the disk to fill", 120)
        writer.await_state("paused", limit=120)
        idle.await_state("paused")
        assert "disk is full" in home.json("inspect", writer.id)["reason"]
        assert "disk is full" in home.refuse("exec", idle.id, "--", "true")
        home.role("server").kill()
        time.sleep(seconds(1))
        assert writer.state == "paused" and writing.poll() is None

        (home.path / "filler").unlink()
        assert writing.wait(seconds(120)) == 0, writing.stderr.read()
    idle.await_state("running")
    assert "reason" not in home.json("inspect", writer.id) and paused.state == "paused"


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_guest_that_is_being_resumed_as_the_disk_fills_is_paused_too(small_disk):
    home = small_disk("1500M")
    sandbox = home.create()
    sandbox.do("pause")
    with contextlib.ExitStack() as later:
        with sandbox.vmm.frozen():
            later.callback(later.enter_context(home.start("resume", sandbox.id)).kill)
            time.sleep(seconds(1))  # for the server to send the VMM its command
            home.fill(leave=20 << 20)
            wait_for(lambda: "paused until" in (home.path / "server.log").read_text(), "the server to notice")
        wait_for(lambda: "disk is full" in home.json("inspect", sandbox.id).get("reason", ""), "the pause")
    (home.path / "filler").unlink()
    sandbox.await_state("running")


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_an_emulated_guest_loses_no_write_even_with_no_server_to_watch(small_disk):
    home = small_disk("1500M")
    sandbox = home.create()
    pid = sandbox.detach(WRITE, "--user=root")
    home.shutdown()
    home.fill()
    time.sleep(seconds(3))
    (home.path / "filler").unlink()
    home("logs", sandbox.id, pid, "--follow")
    assert sandbox("cmp /dev/shm/block file-10 && touch more; ls file-* | wc -l", "--user=root") == "10\n"


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_cached_snapshots_give_way_when_space_runs_low(small_disk):
    home = small_disk("2G")
    sandbox = home.create()
    sandbox("echo kept >note")
    sandbox.do("suspend")
    wait_for(lambda: home.work_files("cache"), "its snapshot to be cached")
    home.fill(leave=450 << 20)
    wait_for(lambda: not home.work_files("cache"), "the eviction")
    (home.path / "filler").unlink()
    assert sandbox("cat note") == "kept\n"
