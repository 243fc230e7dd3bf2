"""Measures uploads to an S3 server and cold downloads from it, beside rclone with the same objects.

Usage: store.py [ROUNDS [MIB]], as root. docs/operations/performance.md has the method.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rig import BUILD, Home, report, serving, started, wait_for, write_noise

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 5
MIB = int(sys.argv[2]) if len(sys.argv) > 2 else 1024
WEED = BUILD / "peers/seaweedfs/bin/weed"
OURS, THEIRS = ":s3:bench/ours/airlock/objects", ":s3:bench/theirs"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


def rclone(*arguments: object) -> str:
    argv = ["rclone", "--config=", "--s3-provider=Other", "--s3-env-auth", "--transfers=8"]
    return subprocess.check_output([*argv, *map(str, arguments)], text=True, stderr=subprocess.DEVNULL)


def takes_objects() -> bool:
    with contextlib.suppress(subprocess.CalledProcessError):
        return rclone("copy", "--retries=1", "--low-level-retries=1", __file__, THEIRS) == ""
    return False


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[str]:
    """Gives the endpoint of a SeaweedFS, and leaves only its keys in AWS's variables."""
    keys = {"accessKey": "bench", "secretKey": secrets.token_hex(20)}
    identity = {"name": "bench", "credentials": [keys], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = "master", "volume", "filer", "s3"
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += ["-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024"]
    flags += ["-volume.max=200", "-s3.port.iceberg=0", "-s3.config=s3.json"]
    flags += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]

    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=keys["accessKey"],
        AWS_SECRET_ACCESS_KEY=keys["secretKey"],
        AWS_EC2_METADATA_DISABLED="true",
        RCLONE_S3_ENDPOINT=endpoint,
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with started(WEED, "server", "-s3", *flags, cwd=folder, **quiet):
        wait_for(takes_objects)
        yield endpoint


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
        print("The store is not measured. Its server comes from conda-forge; install micromamba.")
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
