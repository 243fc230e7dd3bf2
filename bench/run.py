"""Runs the benchmarks, which print one table between them. docs/operations/performance.md has the method.

Usage: run.py [NAME...], as root. `make bench` installs what they need.
"""

import subprocess
import sys
from pathlib import Path

from report import COLUMNS, print_row

SECTIONS = {
    "Starting": ["first_output", "own_time", "rebuild", "first_screenshot"],
    "Files and logs": ["copies", "workspace", "disk", "audit"],
    "The gateway": ["gateway", "sign_ins", "searches"],
    "Saves": ["checkpoints", "saves", "store"],
    "Many sandboxes": ["density", "suspended"],
    "A fleet": ["fleet", "fleet_scale"],
    "On Firecracker": ["firecracker"],
}


def main() -> None:
    known = [name for names in SECTIONS.values() for name in names]
    wanted, failed = sys.argv[1:] or known, []
    if unknown := set(wanted) - set(known):
        sys.exit(f"There is no benchmark {unknown.pop()}; choose from {', '.join(known)}.")
    print_row(*COLUMNS)
    print("|---" * len(COLUMNS) + "|", flush=True)
    for section, names in SECTIONS.items():
        if chosen := [name for name in names if name in wanted]:
            print_row(f"**{section}**", *[""] * (len(COLUMNS) - 1))
        for name in chosen:
            if subprocess.call([sys.executable, "-B", Path(__file__).with_name(f"{name}.py")]) != 0:
                failed.append(name)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
