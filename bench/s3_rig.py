"""An S3 server for the benchmarks, and rclone as its other client."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from rig import BUILD, started, wait_for

WEED = BUILD / "peers/seaweedfs/bin/weed"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


def rclone(*arguments: object) -> str:
    argv = ["rclone", "--config=", "--s3-provider=Other", "--s3-env-auth", "--transfers=8"]
    return subprocess.check_output([*argv, *map(str, arguments)], text=True, stderr=subprocess.DEVNULL)


def takes_objects() -> bool:
    with contextlib.suppress(subprocess.CalledProcessError):
        return rclone("copy", "--retries=1", "--low-level-retries=1", __file__, ":s3:bench/probe") == ""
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
