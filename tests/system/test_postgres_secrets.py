"""A `postgres:USER` secret, with the real server and its usual clients."""

import contextlib
import socket
import socketserver
import ssl
import struct
import subprocess
from pathlib import Path

import pytest

from git_server import make_certificate
from harness.databases import PASSWORD, UNUSUAL_PASSWORD, SecuredPostgres
from harness.home import BUILD
from harness.postgres import program
from harness.servers import running
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


@pytest.fixture(scope="module")
def database(certificate):
    with SecuredPostgres.started() as server:
        server.prepare(certificate)
        yield server


def store(home, host, *options, user="app", password=PASSWORD, name="DB"):
    result = home.attempt("secret", "set", name, f"--to={host}=postgres:{user}", *options, input=password)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def guest(home, database, neighbour):
    store(home, database.host)
    sandbox = home.create(f"--allow={database.host}", "--secret=DB")
    guest = neighbour(sandbox)
    guest.sandbox = sandbox
    guest.allow = lambda **rule: sandbox.set_policy(allow=[{"host": database.host, **rule}], secrets=["DB"])
    return guest


def psql(server, sql, settings=""):
    target = f"host=api.test port={server.port} user=app dbname=app {settings}"
    return f'exec {program("psql")} -XAtw "{target}" -c "{sql}"'


@pytest.mark.sanitized
@pytest.mark.also_on_fleet
def test_a_client_connects_with_any_password_or_none_and_as_that_user_alone(guest, database):
    who = "SELECT current_user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    for settings in "sslmode=disable", "password=wrong", "sslmode=verify-full sslrootcert=$SSL_CERT_FILE":
        assert guest(psql(database, who, settings)) == "app|t\n"
    refused = guest.attempt(psql(database, "SELECT", f"user=second password={PASSWORD}"))
    assert 'airlock: the sandbox has no secret for the user "second"' in refused.stderr
    assert "user=second" not in database.log()
    assert (
        'database "absent" does not exist' in guest.attempt(psql(database, "SELECT", "dbname=absent")).stderr
    )

    assert (
        len(guest.sandbox.audit(kind="request", user="app", database="app", secret="DB", verdict="allow"))
        == 3
    )
    assert len(guest.sandbox.audit(verdict="deny")) == 1
    assert not guest.sandbox.audit(kind="statement")


@pytest.mark.lengthy
def test_each_way_to_sign_in_over_verified_tls(home, guest, database):
    for user in "by_md5", "by_text", "anyone", "unusual":
        store(home, database.host, user=user, password=UNUSUAL_PASSWORD if user == "unusual" else PASSWORD)
        assert guest(psql(database, "SELECT current_user", f"user={user}")) == f"{user}\n"
    store(home, database.host, password="stale")
    assert "password authentication failed" in guest.attempt(psql(database, "SELECT")).stderr


@pytest.mark.lengthy
def test_two_secrets_for_one_server_and_a_password_from_a_command(home, guest, database):
    home("secret", "set", "SECOND", f"--to={database.host}=postgres:second", f"--command=echo {PASSWORD}")
    guest.sandbox.set_policy(allow=[database.host], secrets=["DB", "SECOND"])
    for user in "app", "second":
        assert guest(psql(database, "SELECT current_user", f"user={user}")) == f"{user}\n"
    assert home.json("secret", "ls")[0]["last_used"]


@pytest.mark.lengthy
@pytest.mark.sanitized
def test_psycopg_prepares_copies_listens_cancels_and_runs_many_at_once(guest, database):
    guest.allow(log="statements")
    output = guest.python(f"""
import psycopg, threading
from concurrent.futures import ThreadPoolExecutor
connect = lambda: psycopg.connect("host=api.test port={database.port} user=app", autocommit=True)
first, second = connect(), connect()
print(first.execute("SELECT length(%s::text)", ["private-parameter"], prepare=True).fetchone()[0])
print(first.execute("SELECT length('" + "x" * 300_000 + "')").fetchone()[0])

first.execute("CREATE TEMPORARY TABLE numbers (n int, padding text)")
with first.cursor().copy("COPY numbers FROM STDIN") as copy:
    for n in range(20_000):
        copy.write_row((n, "private-row" * 20))
with first.cursor().copy("COPY numbers TO STDOUT") as copy:
    print(sum(int(row[0]) for row in copy.rows()))

first.execute("LISTEN news")
second.execute("NOTIFY news, 'hello'")
print(next(first.notifies()).payload)

threading.Timer(1, second.cancel).start()
try:
    second.execute("SELECT pg_sleep(600)")
except psycopg.errors.QueryCanceled:
    print("cancelled", second.execute("SELECT 1").fetchone()[0])

def ask(n):
    with connect() as connection:
        return connection.execute("SELECT %s::int", [n]).fetchone()[0]
print(sum(ThreadPoolExecutor(20).map(ask, range(20))))
""")
    assert output.splitlines() == ["17", "300000", str(sum(range(20_000))), "hello", "cancelled 1", "190"]
    logged = guest.sandbox.audit(kind="statement")
    assert [record["statement"] for record in logged[:1]] == ["SELECT length($1::text)"]
    assert logged[1]["cut"] and len(logged[1]["statement"]) == 4096
    assert "private-" not in str(guest.sandbox.audit())


