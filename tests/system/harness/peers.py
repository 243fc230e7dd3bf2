"""Other people's servers, each a process of its own on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from harness.home import BUILD
from harness.host import free_port
from harness.timing import wait_for

PEERS = BUILD / "peers"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def started(*argv, **options):
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def script(name, packages, *arguments):
    """One of tests/system/peers, which prints its port."""
    path, environment = (
        Path(__file__).parents[1] / "peers" / name,
        {**os.environ, "PYTHONPATH": str(PEERS / packages)},
    )
    with started(
        sys.executable, "-B", path, *arguments, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        process.port = int(process.stdout.readline())
        yield process


class Nginx:
    def __init__(self, folder):
        self.port = free_port()
        self.files = folder / "files"
        self.log = folder / "access.log"

    def requests(self):
        return [json.loads(line) for line in self.log.read_text(errors="replace").splitlines()]


@contextlib.contextmanager
def nginx(folder, certificate=None, token=None, http2=False, more=""):
    """Serves and takes files. With a `token`, only for those who bear it."""
    server = Nginx(folder)
    server.files.mkdir(exist_ok=True)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    logged = "connection", "request", "request_method", "server_protocol", "uri", "host", "status"
    key = certificate and certificate.with_suffix(".key")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{ worker_connections 4096; }}
        http {{
            {"".join(f"{kind}_temp_path {folder}/temporary;" for kind in kinds)}
            log_format all escape=json '{json.dumps({name: f"${name}" for name in logged})}';
            access_log {server.log} all;
            server {{
                listen 127.0.0.1:{server.port} {"ssl" if certificate else ""} {"http2" if http2 else ""};
                {f"ssl_certificate {certificate}; ssl_certificate_key {key};" if certificate else ""}
                root {server.files}; dav_methods PUT; client_max_body_size 0; gzip on; gzip_types *;
                {f'if ($http_authorization != "Bearer {token}") {{ return 401; }}' if token else ""}
                {more}
            }}
        }}""")
    with started(BUILD / "tools/nginx", "-e", folder / "error.log", "-c", folder / "nginx.conf"):
        wait_for(lambda: is_listening(server.port), "nginx")
        yield server


@contextlib.contextmanager
def seaweedfs(folder, certificate, key_id, key):
    """An S3 server that checks signatures. Yields its port. With no certificate, it speaks plain HTTP."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": key_id, "secretKey": key}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 200,
        "s3.port.iceberg": 0,
        "s3.config": folder / "s3.json",
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    if certificate:
        options |= {"s3.cert.file": certificate, "s3.key.file": certificate.with_suffix(".key")}
    flags = [f"-{name}={value}" for name, value in options.items()]
    with (
        open(folder / "log", "wb") as log,
        started(
            PEERS / "seaweedfs/bin/weed", "server", "-s3", *flags, cwd=folder, stdout=log, stderr=log
        ) as weed,
    ):
        wait_for(lambda: weed.poll() is not None or is_listening(ports["s3.port"]), "SeaweedFS", 120)
        assert weed.poll() is None, (folder / "log").read_text()[-3000:]
        yield ports["s3.port"]
