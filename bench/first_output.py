"""From asking for a sandbox, or for a command, to the first output.

docs/operations/performance.md has the method.
"""

import contextlib
import json
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bare_restore import BareRestore
from report import Samples, report, report_mean
from rig import AIRLOCK, COMMAND, POLICY, Api, Home, find_tool, in_turns, serving, timer_in

TERMS = "--allow", "bench.test", "--secret", "TOKEN"
AT_ONCE = 50

# The snapshot has run bash, git and python3. Nothing has run the other two, or UNWARMED.
MIX = [
    ["true"],
    ["echo", "hi"],
    ["bash", "-c", "echo hi"],
    ["git", "--version"],
    ["python3", "-c", "print(1)"],
]
UNWARMED = ["perl", "-e", "print 1"]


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
        time_exec(api, api.call("POST", "/v1/sandboxes", {"policy": POLICY})["id"])

    elapsed = time_together([partial(create_and_run, home.api()) for _ in range(AT_ONCE)])
    home.remove_sandboxes()
    return elapsed


def creates() -> None:
    with serving() as home, contextlib.ExitStack() as stack:
        home.store_secret()
        bare = bare_restores(home, AT_ONCE, stack)
        one = {
            "airlock run": lambda: home.time_first_output("run", *TERMS),
            "A bare restore": lambda: time_bare(bare[:1]),
        }
        report("Create to first output", in_turns(100, one), at_most=1.05)
        many = {"airlock": lambda: time_burst(home), "Bare restores": lambda: time_bare(bare)}
        report(f"{AT_ONCE} creates at once", in_turns(5, many), at_most=1.05)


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
        home.store_secret()
        starts = {
            "airlock": [AIRLOCK, "run", *TERMS, "--"],
            "`runsc do`": [find_tool("runsc"), "--network=none", "do"],
        }
        environment = home.environment | {"PATH": "/usr/bin:/bin"}
        for _ in range(2):
            home("run", *TERMS, "--", "true")

        def when_refilled(argv: Sequence[str]) -> tuple[float, float]:
            home.await_spare()
            return time_run(argv, environment)

        def compare(command: list[str]) -> Samples:
            """Returns the times to exit."""
            both = in_turns(
                11,
                {name: partial(when_refilled, start + command) for name, start in starts.items()},
                warm_ups=0,
            )
            first, whole = (
                {name: [pair[i] for pair in pairs] for name, pairs in both.items()} for i in (0, 1)
            )
            if command not in (["true"], UNWARMED):  # they end no line
                report(f"`run -- {shlex.join(command)}`, to first output", first)
            report(f"`run -- {shlex.join(command)}`, to exit", whole)
            return whole

        report_mean(
            "The geometric mean of those, to exit", [compare(command) for command in MIX], at_most=0.75
        )
        compare(UNWARMED)


def round_trips() -> None:
    with serving() as home:
        sandbox, api = home("create"), home.api()
        with timer_in([AIRLOCK, "exec", sandbox, "-i", "--"], COMMAND, env=home.environment) as inside:
            contenders = {
                "by the API": lambda: time_exec(api, sandbox),
                "Inside the guest": inside,
                "by the CLI": lambda: home.time_first_output("exec", sandbox),
            }
            report("A command's round trip", in_turns(200, contenders), at_most=1.15)


if __name__ == "__main__":
    creates()
    runs()
    round_trips()
