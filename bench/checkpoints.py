"""Measures checkpoints and forks.

Usage: checkpoints.py AIRLOCK [ROUNDS], as root, with AIRLOCK_HOME set up.
docs/operations/performance.md has the method.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

AIRLOCK = sys.argv[1]
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 15
WRITE = "head -c 20M /dev/urandom >written"
SHORTEST_PAUSE = 0.008  # a running processor sleeps too, for a lock or a page


def call(*arguments: str) -> str:
    return subprocess.check_output([AIRLOCK, *arguments], text=True).strip()


@contextmanager
def spinning(memory: str) -> Iterator[tuple[str, Path]]:
    """A sandbox that has written 20 MiB and never rests, and the thread of its one processor."""
    sandbox = call("create", f"--memory={memory}")
    try:
        call("exec", sandbox, "--", "sh", "-c", WRITE + "; sync")
        call("exec", sandbox, "--detach", "--", "nice", "sh", "-c", "while :; do :; done")
        (cgroup,) = Path("/sys/fs/cgroup").glob(f"**/airlock-*-{sandbox}-vmm/pids.max")
        threads = Path("/proc", cgroup.with_name("cgroup.procs").read_text().split()[0]).glob("task/*/stat")
        yield (
            sandbox,
            max(threads, key=lambda stat: sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13]))),
        )
    finally:
        call("rm", sandbox)


def pauses_during(thread: Path, *arguments: str) -> tuple[list[float], str]:
    """Runs a command, and times each stretch in which the thread was not runnable."""
    pauses = []
    with (
        open(thread, "rb") as stat,
        subprocess.Popen([AIRLOCK, *arguments], stdout=subprocess.PIPE, text=True) as command,
    ):
        last_running = time.perf_counter()
        was_stopped, until = False, float("inf")
        while (now := time.perf_counter()) < until:
            is_running = os.pread(stat.fileno(), 512, 0).rpartition(b")")[2].split()[0] == b"R"
            if is_running and was_stopped and now - last_running > SHORTEST_PAUSE:
                pauses.append(now - last_running)
            was_stopped, last_running = not is_running, now if is_running else last_running
            if command.poll() is not None:
                until = min(until, now + 0.1)
            time.sleep(0.0002)
        if command.returncode != 0:
            sys.exit(f"airlock {arguments[0]} failed")
        return pauses, command.communicate()[0]


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def measure_checkpoints() -> None:
    seen: dict[str, list[float]] = {"512M": [], "4G": []}
    reported: dict[str, list[float]] = {"512M": [], "4G": []}
    sizes: dict[str, list[float]] = {"512M": [], "4G": []}
    for _ in range(ROUNDS):
        for memory in seen:
            with spinning(memory) as (sandbox, thread):
                pauses, output = pauses_during(thread, "checkpoint", sandbox, "--json")
            checkpoint = json.loads(output)
            seen[memory].append(max(pauses, default=0))
            reported[memory].append(checkpoint["paused_seconds"])
            sizes[memory].append(checkpoint["memory_bytes"] / (1 << 20))

    print(f"A checkpoint after 20 MiB were written, on {checkpoint['platform']['vmm']}, {ROUNDS} rounds")
    for memory in seen:
        print(
            f"  {memory:>4} guest: paused {statistics.median(seen[memory]) * 1000:.0f} ms"
            f" (by its own count {statistics.median(reported[memory]) * 1000:.0f} ms),"
            f" memory at most {max(sizes[memory]):.1f} MiB,"
            f" target at most 30: {verdict(max(sizes[memory]) <= 30)}"
        )
    ratio = statistics.median(seen["4G"]) / statistics.median(seen["512M"])
    print(f"  ratio of pauses {ratio:.2f}, target at most 1.5: {verdict(ratio <= 1.5)}")


def time_first_output(*arguments: str) -> float:
    start = time.perf_counter()
    sandbox = call(*arguments)
    output = call("exec", sandbox, "--", "sh", "-c", "echo hi")
    elapsed = time.perf_counter() - start
    call("rm", sandbox)
    if output != "hi":
        sys.exit("airlock exec failed")
    return elapsed


def measure_forks() -> None:
    with spinning("512M") as (sandbox, thread):
        pauses, children = pauses_during(thread, "fork", sandbox, "-n", "10")
        call("rm", *children.split())
    print(f"Ten forks paused their source {len(pauses)} time(s), target once: {verdict(len(pauses) == 1)}")

    parent = call("create", "--memory=512M")
    try:
        call("exec", parent, "--", "sh", "-c", WRITE)
        rounds = [
            (time_first_output("fork", parent), time_first_output("create", "--memory=512M"))
            for _ in range(ROUNDS)
        ]
    finally:
        call("rm", parent)
    fork, create = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"Fork to a child's first output {fork * 1000:.0f} ms, create to first output {create * 1000:.0f} ms"
    )
    print(f"  ratio {fork / create:.2f}")


if __name__ == "__main__":
    measure_checkpoints()
    measure_forks()
