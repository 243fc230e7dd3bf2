"""A `mysql:USER` secret, with MariaDB, MySQL and their usual clients."""

import signal
import socketserver
import subprocess
import time
from pathlib import Path

import pytest

from harness.databases import PASSWORD, mysql_server
from harness.peers import PEERS
from harness.servers import running
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]


@pytest.fixture(scope="module")
def database(certificate):
    with mysql_server(certificate) as server:
        yield server


def store(home, host, user="app", password=PASSWORD):
    home("secret", "set", "DB", f"--to={host}=mysql:{user}", input=password)


@pytest.fixture
def guest(home, database, neighbour):
    store(home, database.host)
    sandbox = home.create(f"--allow={database.host}", "--secret=DB")
    guest = neighbour(sandbox)
    guest.sandbox = sandbox
    guest.allow = lambda **rule: sandbox.set_policy(allow=[{"host": database.host, **rule}], secrets=["DB"])
    return guest


def mysql(server, sql, options="", client="mariadb", host="api.test"):
    return f'exec {client} --no-defaults -h {host} -P {server.port} -u app -N {options} -e "{sql}"'


def connect(server):
    """An expression that gives a connection of PyMySQL's."""
    options = "user='app', password='wrong', database='app', local_infile=True"
    return f"__import__('pymysql').connect(host='api.test', port={server.port}, {options})"


@pytest.mark.sanitized
@pytest.mark.also_on_fleet
def test_a_client_connects_with_any_password_or_none_and_as_that_user_alone(home, guest, database):
    for options in "--skip-ssl", "-pwrong --compress", "--ssl-ca=$SSL_CERT_FILE --ssl-verify-server-cert":
        assert guest(mysql(database, "SELECT current_user(), database()", f"{options} app")) == "app@%\tapp\n"
    refused = guest.attempt(mysql(database, "SELECT 1", f"-u second -p{PASSWORD}"))
    assert 'airlock: the sandbox has no secret for the user "second"' in refused.stderr
    assert "second@" not in database.log()
    assert (
        len(guest.sandbox.audit(kind="request", user="app", database="app", secret="DB", verdict="allow"))
        == 3
    )

    store(home, database.host, password="stale")
    assert "ERROR 1045 (28000)" in guest.attempt(mysql(database, "SELECT 1")).stderr
    guest.sandbox.set_policy(secrets=["DB"])
    assert f"--allow {database.host}" in guest.attempt(mysql(database, "SELECT 1")).stderr


@pytest.mark.sanitized
def test_large_packets_a_local_file_and_no_change_of_user(guest, database):
    guest.allow(log="statements")
    output = guest.python(f"""
connection = {connect(database)}
cursor = connection.cursor()
cursor.execute("SELECT length('" + "\\x11" * 17_000_000 + "'), repeat('x', 17000000), NULL")
print([len(str(value)) for value in cursor.fetchone()])

# Every packet of this file begins as a change of user does, and their numbers wrap round to 0.
open("file", "w").write(("\\x11" * 16383 + "\\n") * 600)
cursor.execute("CREATE TEMPORARY TABLE texts (text text)")
print(cursor.execute("LOAD DATA LOCAL INFILE 'file' INTO TABLE texts"))

connection._execute_command(0x11, b"second\\0\\0\\0")
try:
    connection._read_packet()
except Exception as error:
    print(error.args[1])
""")
    assert output.splitlines() == [
        "[8, 17000000, 4]",
        "600",
        "airlock: a connection cannot change its user; open another",
    ]
    assert "Change user" not in database.log()
    logged = [record["statement"][:13] for record in guest.sandbox.audit(kind="statement")]
    assert logged[-3:] == ["SELECT length", "CREATE TEMPOR", "LOAD DATA LOC"]


def test_a_statement_can_be_cancelled_and_removing_the_secret_cuts_its_connections(home, guest, database):
    def is_sleeping():
        return "User sleep" in database.query("SHOW PROCESSLIST")

    with guest.start(mysql(database, "SELECT sleep(600)"), stderr=subprocess.DEVNULL) as client:
        wait_for(is_sleeping, "the statement")
        client.send_signal(signal.SIGINT)
        wait_for(lambda: "KILL QUERY" in database.log() and not is_sleeping(), "the cancellation")
    with guest.start(
        mysql(database, "SELECT sleep(600)", "--skip-reconnect"), stderr=subprocess.DEVNULL
    ) as client:
        wait_for(is_sleeping, "the statement")
        home("secret", "rm", "DB")
        assert client.wait(seconds(30)) == 1


