"""The pause in a checkpoint, seen from outside the VMM, and a fork beside a create."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from report import report, report_figure
from rig import AIRLOCK, Home, in_turns, serving, vmm_process

ROUNDS = 15
WRITE = "head -c 20M /dev/urandom >written"
SHORTEST_PAUSE = 0.008  # a running processor sleeps too, for a lock or a page


@contextmanager
def spinning(home: Home, memory: str) -> Iterator[tuple[str, Path]]:
    """A sandbox that has written 20 MiB and never rests, and the thread of its one processor."""
    sandbox = home("create", f"--memory={memory}")
    home("exec", sandbox, "--", "sh", "-c", WRITE + "; sync")
    home("exec", sandbox, "--detach", "--", "nice", "sh", "-c", "while :; do :; done")
    threads = vmm_process(sandbox).glob("task/*/stat")
    yield (
        sandbox,
        max(threads, key=lambda stat: sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13]))),
    )
    home.remove_sandboxes()


def pauses_during(home: Home, thread: Path, *arguments: str) -> tuple[list[float], str]:
    """Runs a command, and times each stretch in which the thread was not runnable."""
    pauses = []
    with (
        open(thread, "rb") as stat,
        subprocess.Popen(
            [AIRLOCK, *arguments], env=home.environment, stdout=subprocess.PIPE, text=True
        ) as command,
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


def checkpoints(home: Home) -> None:
    sizes = []

    def longest_pause(memory: str) -> float:
        with spinning(home, memory) as (sandbox, thread):
            pauses, output = pauses_during(home, thread, "checkpoint", sandbox, "--json")
        sizes.append(json.loads(output)["memory_bytes"] / (1 << 20))
        return max(pauses, default=SHORTEST_PAUSE)

    contenders = {"large": partial(longest_pause, "4G"), "With 512 MiB": partial(longest_pause, "512M")}
    report("A checkpoint's pause, with 4 GiB", in_turns(ROUNDS, contenders), at_most=1.5)
    report_figure("The most memory that one stores", max(sizes), "MiB", at_most=30)


def time_first_output(home: Home, *arguments: str) -> float:
    start = time.perf_counter()
    sandbox = home(*arguments)
    elapsed = time.perf_counter() - start + home.time_first_output("exec", sandbox)
    home("rm", sandbox)
    return elapsed


def forks(home: Home) -> None:
    with spinning(home, "512M") as (sandbox, thread):
        pauses, _ = pauses_during(home, thread, "fork", sandbox, "-n", "10")
    report_figure("Pauses of their source, for ten forks", len(pauses), "", at_most=1)

    parent = home("create", "--memory=512M")
    home("exec", parent, "--", "sh", "-c", WRITE)
    contenders = {
        "fork": partial(time_first_output, home, "fork", parent),
        "A create": partial(time_first_output, home, "create", "--memory=512M"),
    }
    report("Fork to first output", in_turns(ROUNDS, contenders))


def main() -> None:
    with serving() as home:
        checkpoints(home)
        forks(home)


if __name__ == "__main__":
    main()
