"""A guest's disk on the work filesystem, beside one in a plain folder of the host's.

Usage: disk.py [ROUNDS], as root, after `make images`. docs/operations/performance.md has the method.
"""

import sys
from functools import partial

from report import report
from rig import Home, in_turns, serving

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 5
MIB = 512
WRITE = f"if=/dev/zero of=data bs=1M count={MIB} oflag=direct conv=fsync"
READ = "if=data of=/dev/null bs=1M iflag=direct"


def measure_rate(home: Home, before: str | None, timed: str) -> float:
    """In a new sandbox, so that each write takes new blocks on the host."""
    sandbox = home("create")
    dd = "exec", sandbox, "--", "dd", "status=none"
    home(*dd, *(before or "if=/dev/null").split())
    seconds = home.time(*dd, *timed.split())
    home("rm", sandbox)
    return MIB / seconds


def main() -> None:
    with serving() as ours, serving(has_work_filesystem=False) as plain:
        homes = {"work filesystem": ours, "With its disk in a plain folder": plain}
        for title, before, timed in ("Writing", None, WRITE), ("Reading", WRITE, READ):
            rates = {name: partial(measure_rate, home, before, timed) for name, home in homes.items()}
            report(f"{title} {MIB} MiB in a guest", in_turns(ROUNDS, rates), "MiB/s", at_least=0.9)


if __name__ == "__main__":
    main()
