"""What idle sandboxes cost in memory and in processor time."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from first_output import bare_restores, time_exec
from report import report, report_figure
from rig import COMMAND, POLICY, Home, cpu_seconds, serving, vmm_process

RUNNING, COMPARED = 100, 10
IDLE_TIME = 60  # two rounds of the watchdog


def populate(home: Home, count: int, **order: str) -> list[str]:
    def add(_: int) -> str:
        with contextlib.closing(home.api()) as api:
            return str(api.call("POST", "/v1/sandboxes", {"idle": "never", "policy": POLICY} | order)["id"])

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(add, range(count)))


def own_processes(home: Home) -> list[int]:
    return [pid for pid, argv in home.processes().items() if argv[1:2] in (["role"], ["serve"])]


def memory_mib(pids: list[int], *fields: str) -> float:
    lines = (
        line.split() for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    )
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in fields) / 1024


def private_mib(*pids: int) -> float:
    return memory_mib(list(pids), "Private_Clean", "Private_Dirty")


def compare_with_bare(home: Home) -> None:
    """Each guest has run one command. What Airlock's own processes have grown by is shared out among them."""
    with contextlib.ExitStack() as stack:
        bare = bare_restores(home, COMPARED, stack)
        before = private_mib(*own_processes(home))
        sandboxes = populate(home, COMPARED)
        for sandbox, restore in zip(sandboxes, bare, strict=True):
            time_exec(home.api(), sandbox)
            stack.enter_context(restore.prepared(COMMAND))()
        time.sleep(IDLE_TIME)
        share = (private_mib(*own_processes(home)) - before) / COMPARED
        sizes = {
            "airlock": [private_mib(int(vmm_process(sandbox).name)) + share for sandbox in sandboxes],
            "The bare VMM": [private_mib(restore.pid) for restore in bare],
        }
    report("A whole idle sandbox's private memory", sizes, "MiB", at_most=1.05)
    home.remove_sandboxes()


def measure_many(home: Home) -> None:
    before = memory_mib(own_processes(home), "Pss")
    populate(home, RUNNING, memory="256M")
    pids = own_processes(home)
    each = (memory_mib(pids, "Pss") - before) / RUNNING
    report_figure(f"Memory (PSS) for each of {RUNNING}, without its VMM", each, "MiB", at_most=2)
    used = sum(map(cpu_seconds, pids))
    time.sleep(IDLE_TIME)
    percent = (sum(map(cpu_seconds, pids)) - used) / IDLE_TIME * 100
    report_figure("Processor time for them all, without the VMMs", percent, "percent of a core", at_most=1)


def main() -> None:
    with serving() as home:
        home.store_secret()
        compare_with_bare(home)
        measure_many(home)


if __name__ == "__main__":
    main()
