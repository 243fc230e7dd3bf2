"""On a port other than 80 and 443, a web server is inspected and other services keep working."""

import contextlib
import shutil
import socketserver
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest

from git_server import make_certificate
from harness.host import free_port
from harness.peers import is_listening, nginx, script, started
from harness.servers import Greeter, Recorder, running
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

ADMIN = {"host": "cdn.test", "paths": ["/admin/**"]}

CLIENT = """
import socket, ssl, time
def talk(port, *pieces, tls=False, name="cdn.test", alpn=None, silence=0, host="cdn.test"):
    try:
        connection = socket.create_connection((host, port))
        time.sleep(silence)
        if tls:
            context = ssl._create_unverified_context()
            if alpn:
                context.set_alpn_protocols(alpn)
            connection = context.wrap_socket(connection, server_hostname=name)
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.1 * (len(pieces) > 1))
        return connection.recv(1000)
    except OSError:
        return b""
"""


def talk(guest, *calls):
    """Each call is the arguments of the client's `talk`. Returns the start of each answer."""
    return eval(guest.python(f"{CLIENT}\nprint([talk(*given, **named) for given, named in {calls!r}])"))


def get(path="/", host="cdn.test", method="GET"):
    return f"{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode()


def paths(server):
    return [seen.path for seen in server.requests]


def reasons(sandbox):
    return [record["reason"] for record in sandbox.audit(kind="connection", verdict="deny")]


class Shouter(socketserver.ThreadingTCPServer):
    """Not HTTP: waits for a line, and answers it in capitals unless it is told to say nothing."""

    daemon_threads = True

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.lines.append(line := self.rfile.readline())
            if line.startswith(b"say") or not self.server.is_curt:
                self.wfile.write(b"+" + line.upper())

    def __init__(self, certificate=None, is_curt=False):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port, self.lines, self.is_curt = self.server_address[1], [], is_curt
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request, address):
        pass  # a probe hangs up early


@pytest.fixture
def private(tmp_path):
    """A certificate that the gateway does not trust."""
    (tmp_path / "private").mkdir()
    return make_certificate(tmp_path / "private", "cdn.test")


@pytest.mark.lengthy
@pytest.mark.parametrize("deny", [[], [ADMIN]], ids=["bare", "with a condition"])
def test_no_handshake_keeps_a_web_server_from_being_inspected(home, neighbour, https, deny):
    """This server negotiates no ALPN."""
    sandbox = home.create_with(allow=[f"cdn.test:{https.port}"], deny=deny)
    ways = [{"name": None}, {"silence": 1.5}, {}, {"alpn": ["postgresql"]}, {"alpn": ["http/1.1"]}]
    requests = [get(host="other.test"), get("/admin/users"), get("/fine")]
    calls = [((https.port, request), {"tls": True, **way}) for way in ways for request in requests]
    statuses = [answer.split()[1] for answer in talk(neighbour(sandbox), *calls)]
    assert statuses == [b"403", b"403" if deny else b"200", b"200"] * len(ways)
    assert paths(https) == (["/fine"] if deny else ["/admin/users", "/fine"]) * len(ways)
    assert len(sandbox.audit(kind="probe")) == 1 and not sandbox.audit(inspected=False)


def test_no_first_bytes_keep_a_plain_web_server_from_being_inspected(home, neighbour, http):
    """Each goes to a name of its own, so that none gains from what an earlier one made known."""
    request = get(host="other.test")
    ways = {
        "api.test": ([request], {"silence": 1.5}),
        "git.test": ([request[:1], request[1:5], request[5:]], {}),
        "cdn.test": ([b"\r\n" * 3000, request], {}),
        "a.cdn.test": ([b" " + get(host="other.test", method="get")], {}),
        "b.a.cdn.test": ([b"GET x\r\nHost: other.test\r\n\r\n"], {}),
        "evilcdn.test": ([get("/" + "a" * 9000, "other.test", "ODD")], {}),
        "unnamed.test": ([b"\0" + request], {}),
    }
    sandbox = home.create_with(allow=[f"{name}:{http.port}" for name in ways])
    calls = [((http.port, *pieces), {"host": name, **way}) for name, (pieces, way) in ways.items()]
    *_, allowed = talk(neighbour(sandbox), *calls, ((http.port, get("/fine")), {}))
    assert allowed.startswith(b"HTTP/1.1 200") and paths(http) == ["/fine"]
    assert len(sandbox.audit(inspected=True)) == len(ways) + 1 and not sandbox.audit(inspected=False)


