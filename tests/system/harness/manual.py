"""The manual's examples, run as a reader would run them."""

import os
import re
import subprocess

from harness.home import AIRLOCK, ROOT
from harness.peers import PEERS
from harness.timing import seconds

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}

# What a reader would have by then. Tests are root already.
PRELUDE = f"""sudo() {{ env "$@"; }}
python3() {{ PYTHONPATH='{PEERS}/e2b' command python3 -BS "$@"; }}
mkdir -p app
echo '{{"scripts": {{"dev": "echo serving", "build": "mkdir dist"}}}}' | tee package.json >app/package.json
"""


def examples(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def adapted(example, changes):
    """With what a reader would put in of their own."""
    for printed, own in changes.items():
        assert printed in example
        example = example.replace(printed, str(own))
    return example


def follow(home, folder, *blocks, **variables):
    """Runs them in one shell, and returns its output."""
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "\n".join([PRELUDE, *blocks])],
        env={"PATH": f"{AIRLOCK.parent}:{os.defpath}", "AIRLOCK_HOME": home.path, **variables},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=seconds(300),
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
