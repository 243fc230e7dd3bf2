"""Times a create with a workspace, beside a create and a tar stream of the same bytes.

Usage: workspace.py [ROUNDS], as root. docs/operations/performance.md has the method.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import BUILD, Home, in_turns, report, serving, started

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
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    contenders = {
        "workspace": lambda: time_workspace(home, folder),
        "tar stream": lambda: time_tar(home, folder),
    }
    report(
        f"{title}: {len(sizes)} files, {sum(sizes) >> 20} MiB", in_turns(ROUNDS, contenders), at_most=TARGET
    )


def main() -> None:
    with serving() as home, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "checkout")
        subprocess.run(
            ["git", "-c", "safe.directory=*", "clone", "-q", "--no-local", BUILD.parent, folder], check=True
        )
        compare(home, "A clone of this repository", folder)
        shutil.rmtree(folder / ".git")
        compare(home, "Its files alone", folder)


if __name__ == "__main__":
    main()
