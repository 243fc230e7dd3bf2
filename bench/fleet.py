"""A fleet of two real nodes, beside one machine: create, a command's round trip, and the stop in a move.

Usage: fleet.py [ROUNDS [MIB [MOVES]]], as root, after `make images`. MIB is what the moved guest holds.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

from fleet_rig import can_run, fleet, require_space

from first_output import time_exec
from report import report
from rig import BUILD, Home, in_turns, serving, write_noise

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 50
MIB = int(sys.argv[2]) if len(sys.argv) > 2 else 2048
MOVES = int(sys.argv[3]) if len(sys.argv) > 3 else 7

# Tells each reader of the pipe the longest time for which it has not run since the last reader.
# It reads the wall clock, which is set when a guest wakes.
WATCH = """
import os, time
longest, last = 0, time.time()
while True:
    time.sleep(0.01)
    now = time.time()
    longest, last = max(longest, now - last), now
    try:
        with open(os.open("/tmp/stops", os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
            print(longest, file=pipe)
        longest = 0
    except OSError:
        pass
"""


def time_create(home: Home) -> float:
    api = home.api()
    start = time.perf_counter()
    sandbox = api.call("POST", "/v1/sandboxes", {})["id"]
    elapsed = time.perf_counter() - start
    api.call("DELETE", f"/v1/sandboxes/{sandbox}")
    return elapsed


def round_trips(homes: dict[str, Home]) -> None:
    contenders = {name: partial(time_exec, home.api(), home("create")) for name, home in homes.items()}
    report("A command's round trip, through one", in_turns(4 * ROUNDS, contenders), at_most=1.1)
    for home in homes.values():
        home.remove_sandboxes()


def create_holder(home: Home) -> str:
    sandbox = home("create", f"--memory={2 * MIB + 256}M")  # /dev/shm may take half
    write_noise(home, sandbox, "/dev/shm/held", MIB)
    home("exec", sandbox, "--", "mkfifo", "/tmp/stops")
    home.api().send_json(
        "POST", f"/v1/sandboxes/{sandbox}/exec", {"argv": ["python3", "-c", WATCH], "detach": True}
    ).read()
    return sandbox


def move(home: Home, sandbox: str) -> None:
    api, path = home.api(), f"/v1/sandboxes/{sandbox}"
    before = api.call("GET", path)["node"]
    home("move", sandbox)
    if api.call("GET", path)["node"] in (before, None):
        raise RuntimeError("the sandbox has not moved")


def suspend_and_resume(home: Home, sandbox: str) -> None:
    api = home.api()
    for step in "suspend", "resume":
        api.call("POST", f"/v1/sandboxes/{sandbox}/{step}", {})


def time_stop(home: Home, sandbox: str, interrupt: Callable[[Home, str], None]) -> float:
    def longest_stop() -> float:
        return float(home("exec", sandbox, "--", "head", "-n1", "/tmp/stops"))

    home("exec", sandbox, "--", "sh", "-c", "head -c 1M /dev/urandom >changed")
    longest_stop()
    interrupt(home, sandbox)
    return longest_stop()


def stops(control: Home, alone: Home) -> None:
    moved, suspended = create_holder(control), create_holder(alone)
    contenders = {
        "move": partial(time_stop, control, moved, move),
        "A local suspend and resume": partial(time_stop, alone, suspended, suspend_and_resume),
        "undisturbed": partial(time_stop, alone, suspended, lambda home, sandbox: time.sleep(1)),
    }

    # Only the first has all that is held to save. Later ones find it stored, and cached on both nodes.
    first = {name: [measure()] for name, measure in contenders.items()}
    report(f"The stop in a first `move`, with {MIB} MiB held", first, at_most=2)
    report("The stop in later moves", in_turns(MOVES, contenders), at_most=2)


def main() -> None:
    require_space(BUILD, (4096 + 7 * MIB) << 20)  # three homes with a save and a copy each, and the store
    with fleet() as ours, ours.node("one"), ours.node("two"), serving() as alone:
        homes = {"through a control server": ours.home, "One machine": alone}
        for _ in range(8):  # a node's first create boots the template
            time_create(ours.home)
        creates = {name: partial(time_create, home) for name, home in homes.items()}
        report("Create, through a control server", in_turns(ROUNDS, creates), at_most=1.1)
        round_trips(homes)
        stops(ours.home, alone)


if __name__ == "__main__" and can_run():
    main()
