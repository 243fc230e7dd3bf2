"""PostgreSQL, MariaDB and MySQL with TLS, for secrets to sign in to."""

import contextlib
import secrets
import shutil
import signal
import subprocess

import pytest

from harness.host import free_port
from harness.peers import PEERS, started
from harness.postgres import NOBODY, Postgres, folder_for_nobody
from harness.timing import wait_for

PASSWORD = "password-" + secrets.token_hex(12)
UNUSUAL_PASSWORD = "pässword\u00a0\ufb01ve-" + secrets.token_hex(8)  # SASLprep changes it

PG_HBA = """local all all trust
host all by_md5 127.0.0.1/32 md5
host all by_text 127.0.0.1/32 password
host all anyone 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
host replication all 127.0.0.1/32 scram-sha-256
"""


def copy_certificate(certificate, folder):
    for source, name in (certificate, "server.crt"), (certificate.with_suffix(".key"), "server.key"):
        shutil.copy(source, folder / name)
        shutil.chown(folder / name, NOBODY.pw_uid)


class SecuredPostgres(Postgres):
    """It has the databases app and other, and a role for each way to sign in."""

    def prepare(self, certificate):
        self.host = f"api.test:{self.port}"
        (self.folder / "data/pg_hba.conf").write_text(PG_HBA)
        for role in "app", "second", "by_text", "anyone":
            self.query("postgres", f"CREATE ROLE {role} LOGIN REPLICATION PASSWORD '{PASSWORD}'")
        self.query("postgres", f"CREATE ROLE unusual LOGIN PASSWORD '{UNUSUAL_PASSWORD}'")
        self.query(
            "postgres", f"SET password_encryption = md5; CREATE ROLE by_md5 LOGIN PASSWORD '{PASSWORD}'"
        )
        for database in "app", "other":
            self.query("postgres", f"CREATE DATABASE {database} OWNER app")
        self.query("postgres", "ALTER SYSTEM SET log_connections = on")
        self.use_certificate(certificate)

    def use_certificate(self, certificate):
        """With None, it has no TLS."""
        if certificate:
            copy_certificate(certificate, self.folder / "data")
        self.query("postgres", f"ALTER SYSTEM SET ssl = {bool(certificate)}")
        loaded = self.query("postgres", "SELECT pg_conf_load_time()")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.query("postgres", "SELECT pg_conf_load_time()") != loaded, "the new settings")

    def log(self):
        return (self.folder / "log").read_text()


class Mysql:
    """It has the databases app and other, on which the user app may do anything."""

    def __init__(self, folder, client):
        self.port = free_port()
        self.host = f"api.test:{self.port}"
        self.folder = folder
        self.client = [client, "--no-defaults", f"--socket={folder}/socket", "-uroot", "-N"]

    def attempt(self, sql):
        return subprocess.run([*self.client, "-e", sql], capture_output=True, text=True)

    def query(self, sql):
        result = self.attempt(sql)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def log(self):
        return (self.folder / "queries").read_text(errors="replace")


@contextlib.contextmanager
def mysql_server(certificate, is_mariadb=True):
    programs = PEERS / "mysql/bin"
    if not is_mariadb and not programs.exists():
        pytest.skip("MySQL is not installed; `make test-full` gets it if there is micromamba")
    with folder_for_nobody() as folder:
        server = Mysql(folder, "mariadb" if is_mariadb else programs / "mysql")
        common = ["--no-defaults", f"--datadir={folder}/data", "--user=root", "--innodb-buffer-pool-size=16M"]
        if is_mariadb:
            (folder / "data").mkdir()
            program, install = "/usr/sbin/mariadbd", ["mariadb-install-db", *common, "--skip-test-db"]
            common += ["--innodb-log-file-size=8M"]
        else:
            program, install = programs / "mysqld", [programs / "mysqld", *common, "--initialize-insecure"]
            common += ["--mysqlx=off", "--skip-log-bin"]
        subprocess.run(install, check=True, capture_output=True)
        options = f"""--bind-address=127.0.0.1 --port={server.port} --socket={folder}/socket
            --local-infile=1 --max-allowed-packet=64M --general-log --general-log-file={folder}/queries
            --skip-name-resolve --connect-timeout=5""".split()
        options += f"--ssl-cert={certificate}", f"--ssl-key={certificate.with_suffix('.key')}"
        with started(program, *common, *options, stderr=subprocess.DEVNULL):
            wait_for(lambda: server.attempt("SELECT 1").returncode == 0, "the database", 120)
            server.query(f"""CREATE DATABASE app; CREATE DATABASE other;
                CREATE USER app, second IDENTIFIED BY '{PASSWORD}';
                ALTER USER app IDENTIFIED BY '{PASSWORD}' REQUIRE SSL;
                GRANT ALL ON app.* TO app; GRANT ALL ON other.* TO app""")
            yield server
