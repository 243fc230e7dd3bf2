"""Measures uploads to an S3 server and cold downloads from it, beside rclone with the same objects.

Usage: store.py [ROUNDS [MIB]], as root. docs/operations/performance.md has the method.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from s3_rig import WEED, rclone, s3_server

from report import report
from rig import BUILD, Home, serving, write_noise

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
MIB = int(sys.argv[2]) if len(sys.argv) > 2 else 1024
OURS, THEIRS = ":s3:bench/ours/airlock/objects", ":s3:bench/theirs"


def time_copy(source: object, destination: object) -> float:
    start = time.perf_counter()
    rclone("copy", "--no-check-dest", "--s3-no-check-bucket", "--s3-no-head", source, destination)
    return time.perf_counter() - start


def measure(home: Home) -> list[float]:
    """Gives MiB a second: our upload, rclone's, our download and rclone's."""
    sandbox = home("create", f"--disk={MIB + 1024}M")
    home("checkpoint", sandbox)  # which stores the template's own snapshot
    write_noise(home, sandbox, "/data", MIB)
    before = set(rclone("lsf", OURS).split())
    upload = home.time("suspend", sandbox)

    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as name:
        folder = Path(name)
        (folder / "names").write_text("\n".join(set(rclone("lsf", OURS).split()) - before))
        rclone("copy", f"--files-from={folder}/names", OURS, folder / "up")
        size = sum(path.stat().st_size for path in (folder / "up").iterdir()) / (1 << 20)
        os.sync()
        their_upload = time_copy(folder / "up", THEIRS)
        os.sync()
        download = home.time("resume", sandbox)
        home("rm", sandbox)
        os.sync()
        their_download = time_copy(THEIRS, folder / "down")
    rclone("delete", THEIRS)
    return [size / seconds for seconds in (upload, their_upload, download, their_download)]


def main() -> None:
    if not WEED.exists():
        print(
            "The store is not measured. Its server comes from conda-forge; install micromamba.",
            file=sys.stderr,
        )
        return
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder,
        s3_server(Path(folder)) as endpoint,
        serving(store="s3://bench/ours", s3={"endpoint": endpoint}, cache_size="0") as home,
    ):
        rates = list(zip(*(measure(home) for _ in range(ROUNDS)), strict=True))
    report(f"Upload of {MIB} MiB", {"airlock suspend": rates[0], "rclone": rates[1]}, "MiB/s", at_least=0.7)
    report("Cold download", {"airlock resume": rates[2], "rclone": rates[3]}, "MiB/s", at_least=0.7)


if __name__ == "__main__":
    main()
