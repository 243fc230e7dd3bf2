"""A PostgreSQL server of the tests' own, from the distribution's package."""

import contextlib
import itertools
import pwd
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.host import free_port
from harness.timing import seconds, wait_for

PROGRAMS = Path("/usr/lib/postgresql")
NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": [], "cwd": "/"}
PASSWORD = "database-password-7f3a"


def program(name):
    return max(PROGRAMS.glob(f"*/bin/{name}"), key=lambda path: int(path.parts[4]))


@contextlib.contextmanager
def folder_for_nobody():
    with tempfile.TemporaryDirectory(prefix="airlock-test-") as path:
        subprocess.run(["chown", f"{NOBODY.pw_uid}:{NOBODY.pw_gid}", path], check=True)
        yield Path(path)


class Postgres:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.numbers = itertools.count()
        (folder / "password").write_text(PASSWORD)
        options = ["--username=airlock", "--encoding=UTF8", "--locale=C", "--no-sync", "--auth-local=trust"]
        subprocess.run(
            [
                program("initdb"),
                *options,
                "--auth-host=scram-sha-256",
                f"--pwfile={folder}/password",
                folder / "data",
            ],
            check=True,
            stdout=subprocess.DEVNULL,
            **AS_NOBODY,
        )

    @classmethod
    @contextlib.contextmanager
    def started(cls):
        if not any(PROGRAMS.glob("*/bin/postgres")):
            pytest.skip("PostgreSQL is not installed; run `scripts/install-packages fleet`")
        with folder_for_nobody() as folder:
            server = cls(folder)
            server.start()
            try:
                yield server
            finally:
                server.crash()

    def start(self):
        options = ["-D", self.folder / "data", "-k", self.folder, "-h", "127.0.0.1", "-p", str(self.port)]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [program("postgres"), *options], stdout=log, stderr=log, **AS_NOBODY
            )
        wait_for(lambda: self.attempt("postgres", "SELECT").returncode == 0, "PostgreSQL")

    def crash(self):
        """It has to recover from its log when it is next started."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(seconds(30))

    def attempt(self, database, sql):
        options = ["-h", self.folder, "-p", str(self.port), "-U", "airlock", "-XAtq", "-c", sql, database]
        return subprocess.run([program("psql"), *options], capture_output=True, text=True)

    def query(self, database, sql):
        result = self.attempt(database, sql)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def new_database(self):
        name = f"fleet{next(self.numbers)}"
        self.query("postgres", f"CREATE DATABASE {name}")
        return name

    def url(self, database):
        return f"postgresql://airlock:{PASSWORD}@127.0.0.1:{self.port}/{database}"
