"""What the fleet's benchmarks share: PostgreSQL, a store, a control server and real nodes, on loopback."""

import base64
import contextlib
import json
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s3_rig import WEED, free_port, s3_server

from rig import AIRLOCK, BUILD, Home, new_home, started, wait_for

NOBODY = pwd.getpwnam("nobody")
AS_NOBODY: dict[str, Any] = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": [], "cwd": "/"}
POSTGRES = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[4]))


def can_run() -> bool:
    if not (POSTGRES and WEED.exists()):
        print(
            "The fleet is not measured. It needs PostgreSQL, and SeaweedFS, which micromamba installs.",
            file=sys.stderr,
        )
        return False
    return True


def require_space(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise SystemExit(f"This needs {size >> 20} MiB in {folder}, which has {free >> 20} MiB free.")


@contextlib.contextmanager
def running(folder: Path, how_to_stop: int, *argv: object, **options: Any) -> Iterator[int]:
    """Gives the pid of a server that logs to that folder. If anything fails, the log's end is shown."""
    path = folder / "bench.log"
    options["start_new_session"] = True  # so that after Ctrl-C the servers still stop in order
    with open(path, "wb") as log, started(*argv, stdout=log, stderr=log, **options) as server:
        try:
            yield server.pid
        except Exception:
            lines = [line for line in path.read_text().splitlines() if '"request"' not in line]
            print(f"{path}:", *lines[-10:], sep="\n  ", file=sys.stderr)
            raise
        finally:
            server.send_signal(how_to_stop)
            server.wait(120)


@dataclass
class Database:
    folder: Path
    url: str
    pid: int

    def run(self, program: str, *arguments: str, stdin: str = "") -> str:
        argv = [str(POSTGRES[-1].with_name(program)), *arguments, self.url]
        result = subprocess.run(argv, input=stdin, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(result.stderr or result.stdout)
        return result.stdout.strip()

    def query(self, sql: str, **variables: object) -> str:
        options = [f"--set={name}={value}" for name, value in variables.items()]
        return self.run("psql", "-XAtq", "--set=ON_ERROR_STOP=1", *options, stdin=sql)

    def is_ready(self) -> bool:
        with contextlib.suppress(RuntimeError):
            return self.query("SELECT 1") == "1"
        return False


@contextlib.contextmanager
def folder_for_nobody() -> Iterator[Path]:
    """Not in build/, which `nobody` may be unable to reach. TMPDIR has to be on a real disk."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ.get("TMPDIR", "/var/tmp")) as name:
        os.chown(name, NOBODY.pw_uid, NOBODY.pw_gid)
        os.chmod(name, 0o750)
        yield Path(name)


@contextlib.contextmanager
def postgres() -> Iterator[Database]:
    """With the settings that it comes with, so every commit is flushed."""
    with folder_for_nobody() as folder:
        port, password, initdb = free_port(), secrets.token_hex(16), POSTGRES[-1]
        (folder / "password").write_text(password)
        options = ["--username=airlock", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", "--no-sync"]
        options += [f"--pwfile={folder}/password", f"--pgdata={folder}/data"]
        subprocess.run([initdb, *options], check=True, stdout=subprocess.DEVNULL, **AS_NOBODY)
        argv = initdb.with_name("postgres"), "-D", folder / "data", "-k", "", "-h", "127.0.0.1", "-p", port
        with running(folder, signal.SIGQUIT, *argv, **AS_NOBODY) as pid:
            database = Database(folder, f"postgresql://airlock:{password}@127.0.0.1:{port}/postgres", pid)
            wait_for(database.is_ready)
            yield database


@dataclass
class Fleet:
    home: Home  # the control server's
    port: int
    pid: int
    database: Database

    def ready_nodes(self) -> set[str]:
        return {
            node["name"] for node in json.loads(self.home("node", "ls", "--json")) if node["state"] == "ready"
        }

    @contextlib.contextmanager
    def node(self, name: str) -> Iterator[None]:
        """A real one, with no pool. Its sandboxes are removed when it ends."""
        with new_home() as home:
            environment = {key: value for key, value in home.environment.items() if "AWS_" not in key}
            environment["AIRLOCK_JOIN_TOKEN"] = self.home("node", "token")
            options = f"--join=http://127.0.0.1:{self.port}", f"--listen=127.0.0.1:{free_port()}"
            with running(
                home.path, signal.SIGTERM, AIRLOCK, "serve", f"--node={name}", *options, env=environment
            ):
                wait_for(lambda: name in self.ready_nodes())
                try:
                    yield
                finally:
                    placed = "SELECT id FROM located WHERE node_name = :'name'"
                    if ids := self.database.query(placed, name=name).split():
                        self.home("rm", *ids)
                    home("shutdown")


@contextlib.contextmanager
def fleet() -> Iterator[Fleet]:
    """One control server, with no nodes yet."""
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as objects,
        s3_server(Path(objects)) as endpoint,
        postgres() as database,
        folder_for_nobody() as folder,
    ):
        for program in "airlock", "airlock-control":
            shutil.copy(BUILD / program, folder)
        (folder / "key").write_bytes(base64.b64encode(os.urandom(32)))
        home, port = Home(folder / "home"), free_port()
        home.path.mkdir()
        os.chown(home.path, NOBODY.pw_uid, NOBODY.pw_gid)
        settings = {"database": database.url, "master_key": str(folder / "key")}
        store = {"store": "s3://bench/fleet", "s3": {"endpoint": endpoint}}
        (home.path / "config.yaml").write_text(json.dumps(settings | store))
        home.environment["HOME"] = str(folder)  # where it looks for AWS's files
        argv = folder / "airlock", "control", f"--listen=127.0.0.1:{port}"
        with running(folder, signal.SIGTERM, *argv, env=home.environment, **AS_NOBODY) as pid:
            wait_for((home.path / "api.sock").exists)
            yield Fleet(home, port, pid, database)
