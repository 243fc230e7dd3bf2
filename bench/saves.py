"""Saves of a full sandbox, beside those of an empty one of the same size.

Usage: saves.py [ROUNDS], as root, after `make images`. docs/operations/performance.md has the method.
"""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from report import report, report_figure
from rig import Home, in_turns, serving, write_noise

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 11
MIB = 1 << 20


def create(home: Home, is_full: bool) -> str:
    sandbox = home("create", "--memory=2304M")
    if is_full:
        write_noise(home, sandbox, "/dev/shm/held", 1024)
        write_noise(home, sandbox, "/held", 2048)
    home("checkpoint", sandbox)
    return sandbox


def change(home: Home, sandbox: str) -> None:
    home("exec", sandbox, "--", "sh", "-c", "head -c 1M /dev/urandom >changed")


def time_checkpoint(home: Home, sandbox: str, details: dict[str, list[float]]) -> float:
    change(home, sandbox)
    start = time.perf_counter()
    checkpoint = json.loads(home("checkpoint", sandbox, "--json"))
    elapsed = time.perf_counter() - start
    details["pause"].append(checkpoint["paused_seconds"])
    details["stored"].append((checkpoint["disk_bytes"] + checkpoint["memory_bytes"]) / MIB)
    return elapsed


def time_fork(home: Home, sandbox: str) -> float:
    change(home, sandbox)
    start = time.perf_counter()
    child = home("fork", sandbox)
    elapsed = time.perf_counter() - start + home.time_first_output("exec", child)
    home("rm", child)
    return elapsed


def time_resume(home: Home, sandbox: str) -> float:
    change(home, sandbox)
    home("suspend", sandbox)
    return home.time_first_output("exec", sandbox)


def used(home: Home) -> int:
    """Once the collector has deleted what earlier saves left."""
    earlier = -1
    while (now := sum(row["bytes"] for row in json.loads(home("df", "--json")))) != earlier:
        earlier = now
        time.sleep(10)
    return int(now)


def measure_space_of_forks(home: Home, parent: str) -> None:
    home("pause", parent)
    home("checkpoint", parent)
    before, own = used(home), json.loads(home("inspect", parent, "--json"))["usage"]["disk_bytes"]
    children = home("fork", parent, "-n", "10").split()
    for child in children:
        home("pause", child)
    added = used(home) - before
    home("rm", *children)
    report_figure("Disk space for ten forks", 100 * added / own, "percent of their parent's", at_most=1)


def main() -> None:
    with serving() as home:
        sandboxes = {"full": create(home, True), "An empty one": create(home, False)}

        def for_each(measure: Callable[[Home, str], float]) -> dict[str, list[float]]:
            return in_turns(ROUNDS, {name: partial(measure, home, id) for name, id in sandboxes.items()})

        details: dict[str, dict[str, list[float]]] = {id: defaultdict(list) for id in sandboxes.values()}
        report(
            "A checkpoint of a full sandbox",
            for_each(lambda home, id: time_checkpoint(home, id, details[id])),
            at_most=1.5,
        )
        report("Its pause", {name: details[id]["pause"][1:] for name, id in sandboxes.items()}, at_most=1.2)
        full, empty = (statistics.median(each["stored"][1:]) for each in details.values())
        report_figure("What it stores beyond the empty one's", full - empty, "MiB", at_most=4)

        report("Its fork, to first output", for_each(time_fork), at_most=1.2)
        report("Its resume, to first output", for_each(time_resume), at_most=1.2)
        measure_space_of_forks(home, sandboxes["full"])


if __name__ == "__main__":
    main()
