"""What a sandbox may take, enforced from outside it."""

import errno
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import host
from harness.timing import seconds, wait_for


def test_cpu_memory_and_disk_are_bounded_outside_the_guest(home):
    sandbox = home.create("--memory=256M", "--disk=256M")
    folders = [Path(path) for path in host.cgroups(f"airlock-{home.first_uid}-{sandbox.id}-vmm")]

    def limit(*names):
        return next(
            int((f / name).read_text().split()[0]) for f in folders for name in names if (f / name).exists()
        )

    assert limit("cpu.max", "cpu.cfs_quota_us") == 125_000
    assert limit("memory.max", "memory.limit_in_bytes") == (256 + 4 + 512) << 20
    if (folders[0] / "cpu.max").exists():  # else a reload of systemd could turn the controller off
        assert folders[0].parent != Path("/sys/fs/cgroup")

    before = home.json("inspect", sandbox.id)["usage"]
    assert os.strerror(errno.ENOSPC) in sandbox.attempt("fallocate -l 300M big", "--user=root").stderr
    sandbox("rm big; dd if=/dev/zero of=some bs=1M count=16 conv=fsync; getent hosts a.test", "--user=root")
    after = home.json("inspect", sandbox.id)["usage"]
    assert (sandbox.work / "disk").stat().st_size == 256 << 20
    assert after["disk_bytes"] - before["disk_bytes"] >= 16 << 20
    assert after.pop("spent") == {"requests": 0, "upload": 0, "download": 0}
    assert after.pop("saved_bytes") == 0
    assert all(after[figure] > before[figure] for figure in after), (before, after)


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_more_sandboxes_share_a_template_than_its_image_can_have_links(clone_seed, new_path):
    home = clone_seed(new_path())  # with an image of its own
    image, links = home.path / "images/templates/base/image", home.path / "links"
    try:
        if (limit := os.pathconf(image, "PC_LINK_MAX")) > 100_000:
            pytest.skip("this filesystem has no such limit")
        links.mkdir()

        def use_up_links(file):
            for number in range(limit - file.stat().st_nlink):
                os.link(file, links / f"{file.stat().st_ino}.{number}")

        def inode(sandbox):
            return (sandbox.folder / "image").stat().st_ino

        use_up_links(image)
        first, second = home.create(), home.create()
        assert inode(first) == inode(second) != image.stat().st_ino
        use_up_links(first.folder / "image")
        third, (child,) = home.create(), first.fork()
        assert inode(first) not in (inode(third), inode(child))
        third.do("suspend")
        assert third("git --version") == child("git --version")

        home.remove_sandboxes()
        wait_for(lambda: not any((home.path / "state/image-copies").iterdir()), "the copies to go", 120)
    finally:
        home.destroy()


@pytest.mark.lengthy
def test_the_disk_rate_holds_a_writer_back(home):
    """A limit, not a speed: the write cannot end before its bytes have been let through."""
    sandbox = home.create("--disk-rate=1M")
    script = "a=$(date +%s); dd if=/dev/zero of=file bs=256k count=32 oflag=direct; echo $(($(date +%s) - a))"
    assert int(sandbox(script)) >= 6


def test_a_sandbox_ends_with_its_time_to_live_unless_extended(own_home):
    home = own_home
    extended = home.create(f"--ttl={seconds(8)}s")
    before = home.json("inspect", extended.id)["expires"]
    assert home("extend", extended.id, "1h").strip() > before
    home.shutdown()

    brief = home.create(f"--ttl={seconds(8) / 4}s")
    assert "time to live" in home.refuse("exec", brief.id, "--", "sleep", "1000")
    wait_for(lambda: [sandbox["id"] for sandbox in home.json("ls")] == [extended.id], "its removal")
    assert "time to live" in brief.audit(state="removed")[0]["reason"]
    assert home.json("inspect", extended.id)["expires"] > before


@pytest.mark.any_vmm
def test_a_time_that_deletes_needs_a_unit(home):
    for option in ("--ttl", "--idle-remove"):
        assert "has no unit" in home.refuse("create", f"{option}=90")
        assert "minutes or months" in home.refuse("create", f"{option}=6M")
    sandbox = home.create("--ttl=90min", "--idle-remove=1h30m")
    assert home.json("inspect", sandbox.id)["idle_remove"] == 5400
    assert "has no unit" in home.refuse("extend", sandbox.id, "90")


@pytest.mark.lengthy
def test_a_guest_with_several_cpus_survives_patching_its_kernel(home):
    sandbox = home.create("--cpus=2", "--memory=384M", "--disk=1G")
    script = """
        for cpu in 0 1; do taskset -c $cpu sh -c 'until [ -e stop ]; do /bin/true; done' & done
        for round in $(seq 40); do echo $((round % 2)) > /proc/sys/kernel/sched_schedstats; done
        touch stop; wait; nproc; dmesg | grep -c Oops || true"""
    assert sandbox(script, "--user=root") == "2\n0\n"


@pytest.mark.lengthy
def test_fifty_sandboxes_run_commands_at_once(home):
    with ThreadPoolExecutor(3) as pool:
        sandboxes = list(pool.map(lambda _: home.create("--memory=256M", "--disk=256M"), range(50)))
    pipe = {"stdin": subprocess.PIPE, "text": True}
    commands = [sandbox.start("echo up; read word; echo $word", "-i", **pipe) for sandbox in sandboxes]
    assert [command.stdout.readline() for command in commands] == ["up\n"] * 50
    for number, command in enumerate(commands):
        assert command.communicate(f"{number}\n", timeout=seconds(60)) == (f"{number}\n", "")