@pytest.mark.lengthy
def test_node_postgres_with_a_pool(guest, database):
    script = f"""
        const pool = new (require("{BUILD}/node/node_modules/pg").Pool)(
            {{host: "api.test", port: {database.port}, user: "app", max: 4, ssl: process.argv[2] == "tls"}});
        const ask = (n) => pool.query({{name: "twice", text: "SELECT 2 * $1::int AS n", values: [n]}});
        Promise.all([...Array(20).keys()].map(ask)).then((results) => {{
            console.log(String(results.reduce((sum, result) => sum + result.rows[0].n, 0)));
            return pool.end();
        }});"""
    for how in "plain", "tls":
        assert guest(f"NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE node - {how}", script) == "380\n"


@pytest.mark.slow
def test_jdbc(guest, database):
    source = Path(__file__).with_name("peers") / "Jdbc.java"
    url = f"jdbc:postgresql://{database.host}/app"
    assert (
        guest(f"java -cp /usr/share/java/postgresql.jar {source} {url} 'SELECT pg_sleep(600)'")
        == "110\n57014\n"
    )


@pytest.mark.lengthy
def test_a_rule_narrows_the_databases(home, guest, database):
    guest.allow(databases=["app"])
    assert guest(psql(database, "SELECT 1")) == "1\n"
    before = database.log()
    refused = guest.attempt(psql(database, "SELECT", "dbname=other")).stderr
    assert f'no rule allows the database "other" on {database.host}' in refused
    assert (
        "replication of every" in guest.attempt(psql(database, "IDENTIFY_SYSTEM", "replication=true")).stderr
    )
    assert "connection received" not in database.log()[len(before) :]
    assert "databases: [other]}  # refused" in home("policy", "suggest", guest.sandbox.id)

    guest.sandbox.set_policy(
        allow=[database.host], ask=[{"host": "api.test", "databases": ["other"]}], secrets=["DB"]
    )
    with guest.start(psql(database, "SELECT current_database()", "dbname=other")) as client:
        (held,) = wait_for(lambda: home.json("approvals"), "the question")
        assert (held["body"], held["secrets"]) == ("user: app\ndatabase: other\n", ["DB"])
        home("approve", held["id"])
        assert client.stdout.read() == "other\n"

    guest.sandbox.set_policy(allow=[{"host": database.host, "databases": ["app"]}])
    assert "no secret to sign in with" in guest.attempt(psql(database, "SELECT")).stderr
    guest.sandbox.set_policy(secrets=["DB"])
    assert f"--allow {database.host}" in guest.attempt(psql(database, "SELECT")).stderr


@pytest.mark.lengthy
@pytest.mark.also_on_fleet
@pytest.mark.parametrize("change", ["removal", "rule", "expiry"])
def test_a_connection_outlasts_a_new_password_but_not_its_secret_or_its_rule(home, guest, database, change):
    sleepers = f"SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%sleep%{change}' AND usename = 'app'"
    before = database.query("postgres", sleepers)
    with guest.start(
        psql(database, f"SELECT pg_sleep(600) -- {change}"), stderr=subprocess.DEVNULL
    ) as client:
        wait_for(lambda: database.query("postgres", sleepers) > before, "the statement")
        store(home, database.host, password="a-newer-password")
        assert not guest.sandbox.audit(verdict="deny") and client.poll() is None
        if change == "removal":
            home("secret", "rm", "DB")
        elif change == "rule":
            guest.allow(databases=["other"])
        else:
            store(home, database.host, "--ttl=1s")
        assert client.wait(seconds(30)) == 2
    (cut,) = wait_for(lambda: guest.sandbox.audit(verdict="deny"), "the record")
    assert ("no rule allows" if change == "rule" else "has expired or been withdrawn") in cut["reason"]


@pytest.mark.lengthy
def test_budgets_count_and_only_our_own_statements_can_be_cancelled(guest, database):
    before = database.log()
    guest.python(f"""
import socket, struct
client = socket.create_connection(("api.test", {database.port}))
client.sendall(struct.pack(">IIII", 16, 80877102, 1, 2))
assert client.recv(1) == b""
""")
    assert (
        "for no connection"
        in wait_for(lambda: guest.sandbox.audit(verdict="deny"), "the record")[0]["reason"]
    )
    assert "connection received" not in database.log()[len(before) :]

    guest.sandbox.set_policy(allow=[database.host], secrets=["DB"], budget={"download": 100_000})
    assert guest(psql(database, "SELECT 1")) == "1\n"
    assert guest.attempt(psql(database, "SELECT repeat('x', 200000)")).returncode == 2
    assert "budget.download" in guest.attempt(psql(database, "SELECT")).stderr


