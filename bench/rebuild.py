"""An unchanged rebuild of a template, beside its first build."""

import subprocess
import tempfile
import time
from pathlib import Path

from report import report
from rig import AIRLOCK, Home, serving

ROUNDS = 3
DOCKERFILE = """\
FROM base
COPY --chown=user . app
RUN python3 -m compileall -q app
"""


def template(home: Home, *arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([AIRLOCK, "template", *arguments], env=home.environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    first, again = [], []
    with serving() as home, tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(DOCKERFILE)
        for number in range(100):
            Path(context, f"module_{number}.py").write_text(f"NUMBER = {number}\n")
        for _ in range(ROUNDS):
            first.append(template(home, "build", "bench", context))
            again.append(template(home, "build", "bench", context))
            template(home, "rm", "bench")
            template(home, "prune")
    report("Building a template", {"first": first, "Building it again": again}, at_least=10)


if __name__ == "__main__":
    main()
