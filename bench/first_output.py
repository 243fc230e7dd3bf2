"""From asking for a sandbox, or for a command, to the first output.

docs/operations/performance.md has the method.
"""

import contextlib
import json
import re
import shlex
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bare_restore import BareRestore
from rig import AIRLOCK, COMMAND, Api, Home, find_tool, in_turns, judge, report, serving, wait_for

TERMS = "--allow", "bench.test", "--secret", "TOKEN"
AT_ONCE = 50

# A spare has run `sh -c echo`, and none of these.
MIX = [
    ["true"],
    ["echo", "hi"],
    ["bash", "-c", "echo hi"],
    ["git", "--version"],
    ["python3", "-c", "print(1)"],
]

# Prints the seconds from before the fork to the first output.
TIMER = """use Time::HiRes "time"; $| = 1;
while (<STDIN>) { $start = time; open($out, "-|", @ARGV); <$out>; $took = time - $start;
    close($out); print "$took\\n" }"""


def store_secret(home: Home) -> None:
    home("secret", "set", "TOKEN", "--to", "bench.test", stdin="not a real token")


def bare_restores(home: Home, count: int, stack: contextlib.ExitStack) -> list[BareRestore]:
    model = home("create")
    vmm = json.loads(home("inspect", model, "--json"))["vmm"]
    restores = [
        stack.enter_context(contextlib.closing(BareRestore(home.path, vmm, model))) for _ in range(count)
    ]
    home("rm", model)
    return restores


def time_bare(restores: Sequence[BareRestore]) -> float:
    with contextlib.ExitStack() as stack:
        return time_together([stack.enter_context(restore.prepared(COMMAND)) for restore in restores])


def time_together(jobs: Sequence[Callable[[], object]]) -> float:
    """Until the last has finished."""
    gate = threading.Barrier(len(jobs))

    def run(job: Callable[[], object]) -> float:
        gate.wait()
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    with ThreadPoolExecutor(len(jobs)) as threads:
        return max(threads.map(run, jobs))


def time_exec(api: Api, sandbox: str) -> float:
    start = time.perf_counter()
    events = api.send_json("POST", f"/v1/sandboxes/{sandbox}/exec", {"argv": COMMAND})
    next(line for line in events if b'"stdout"' in line)
    elapsed = time.perf_counter() - start
    events.read()
    return elapsed


def time_burst(home: Home) -> float:
    def create_and_run(api: Api) -> None:
        policy = {"allow": ["bench.test"], "secrets": ["TOKEN"]}
        time_exec(api, api.call("POST", "/v1/sandboxes", {"policy": policy})["id"])

    elapsed = time_together([partial(create_and_run, home.api()) for _ in range(AT_ONCE)])
    home.remove_sandboxes()
    return elapsed


def creates() -> None:
    with serving() as home, contextlib.ExitStack() as stack:
        store_secret(home)
        bare = bare_restores(home, AT_ONCE, stack)
        one = {
            "airlock run": lambda: home.time_first_output("run", *TERMS),
            "bare restore": lambda: time_bare(bare[:1]),
        }
        report("Create to first output", in_turns(100, one), at_most=1.15)
        many = {"airlock": lambda: time_burst(home), "bare restores": lambda: time_bare(bare)}
        report(f"{AT_ONCE} creates at once", in_turns(3, many), at_most=1.25)


def time_run(argv: Sequence[str], environment: Mapping[str, str]) -> tuple[float, float]:
    """To the first output, or to the end of a command that has none; and to the exit."""
    start = time.perf_counter()
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as run:
        assert run.stdout
        run.stdout.readline()
        first = time.perf_counter() - start
        run.stdout.read()
    if run.returncode != 0:
        raise RuntimeError(f"{argv} failed")
    return first, time.perf_counter() - start


def runs() -> None:
    with serving(pool="auto") as home:
        store_secret(home)
        starts = {
            "airlock run": [AIRLOCK, "run", *TERMS, "--"],
            "runsc do": [find_tool("runsc"), "--network=none", "do"],
        }
        environment = home.environment | {"PATH": "/usr/bin:/bin"}
        for _ in range(2):
            home("run", *TERMS, "--", "true")

        def when_refilled(argv: Sequence[str]) -> tuple[float, float]:
            wait_for(
                lambda: re.search(
                    rb"airlock_spares{.*} [1-9]", home.api().send_json("GET", "/metrics").read()
                )
            )
            return time_run(argv, environment)

        ratios = []
        for command in MIX:
            rounds = [[when_refilled([*start, *command]) for start in starts.values()] for _ in range(11)]
            for which, moment in enumerate(["first output", "exit"]):
                samples = {name: [each[i][which] for each in rounds] for i, name in enumerate(starts)}
                ratio = report(f"`{shlex.join(command)}` to {moment}", samples)
            ratios.append(ratio)
        print("The mix, to exit")
        judge("geometric mean", statistics.geometric_mean(ratios), at_most=0.75)


def round_trips() -> None:
    with serving() as home:
        sandbox, api = home("create"), home.api()
        with home.converse("exec", sandbox, "-i", "--", "perl", "-e", TIMER, *COMMAND) as ask:
            contenders = {
                "by the API": lambda: time_exec(api, sandbox),
                "inside the guest": lambda: float(ask()),
                "by the CLI": lambda: home.time_first_output("exec", sandbox),
            }
            report("A command's round trip", in_turns(200, contenders), at_most=1.15)


if __name__ == "__main__":
    creates()
    runs()
    round_trips()