@contextlib.contextmanager
def with_certificate(database, other, usual):
    database.use_certificate(other)
    try:
        yield
    finally:
        database.use_certificate(usual)


@pytest.mark.lengthy
@pytest.mark.parametrize("fault", ["does not offer TLS", "does not verify"])
def test_without_verified_tls_only_scram_and_only_if_the_secret_opts_out(
    home, guest, database, certificate, tmp_path, fault
):
    untrusted = make_certificate(tmp_path, "api.test") if "verify" in fault else None
    with with_certificate(database, untrusted, certificate):
        before = database.log()
        assert fault in guest.attempt(psql(database, "SELECT")).stderr
        assert "identity=" not in database.log()[len(before) :]
        for user in "by_md5", "by_text", "anyone":
            store(home, database.host, "--tls=optional", user=user)
            assert "does not ask for SCRAM" in guest.attempt(psql(database, "SELECT", f"user={user}")).stderr
        assert 'identity="by_' not in database.log()[len(before) :]

        store(home, database.host, "--tls=optional")
        assert guest(psql(database, "SELECT 1")) == "1\n"
        with guest.start(psql(database, "SELECT pg_sleep(600)"), stderr=subprocess.DEVNULL) as client:
            wait_for(lambda: database.log()[len(before) :].count("authorized: user=app") == 2, "the sign-in")
            store(home, database.host)
            assert client.wait(seconds(30)) == 2


class Impostor(socketserver.TCPServer):
    """Answers each message with the next of its `script`, and keeps all that it is sent."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            server, client = self.server, self.request
            client.recv(8)
            client.sendall(b"S" if server.tls else b"N")
            with contextlib.suppress(OSError):
                client = server.tls.wrap_socket(client, server_side=True) if server.tls else client
                for step in [*server.script, None]:
                    server.heard.append(message := client.recv(4096))
                    if step and message:
                        client.sendall(step(message))

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port = self.server_address[1]

    def play(self, certificate, *script):
        self.heard, self.script, self.tls = (
            [],
            script,
            certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        )
        if certificate:
            self.tls.load_cert_chain(certificate, certificate.with_suffix(".key"))


def asks(code, details=b""):
    return lambda _: b"R" + struct.pack(">II", 8 + len(details), code) + details


def challenges(iterations):
    return lambda first: asks(11, b"r=%sx,s=c2FsdA==,i=%d" % (first.partition(b",r=")[2], iterations))(None)


def quotes(password):
    body = b"SFATAL\0C28P01\0Mwrong: " + password[5:] + b"\0"
    return b"E" + struct.pack(">I", 4 + len(body)) + body


@pytest.mark.lengthy
@pytest.mark.sanitized
def test_a_false_server_gets_no_credential(home, neighbour, certificate, tmp_path):
    scram, both = asks(10, b"SCRAM-SHA-256\0\0"), asks(10, b"SCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0")
    (tmp_path / "own").mkdir()
    untrusted = make_certificate(tmp_path / "own", "api.test")
    with running(Impostor()) as server:
        host = f"api.test:{server.port}"
        store(home, host)
        guest = neighbour(home.create(f"--allow={host}", "--secret=DB"))

        def outcome(*play):
            server.play(*play)
            error = guest.attempt(psql(server, "SELECT")).stderr
            with socket.create_connection(server.server_address) as last:  # it serves one at a time
                heard = b"".join(server.heard)
                last.sendall(bytes(8))
                last.recv(1)
            return error, heard

        for shown in None, untrusted:
            assert outcome(shown, asks(3))[1] == b""
        error, heard = outcome(certificate, asks(3), quotes)
        assert PASSWORD.encode() in heard and PASSWORD not in error and "quotes the password" in error
        assert b"p=tls-server-end-point,," in outcome(certificate, both, asks(0))[1]
        assert b"y,,n=" in outcome(certificate, scram, asks(0))[1]

        store(home, host, "--tls=optional")
        for script, reason, gets_proof in (
            ([asks(3)], "does not ask for SCRAM", False),
            ([scram, asks(3)], "broke off", False),
            ([scram, challenges(1)], "weakened SCRAM", False),
            ([scram, challenges(4096), asks(0)], "broke off", True),
            ([scram, challenges(4096), asks(12, b"v=" + b"A" * 43 + b"=")], "not the real server", True),
        ):
            error, heard = outcome(untrusted, *script)
            assert reason in error and PASSWORD.encode() not in heard and (b",p=" in heard) == gets_proof


@pytest.mark.lengthy
def test_a_password_is_never_put_into_a_web_request(home, neighbour, https):
    host = f"api.test:{https.port}"
    store(home, host)
    guest = neighbour(home.create(f"--allow={host}", "--secret=DB"))
    assert guest.attempt(f"curl -s https://{host}/").returncode != 0 and https.connections == 0
    assert "only for PostgreSQL" in home.refuse(
        "secret", "set", "DB", f"--to={host}=mysql:app", "--tls=optional", input="x"
    )