@pytest.mark.parametrize("is_tls", [True, False], ids=["tls", "cleartext"])
def test_http2_is_inspected(home, neighbour, tmp_path, certificate, is_tls):
    with nginx(tmp_path, certificate if is_tls else None, http2=True) as server:
        (server.files / "note").write_text("hello")
        sandbox = home.create(f"--allow=cdn.test:{server.port}")
        guest = neighbour(sandbox)
        if not is_tls:
            talk(guest, ((server.port, b"P", b"RI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), {}))
        curl = (
            f"curl -s --http2-prior-knowledge {'https' if is_tls else 'http'}://cdn.test:{server.port}/note"
        )
        assert "the request names other.test" in guest(f"{curl} -H 'Host: other.test'")
        assert guest(curl) == "hello"
    assert not sandbox.audit(inspected=False)


def test_other_services_are_relayed_and_probed_once(home, neighbour, certificate):
    with running(Shouter()) as plain, running(Shouter(certificate)) as secure:
        sandbox = home.create_with(allow=[f"cdn.test:{server.port}" for server in (plain, secure)])
        calls = [((plain.port, b"ping\n"), {}), ((secure.port, b"ping\n"), {"tls": True})]
        nameless = (secure.port, b"ping\n"), {"tls": True, "name": None}
        assert talk(neighbour(sandbox), *calls * 3, nameless) == [b"+PING\n"] * 7
    assert len(plain.lines) == 1 + 3 and len(sandbox.audit(kind="probe")) == 2
    assert len(sandbox.audit(inspected=False)) == 7


def test_connections_that_arrive_together_share_a_probe(home, neighbour, https):
    sandbox = home.create(f"--allow=cdn.test:{https.port}")
    output = neighbour(sandbox)(f"for n in $(seq 8); do curl -s https://cdn.test:{https.port} & done; wait")
    assert output == "hello\n" * 8 and https.connections == 8 + 1


def test_a_server_that_will_not_answer_a_probe_gets_no_unread_request(home, neighbour):
    with running(Shouter(is_curt=True)) as server:
        sandbox = home.create(f"--allow=cdn.test:{server.port}")
        request = get("/unread", "other.test")
        calls = ((server.port, b"say\n"), {}), ((server.port, request[:2], request[2:]), {})
        assert talk(neighbour(sandbox), *calls) == [b"+SAY\n", b""]
    assert not any(b"/unread" in line for line in server.lines)
    assert "the client speaks HTTP" in wait_for(lambda: reasons(sandbox), "the record")[0]


def test_a_private_ca_is_relayed_until_a_condition_applies(home, neighbour, private):
    with running(Recorder(private)) as server:
        host = f"cdn.test:{server.port}"
        sandbox = home.create_with(allow=[host])
        guest = neighbour(sandbox)
        assert guest(f"curl -s --cacert {private} https://{host}/first") == "hello\n"

        for action in "deny", "ask":
            sandbox.set_policy(allow=[host], **{action: [ADMIN]})
            assert guest(f"curl -sk https://{host}/admin/users") == f"airlock: {reasons(sandbox)[-1]}\n"
            assert "/admin/**" in reasons(sandbox)[-1] and "egress.ca_file" in reasons(sandbox)[-1]

        sandbox.set_policy(allow=[{"host": host, "inspect": False}], deny=[ADMIN])
        assert guest(f"curl -s --cacert {private} https://{host}/exempt") == "hello\n"
    assert paths(server) == ["/first", "/exempt"]


def test_a_name_that_the_certificate_lacks_does_not_get_a_relay(home, neighbour, https, private):
    with running(Recorder(private)) as untrusted:
        sandbox = home.create_with(allow=[f"unnamed.test:{https.port}", f"*.cdn.test:{untrusted.port}"])
        guest = neighbour(sandbox)
        for host in f"unnamed.test:{https.port}", f"a.cdn.test:{untrusted.port}":
            assert "the request names other.test" in guest(f"curl -sk -H 'Host: other.test' https://{host}")
    assert https.requests == untrusted.requests == []


def test_leaving_out_the_name_does_not_lead_to_the_default_site(home, neighbour, https, private):
    named = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    named.load_cert_chain(private, private.with_suffix(".key"))

    def route(connection, name, default):
        connection.context = named if name else default

    https.socket.context.sni_callback = route
    sandbox = home.create(f"--allow=cdn.test:{https.port}")
    calls = [((https.port, get(f"/{name}")), {"tls": True, "name": name}) for name in (None, "cdn.test")]
    talk(neighbour(sandbox), *calls)
    assert paths(https) == ["/cdn.test"] and "without a name in SNI" in reasons(sandbox)[0]


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_a_server_that_needs_a_client_certificate_is_relayed(
    home, neighbour, tmp_path, certificate, private, version
):
    more = f"ssl_protocols {version}; ssl_client_certificate {private}; ssl_verify_client on;"
    with (
        nginx(tmp_path, certificate, http2=True, more=more) as server,
        running(Recorder(certificate)) as strict,
    ):
        (server.files / "note").write_text("hello\n")
        strict.socket.context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
        strict.socket.context.verify_mode = ssl.CERT_REQUIRED
        strict.socket.context.load_verify_locations(private)
        hosts = [f"cdn.test:{port}" for port in (server.port, strict.port)]
        sandbox = home.create_with(allow=hosts)
        guest = neighbour(sandbox)
        curl = f"curl -s --cert {private} --key {private.with_suffix('.key')}"
        for host in hosts:
            assert guest(f"{curl} --cacert {certificate} https://{host}/note") == "hello\n"
        sandbox.set_policy(allow=hosts, deny=[ADMIN])
        for host in hosts:
            assert "wants a client certificate" in guest(f"{curl} https://{host}/note")


def test_a_server_that_only_offers_to_take_a_client_certificate_is_inspected(home, neighbour, https, private):
    https.socket.context.verify_mode = ssl.CERT_OPTIONAL
    https.socket.context.load_verify_locations(private)
    guest = neighbour(home.create(f"--allow=cdn.test:{https.port}"))
    assert "the request names" in guest(f"curl -sk -H 'Host: other.test' https://cdn.test:{https.port}")


def test_a_new_condition_cuts_a_relay_and_refuses_ssh(home, neighbour):
    with running(Greeter()) as greeter, script("ssh_server.py", "host") as ssh:
        hosts = [f"cdn.test:{greeter.port}", f"cdn.test:{ssh.port}"]
        sandbox = home.create_with(allow=hosts)
        with neighbour(sandbox).start(f"bash -c 'cat </dev/tcp/cdn.test/{greeter.port}'") as client:
            assert client.stdout.readline() == "220 ready\n"
            sandbox.set_policy(allow=hosts, deny=[ADMIN])
            assert client.stdout.read() == ""
        refused = sandbox.attempt(f"ssh -o StrictHostKeyChecking=no -p {ssh.port} cdn.test uptime")
    assert "it is not a web server" in reasons(sandbox)[-1] and reasons(sandbox)[-1] in refused.stderr


@pytest.mark.lengthy
def test_a_client_that_waits_for_a_greeting_is_told_of_a_narrowed_rule(home, neighbour):
    with running(Greeter()) as greeter:
        sandbox = home.create_with(allow=[{"host": f"cdn.test:{greeter.port}", "methods": ["GET"]}])
        (answer,) = talk(neighbour(sandbox), ((greeter.port,), {}))
    assert "cannot be enforced" in reasons(sandbox)[0] and reasons(sandbox)[0] in answer.decode()


def test_nothing_is_probed_before_an_approval(home, neighbour, https):
    sandbox = home.create_with(ask=[f"cdn.test:{https.port}"])
    guest = neighbour(sandbox)
    for method in None, "GET":  # the first approval is for the connection, and after it the port is known
        connections = https.connections
        with guest.start(f"curl -s https://cdn.test:{https.port}") as client:
            (held,) = wait_for(lambda: home.json("approvals"), "the question")
            assert (held.get("method"), https.connections) == (method, connections)
            home("approve", held["id"])
            assert client.stdout.read() == "hello\n"


@contextlib.contextmanager
def serving(port, *argv, **options):
    with started(*argv, stdout=subprocess.DEVNULL, **options):
        wait_for(lambda: is_listening(port), argv[0], 60)
        yield


@pytest.mark.slow
def test_redis_with_and_without_tls(home, neighbour, tmp_path, certificate):
    plain, secure = free_port(), free_port()
    # Debian's server is a link to this program, in a package that would start it on this host.
    (tmp_path / "redis-server").symlink_to(shutil.which("redis-check-rdb"))
    options = (
        f"--bind 127.0.0.1 --port {plain} --tls-port {secure} --tls-auth-clients no --logfile log".split()
    )
    options += "--tls-cert-file", certificate, "--tls-key-file", certificate.with_suffix(".key")
    with serving(secure, tmp_path / "redis-server", *options, cwd=tmp_path):
        guest = neighbour(home.create_with(allow=[f"cdn.test:{plain}", f"cdn.test:{secure}"]))
        assert guest(f"redis-cli -h cdn.test -p {plain} set key value") == "OK\n"
        assert guest(f"redis-cli -h cdn.test -p {secure} --tls --cacert {certificate} get key") == "value\n"
    assert "ATTACK" not in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_mariadb(home, neighbour, tmp_path, certificate):
    port = free_port()
    (tmp_path / "data").mkdir()
    options = f"--no-defaults --user=root --skip-grant-tables --bind-address=127.0.0.1 --port={port}".split()
    options += f"--datadir={tmp_path}/data", "--socket=socket", f"--ssl-cert={certificate}"
    with serving(port, "/usr/sbin/mariadbd", *options, f"--ssl-key={certificate.with_suffix('.key')}"):
        guest = neighbour(home.create(f"--allow=cdn.test:{port}"))
        for tls in "--skip-ssl", f"--ssl-ca={certificate} --ssl-verify-server-cert":
            assert guest(f"mariadb --no-defaults -h cdn.test -P {port} {tls} -Ne 'select 6 * 7'") == "42\n"


@pytest.mark.slow
def test_postgresql(home, neighbour, certificate):
    programs = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not programs:
        pytest.skip("PostgreSQL is not installed, and installing it would start it on this host")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "nobody")
        as_nobody = {"user": "nobody", "cwd": folder}
        subprocess.run([programs, "-N", "-Atrust", "-Uuser", "data"], check=True, **as_nobody)
        for source, name in (certificate, "server.crt"), (certificate.with_suffix(".key"), "server.key"):
            shutil.chown(shutil.copy(source, f"{folder}/data/{name}"), "nobody")
        with serving(
            port, programs.with_name("postgres"), "-Ddata", "-l", f"-p{port}", "-k", folder, **as_nobody
        ):
            guest = neighbour(home.create(f"--allow=cdn.test:{port}"))
            for mode in "verify-full", "disable":
                target = f"host=cdn.test port={port} user=user dbname=postgres sslmode={mode}"
                assert guest(f"psql '{target} sslrootcert={certificate}' -Atc 'select 6 * 7'") == "42\n"
