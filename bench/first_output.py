"""Times create to first output, beside a bare restore of the same snapshot by the same VMM.

Usage: first_output.py AIRLOCK [ROUNDS], as root, with AIRLOCK_HOME set up.
docs/performance.md has the method.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bare_restore import BareRestore

COMMAND = ["sh", "-c", "echo hi"]
TARGET = 1.5


def time_airlock(airlock: str) -> float:
    options = ["--allow", "bench.test", "--secret", "BENCH_TOKEN"]
    start = time.perf_counter()
    with subprocess.Popen([airlock, "run", *options, "--", *COMMAND], stdout=subprocess.PIPE) as run:
        output = run.stdout.readline() if run.stdout else b""
        elapsed = time.perf_counter() - start
    if (output, run.returncode) != (b"hi\n", 0):
        sys.exit("airlock run failed")
    return elapsed


def main() -> None:
    airlock, rounds = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 30

    def call(*arguments: str, stdin: str = "") -> str:
        return subprocess.check_output([airlock, *arguments], input=stdin, text=True).strip()

    call("secret", "set", "BENCH_TOKEN", "--to", "bench.test", stdin="not a real token")
    model = call("create")
    try:
        vmm = json.loads(call("inspect", model, "--json"))["vmm"]
        bare = BareRestore(Path(os.environ["AIRLOCK_HOME"]), vmm, model)
    finally:
        call("rm", model)

    # In turn, so that both meet the same noise. The first round warms the page cache.
    times: dict[str, list[float]] = {"bare restore": [], "airlock run": []}
    try:
        for _ in range(rounds + 1):
            times["bare restore"].append(bare.time(COMMAND))
            times["airlock run"].append(time_airlock(airlock))
    finally:
        bare.close()
        call("secret", "rm", "BENCH_TOKEN")

    print(f"Create to first output on {vmm}, {rounds} rounds")
    medians = {name: statistics.median(samples[1:]) for name, samples in times.items()}
    for name, samples in times.items():
        print(f"  {name:13} median {medians[name] * 1000:6.0f} ms, slowest {max(samples[1:]) * 1000:6.0f} ms")
    ratio = medians["airlock run"] / medians["bare restore"]
    print(f"  ratio {ratio:.2f}, target at most {TARGET}: {'met' if ratio <= TARGET else 'missed'}")


if __name__ == "__main__":
    main()
