"""Reading the end of a long audit log, beside that of a short one.

docs/operations/performance.md has the method.
"""

import json
import time
from datetime import UTC, datetime
from functools import partial

from report import report
from rig import Home, in_turns, serving


def append(home: Home, sandbox: str, count: int) -> str:
    """As a gateway would. Returns their time, once they are sealed."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    with open(home.path / "state/audit" / sandbox, "a") as log:
        for number in range(count):
            request = {"host": "bench.test", "port": 443, "method": "GET", "path": f"/items/{number}"}
            log.write(f"\x1e{json.dumps({'time': now, 'kind': 'request', **request, 'verdict': 'allow'})}\n")
    home("audit", sandbox, "--verify")
    time.sleep(1)
    return now


def main() -> None:
    with serving() as home:
        logs = {f"With {count:,}": (home("create"), count) for count in (200_000, 1000)}
        for sandbox, count in logs.values():
            append(home, sandbox, count - 10)
        since = min(append(home, sandbox, 10) for sandbox, _ in logs.values())
        for option in "--last=10", f"--since={since}":
            reads = {
                name: partial(home.time, "audit", sandbox, option) for name, (sandbox, _) in logs.items()
            }
            report(
                f"`audit {option.partition('=')[0]}` with 200,000 records", in_turns(100, reads), at_most=1.5
            )


if __name__ == "__main__":
    main()
