"""Times an unchanged rebuild of a template, beside its first build.

Usage: rebuild.py AIRLOCK [ROUNDS], as root, with AIRLOCK_HOME set up.
docs/operations/performance.md has the method.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AIRLOCK = sys.argv[1]
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 3
TARGET = 10
DOCKERFILE = """\
FROM base
COPY --chown=user . app
RUN python3 -m compileall -q app
"""


def template(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([AIRLOCK, "template", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    first, again = [], []
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(DOCKERFILE)
        for number in range(100):
            Path(context, f"module_{number}.py").write_text(f"NUMBER = {number}\n")
        for _ in range(ROUNDS):
            first.append(template("build", "bench", context))
            again.append(template("build", "bench", context))
            template("rm", "bench")
            template("prune")

    print(f"Building a template, {ROUNDS} rounds")
    for name, samples in ("first build", first), ("rebuild", again):
        print(f"  {name:13} median {statistics.median(samples) * 1000:6.0f} ms")
    ratio = statistics.median(first) / statistics.median(again)
    print(f"  ratio {ratio:.0f}, target at least {TARGET}: {'met' if ratio >= TARGET else 'missed'}")


if __name__ == "__main__":
    main()