def test_a_rule_narrows_the_default_database_and_warns_that_sql_can_name_others(home, guest, database):
    rule = f"--allow={{host: '{database.host}', databases: app}}"
    assert "a statement can name any database" in home.attempt("create", rule, "--secret=DB").stderr
    guest.allow(databases=["app"])
    assert guest(mysql(database, "SELECT database()", "app")) == "app\n"
    for command in mysql(database, "SELECT 1", "other"), mysql(database, "use other", "app"):
        assert 'no rule allows the database "other"' in guest.attempt(command).stderr
    assert "with no database" in guest.attempt(mysql(database, "SELECT 1")).stderr
    script = f"{connect(database)}.query('USE other')"
    assert 'the database "other"' in guest.attempt("/usr/bin/python3 -B -", script).stderr


@pytest.mark.parametrize("rule", [{}, {"databases": ["app"]}])
def test_approval_may_take_longer_than_the_server_waits(home, guest, database, rule):
    guest.sandbox.set_policy(ask=[{"host": database.host, **rule}], secrets=["DB"])
    with guest.start(mysql(database, "SELECT 1", "app")) as client:
        (held,) = wait_for(lambda: home.json("approvals"), "the question")
        assert ("unauthenticated" in database.query("SHOW PROCESSLIST")) <= bool(rule)
        time.sleep(6 if rule else 0)
        home("approve", held["id"])
        assert client.stdout.read() == "1\n"


class WithoutTls(socketserver.TCPServer):
    """Greets as the real server does, but for the bit that offers TLS."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            body = b"\x0a8.0.0\0" + bytes(4) + b"12345678\0" + b"\xff\xf7\x21\0\0\xff\x00\x15" + bytes(10)
            body += b"123456789012\0mysql_clear_password\0"
            self.request.sendall(bytes([len(body), 0, 0, 0]) + body)
            self.server.heard.append(self.request.recv(4096))

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port, self.heard = self.server_address[1], []


def test_a_wrong_certificate_and_a_downgrade_get_no_credential(home, guest, database):
    host = f"unnamed.test:{database.port}"
    store(home, host)
    guest.sandbox.set_policy(allow=[host], secrets=["DB"])
    before = database.log()
    assert "does not verify" in guest.attempt(mysql(database, "SELECT 1", host="unnamed.test")).stderr
    assert "app@" not in database.log()[len(before) :]

    with running(WithoutTls()) as server:
        store(home, host := f"api.test:{server.port}")
        guest.sandbox.set_policy(allow=[host], secrets=["DB"])
        assert "does not offer TLS" in guest.attempt(mysql(server, "SELECT 1")).stderr
        assert wait_for(lambda: server.heard, "the end of the connection") == [b""]


@pytest.mark.slow
def test_jdbc_prepares_and_cancels(guest, database):
    guest.allow(log="statements")
    source = Path(__file__).with_name("peers") / "Jdbc.java"
    url = f"jdbc:mariadb://{database.host}/app?useServerPrepStmts=true"
    slow = "SELECT count(*) FROM seq_1_to_1000 WHERE sleep(1)"
    assert (
        guest(f"java -cp /usr/share/java/mariadb-java-client.jar {source} '{url}' '{slow}'") == "110\n70100\n"
    )
    assert guest.sandbox.audit(statement="SELECT 2 * ?")


@pytest.mark.slow
def test_mysql_itself_with_each_method(home, neighbour, certificate):
    with mysql_server(certificate, is_mariadb=False) as server:
        server.query(f"CREATE USER older IDENTIFIED WITH sha256_password BY '{PASSWORD}'")
        store(home, server.host)
        guest = neighbour(home.create(f"--allow={server.host}", "--secret=DB"))

        # The first sign-in fills the server's cache, and the others use it.
        for client, options in (
            (PEERS / "mysql/bin/mysql", "--ssl-mode=DISABLED"),
            (PEERS / "mysql/bin/mysql", "-pwrong --ssl-mode=VERIFY_IDENTITY --ssl-ca=$SSL_CERT_FILE"),
            ("mariadb", "-pwrong --skip-ssl"),
            ("mariadb", ""),
        ):
            assert guest(mysql(server, "SELECT current_user()", options, client)) == "app@%\n"
        script = f"print({connect(server)}.query('SELECT 1'))"
        assert guest.python(script) == "1\n"
        store(home, server.host, "older")
        assert guest(mysql(server, "SELECT current_user()", "-u older")) == "older@%\n"
