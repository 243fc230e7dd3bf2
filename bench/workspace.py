"""Times a create with a workspace, beside a create and a tar stream of the same bytes.

Usage: workspace.py [ROUNDS], as root. docs/operations/performance.md has the method.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import report
from rig import BUILD, Home, in_turns, serving, started

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 5
TARGET = 2


def time_workspace(home: Home, folder: Path) -> float:
    elapsed = home.time("create", "--workspace", str(folder))
    home.remove_sandboxes()
    return elapsed


def time_tar(home: Home, folder: Path) -> float:
    start = time.perf_counter()
    sandbox = home("create")
    with started("tar", "-cC", folder, ".", stdout=subprocess.PIPE) as tar:
        api = home.api()
        api.request("PUT", f"/v1/sandboxes/{sandbox}/archive?path=copy", tar.stdout)
        if api.getresponse().status >= 300:
            raise RuntimeError("the tar stream was refused")
    elapsed = time.perf_counter() - start
    home.remove_sandboxes()
    return elapsed


def compare(home: Home, title: str, folder: Path) -> None:
    contenders = {
        "workspace": lambda: time_workspace(home, folder),
        "A create and a tar stream": lambda: time_tar(home, folder),
    }
    report(f"Create with a workspace, of {title}", in_turns(ROUNDS, contenders), at_most=TARGET)


def main() -> None:
    with serving() as home, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "checkout")
        subprocess.run(
            ["git", "-c", "safe.directory=*", "clone", "-q", "--no-local", BUILD.parent, folder], check=True
        )
        compare(home, "a clone", folder)
        shutil.rmtree(folder / ".git")
        compare(home, "a plain folder", folder)


if __name__ == "__main__":
    main()
