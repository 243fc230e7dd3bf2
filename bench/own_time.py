"""Airlock's own time in a create and a remove, from its spans, beside `crun run` of `true`."""

import json
import re
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from report import report, report_figure
from rig import BUILD, POLICY, Home, find_tool, in_turns, serving, timer_in

ROUNDS = 50

# crun refuses a host that mounts both versions, so it gets a mount namespace without the second.
WITH_ONE_CGROUP_VERSION = (
    "unshare",
    "--mount",
    "sh",
    "-c",
    'umount --quiet /sys/fs/cgroup/unified; exec "$@"',
    "sh",
)


def read_spans(home: Home) -> dict[str, float]:
    found = re.findall(r'airlock_span_seconds_sum{span="(\w+)"} (\S+)', home.metrics())
    return {name: float(seconds) for name, seconds in found}


def own_time(home: Home, profile: dict[str, list[float]]) -> float:
    """As if the VMM and the guest took no time. So what Airlock does while it waits for them counts too."""
    api, before, start = home.api(), read_spans(home), time.perf_counter()
    api.call("DELETE", "/v1/sandboxes/" + api.call("POST", "/v1/sandboxes", {"policy": POLICY})["id"])
    elapsed = time.perf_counter() - start
    spans = {name: seconds - before[name] for name, seconds in read_spans(home).items()}
    spans["removal"] -= spans["vmm_exit"]
    for name, seconds in spans.items():
        profile[name].append(seconds)
    if spans["vmm_start"] == 0:  # it took a spare
        return elapsed - spans["vmm_exit"]
    return (
        elapsed - spans["vmm_start"] - spans["guest"] - spans["vmm_exit"] + spans["gateway"] + spans["flush"]
    )


def make_bundle(folder: Path) -> None:
    (folder / "rootfs").mkdir()
    shutil.copy(BUILD / "tools/busybox", folder / "rootfs/true")
    subprocess.run([find_tool("crun"), "spec"], cwd=folder, check=True)
    config = json.loads((folder / "config.json").read_text())
    config["process"] |= {"args": ["/true"], "terminal": False}
    (folder / "config.json").write_text(json.dumps(config))


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as name,
        serving() as plain,
        serving(pool={"base": 1}) as pooled,
        timer_in(
            WITH_ONE_CGROUP_VERSION,
            [find_tool("crun"), f"--root={name}/state", "run", Path(name).name],
            cwd=name,
        ) as crun,
    ):
        make_bundle(Path(name))
        plain.store_secret()
        pooled.store_secret()
        profile: dict[str, list[float]] = defaultdict(list)

        def from_spare() -> float:
            elapsed = own_time(pooled, defaultdict(list))
            pooled.await_spare()
            return elapsed

        pooled.await_spare()
        contenders = {
            "`crun run`": crun,
            "with no spare": lambda: own_time(plain, profile),
            "with a spare": from_spare,
        }
        times = in_turns(ROUNDS, contenders)
    peer = {"`crun run`": times.pop("`crun run`")}
    for how, samples in reversed(times.items()):
        report(f"Own time in a create and a remove, {how}", {how: samples} | peer, at_most=0.5)
    for span in "files", "jail", "gateway", "flush", "removal":
        report_figure(f"Of that, the span `{span}`", median(profile[span]), "s")


if __name__ == "__main__":
    main()
