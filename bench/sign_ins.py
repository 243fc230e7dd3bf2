"""The gateway where it signs in: PostgreSQL beside PgBouncer, and a clone over SSH beside a relayed port.

docs/operations/performance.md has the method. The servers are those of the system tests.
"""

import contextlib
import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gateway import HAPROXY_PORT, listen_in, plugged_in
from report import report
from rig import BUILD, Home, find_tool, in_turns, serving, started

sys.path += [str(BUILD.parent / "tests/system"), str(BUILD.parent / "examples")]
databases, postgres, ssh, git_server = map(
    importlib.import_module, ["harness.databases", "harness.postgres", "harness.sshd", "git_server"]
)

ROUNDS = 7

# Like the gateway, it gives each client a connection of its own, over TLS that verifies.
PGBOUNCER = """
[databases]
app = host=localhost port={port} user=app password={password}
[pgbouncer]
user = nobody
pool_mode = session
auth_type = any
log_connections = 0
log_disconnections = 0
server_tls_sslmode = verify-full
server_tls_ca_file = {certificate}
"""


@contextlib.contextmanager
def pgbouncer(gateway: int, database: Any) -> Iterator[None]:
    """It takes its listener as from systemd, since that is in the sandbox's network.

    Like the gateway it has a session of its own, by which the kernel may share out the processors.
    """
    settings = database.folder / "pgbouncer.ini"
    certificate = database.folder / "data/server.crt"
    settings.write_text(
        PGBOUNCER.format(port=database.port, password=databases.PASSWORD, certificate=certificate)
    )
    with listen_in(gateway) as listener:
        listener.setblocking(False)
        script = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" -q {settings} 3<&0 </dev/null'
        with started("sh", "-c", script, find_tool("pgbouncer"), stdin=listener, start_new_session=True):
            yield


def pgbench(client: list[str], port: int, *options: str) -> str:
    target = f"host=api.test port={port} user=app dbname=app sslmode=disable"
    return subprocess.check_output(
        [*client, postgres.program("pgbench"), *options, target], text=True, stderr=subprocess.STDOUT
    )


def transaction_rate(client: list[str], port: int) -> float:
    output = pgbench(client, port, "--select-only", "--no-vacuum", "--client=8", "--time=2")
    return float(re.findall(r"tps = (\S+)", output)[0])


def compare_postgres(home: Home, folder: Path, certificate: Path) -> None:
    with databases.SecuredPostgres.started() as database:
        database.prepare(certificate)
        home("secret", "set", "DB", f"--to={database.host}=postgres:app", stdin=databases.PASSWORD)
        home("create", f"--allow={database.host}", "--secret=DB")
        gateway = home.role("gateway")
        with plugged_in(gateway, folder) as client, pgbouncer(gateway, database):
            pgbench(client, database.port, "--initialize", "--quiet")
            ports = {"gateway": database.port, "PgBouncer": HAPROXY_PORT}
            rates = in_turns(
                ROUNDS, {name: partial(transaction_rate, client, port) for name, port in ports.items()}
            )
            report("pgbench, select only, 8 clients", rates, "a second", at_least=0.9)
    home.remove_sandboxes()


def make_repository(path: Path) -> int:
    """Airlock's sources, and 32 MiB that do not compress. Returns the size of its pack."""
    shutil.copytree(BUILD.parent / "src", path)
    (path / "noise").write_bytes(os.urandom(32 << 20))
    for step in (
        "init -q",
        "add .",
        "-c user.name=A -c user.email=a@example.com commit -qm Start",
        "repack -qad",
    ):
        subprocess.run(["git", "-C", path, *step.split()], check=True)
    return sum(pack.stat().st_size for pack in path.glob(".git/objects/pack/*.pack"))


def clone_rate(client: list[str], url: str, options: str, size: int, target: Path) -> float:
    command = f"ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error {options}"
    start = time.perf_counter()
    subprocess.run(
        [*client, "git", "-c", f"core.sshCommand={command}", "clone", "-q", url, target], check=True
    )
    elapsed = time.perf_counter() - start
    shutil.rmtree(target)
    return size / elapsed / (1 << 20)


def compare_ssh(home: Home, folder: Path) -> None:
    with ssh.sshd() as server:
        size = make_repository(server.home / "app")
        server.give_home_away()
        pins = f"--known-hosts={server.known_hosts}"
        home("secret", "set", "KEY", f"--to={server.host}=ssh:git", pins, stdin=server.key.read_text())
        relayed = f"other.test:{server.port}"
        rules = f"{{host: '{server.host}', git: {{repos: [app]}}}}", f"{{host: '{relayed}', inspect: false}}"
        home("create", *(f"--allow={rule}" for rule in rules), "--secret=KEY")
        with plugged_in(home.role("gateway"), folder) as client:
            ways = {"gateway": (server.host, ""), "Through a relayed port": (relayed, f"-i {server.key}")}
            clones = {
                name: partial(clone_rate, client, f"ssh://git@{host}/~/app", options, size, folder / "clone")
                for name, (host, options) in ways.items()
            }
            report("A clone over SSH", in_turns(ROUNDS, clones), "MiB/s", at_least=0.8)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        certificate = git_server.make_certificate(folder, "api.test", "localhost")
        egress = {
            "hosts": dict.fromkeys(["api.test", "git.test", "other.test"], "127.0.0.1"),
            "private": ["127.0.0.1/32"],
            "ca_file": str(certificate),
        }
        with serving(egress=egress) as home:
            compare_postgres(home, folder, certificate)
            compare_ssh(home, folder)


if __name__ == "__main__":
    main()
