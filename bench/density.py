"""What idle sandboxes cost, and what they do to the others. docs/operations/performance.md has the method."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import Home, cpu_seconds, in_turns, judge, report, serving

RUNNING, SUSPENDED = 100, 1000
IDLE_TIME = 60  # two rounds of the watchdog


def populate(home: Home, count: int, suspends: bool) -> None:
    def add(_: int) -> None:
        api = home.api()
        order = {"memory": "256M", "idle": "never", "policy": {"allow": ["bench.test"], "secrets": ["TOKEN"]}}
        sandbox = api.call("POST", "/v1/sandboxes", order)["id"]
        if suspends:
            api.call("POST", f"/v1/sandboxes/{sandbox}/suspend")
        api.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(count)))


def own_processes(home: Home) -> list[int]:
    return [pid for pid, argv in home.processes().items() if argv[1:2] in (["role"], ["serve"])]


def memory_mib(home: Home) -> float:
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in own_processes(home))
    return sum(int(rollup.partition("\nPss:")[2].split()[0]) for rollup in rollups) / 1024


def idle_percent(home: Home) -> float:
    pids = own_processes(home)
    before = sum(map(cpu_seconds, pids))
    time.sleep(IDLE_TIME)
    return (sum(map(cpu_seconds, pids)) - before) / IDLE_TIME * 100


class Worker:
    """One more sandbox in a home, and the requests that are timed."""

    def __init__(self, home: Home) -> None:
        self.home, self.sandbox = home, home("create")

    def create(self) -> float:
        elapsed = self.home.time("create", "--name=timed")
        self.home("rm", "timed")
        return elapsed

    def exec(self) -> float:
        return self.home.time_first_output("exec", self.sandbox)

    def list_a_page(self) -> float:
        api, start = self.home.api(), time.perf_counter()
        api.call("GET", "/v1/sandboxes?limit=1")
        return time.perf_counter() - start

    def list_all(self) -> float:
        return self.home.time("ls")


def main() -> None:
    with serving() as crowded, serving() as empty:
        crowded("secret", "set", "TOKEN", "--to=bench.test", stdin="not a real token")
        populate(crowded, SUSPENDED, suspends=True)
        before = memory_mib(crowded)
        populate(crowded, RUNNING, suspends=False)
        print(f"With {RUNNING} idle sandboxes, and {SUSPENDED} suspended")
        judge("MiB for each, apart from its VMM:", (memory_mib(crowded) - before) / RUNNING, at_most=2)
        judge("percent of a core, apart from the VMMs:", idle_percent(crowded), at_most=1)

        workers = {"among them": Worker(crowded), "in a home with one": Worker(empty)}
        for request in "create", "exec", "list_a_page", "list_all":
            times = in_turns(30, {name: getattr(worker, request) for name, worker in workers.items()})
            report(request.replace("_", " ").capitalize(), times, at_most=1.2)


if __name__ == "__main__":
    main()
