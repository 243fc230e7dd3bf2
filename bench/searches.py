"""How a verdict grows with the rules, and redaction with the secrets. searches.c does the timing."""

import json
import subprocess

from report import report
from rig import BUILD

if __name__ == "__main__":
    text = BUILD.parent / "scripts/npm/package-lock.json"
    for line in subprocess.check_output([BUILD / "bench-searches", text]).splitlines():
        report(*json.loads(line), at_most=2)
