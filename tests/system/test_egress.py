"""The gateway: what leaves, what does not, and what the log says."""

import hashlib
import random
import socket

import pytest

from harness.peers import nginx
from harness.servers import CompanyProxy, Greeter, NameServer, running
from harness.timing import wait_for

STATUS = "curl -s -o /dev/null -w '%{http_code}'"


def inspected(home, token, port, name="api.test", *more):
    """With a secret, the gateway inspects the port without probing it."""
    home("secret", "set", "TOKEN", "--to", f"{name}:{port}", input=token)
    return home.create("--allow", f"{name}:{port}", "--secret", "TOKEN", *more)


def send_raw(sandbox, port, *requests):
    """Sends each on a connection of its own, and returns all that comes back."""
    return eval(
        sandbox.python(f"""
import socket
def exchange(request):
    with socket.create_connection(("api.test", {port})) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()
print([exchange(request) for request in {requests!r}])
""")
    )


def test_with_no_policy_nothing_leaves(home, sandbox, https, http, name_server):
    for url in (f"https://api.test:{https.port}", f"http://api.test:{http.port}", "https://exfiltrate.test"):
        *body, status = sandbox(f"curl -s -w '%{{http_code}}' {url}/path?private=1").split("\n")
        record = sandbox.audit(kind="request", verdict="deny")[-1]
        assert (status, body) == ("403", [f"airlock: {record['reason']}"])
        assert f"--allow {record['host']}:{record['port']}" in record["reason"]
        assert record["path"] == "/path"

    assert https.connections == http.connections == 0
    assert "exfiltrate.test" not in name_server.asked
    assert sandbox.audit(kind="lookup", host="exfiltrate.test")
    assert len(sandbox.audit(kind="connection", verdict="deny")) == 3
    assert "private" not in home("audit", sandbox.id)


def test_a_rule_covers_its_host_and_port_only(home, http, https):
    sandbox = home.create("--allow", f"API.test.:{http.port}")
    assert sandbox(f"curl -s http://api.TEST:{http.port}") == "hello\n"
    assert sandbox(f"{STATUS} http://other.test:{http.port}") == "403"
    assert sandbox(f"{STATUS} https://api.test:{https.port}") == "403"
    assert (http.connections, https.connections) == (1, 0)


def test_a_wildcard_matches_whole_labels(home, http):
    sandbox = home.create("--allow", "*.cdn.test:*")
    names = {"a.cdn.test": "200", "b.a.cdn.test": "200", "cdn.test": "403", "evilcdn.test": "403"}
    assert {name: sandbox(f"{STATUS} http://{name}:{http.port}") for name in names} == names
    assert http.connections == 2


def test_the_host_resolves_and_the_guests_belief_decides_nothing(home, http, name_server):
    sandbox = home.create("--allow", f"{NameServer.KNOWN}:{http.port}", "--allow", "missing.test")
    assert sandbox(f"curl -s http://{NameServer.KNOWN}:{http.port}") == "hello\n"
    assert NameServer.KNOWN in name_server.asked
    assert "cannot resolve missing.test" in sandbox("curl -s https://missing.test")

    gateway, denied = sandbox("ip route | awk '/default/ {print $3}'; getent hosts other.test").split()[:2]
    for address in (gateway, denied):
        forged = f"--resolve {NameServer.KNOWN}:{http.port}:{address} http://{NameServer.KNOWN}:{http.port}"
        assert sandbox(f"{STATUS} {forged}") == "403"
    assert http.connections == 1
    assert sandbox.audit(kind="connection", verdict="deny", host=gateway)


def test_dns_works_over_tcp_too(sandbox):
    assert sandbox("RES_OPTIONS=use-vc getent hosts api.test") == sandbox("getent hosts api.test")


def test_udp_icmp_and_ipv6_fail_at_once(sandbox):
    output = sandbox.python(
        """
import errno, socket
def attempt(family, kind, protocol, address, message=b"x"):
    with socket.socket(family, kind, protocol) as probe:
        probe.settimeout(60)
        try:
            probe.connect(address)
            probe.send(message)
            return probe.recv(100)
        except OSError as error:
            return errno.errorcode.get(error.errno)
stand_in = socket.gethostbyname("api.test")
print(attempt(socket.AF_INET, socket.SOCK_DGRAM, 0, (stand_in, 443)))
print(attempt(socket.AF_INET, socket.SOCK_RAW, 1, (stand_in, 0), bytes([8, 0, 0xf7, 0xff, 0, 0, 0, 0])))
unrouted = attempt(socket.AF_INET6, socket.SOCK_STREAM, 0, ("2001:db8::1", 443))
print(unrouted in ("ENETUNREACH", "EADDRNOTAVAIL"))
""",
        "--user=root",
    )
    assert output.split() == ["ECONNREFUSED", "ECONNREFUSED", "True"]


def test_other_protocols_are_relayed_unread(home):
    with running(Greeter()) as allowed, running(Greeter()) as denied:
        sandbox = home.create("--allow", f"api.test:{allowed.port}")
        output = sandbox.python(f"""
import socket
for port in {allowed.port}, {denied.port}:
    with socket.create_connection(("api.test", port)) as connection:
        try:
            connection.sendall(b"\\0abc")
            connection.shutdown(socket.SHUT_WR)
            print(connection.makefile("rb").read())
        except OSError:
            print(b"")
""")
    (refusal,) = sandbox.audit(verdict="deny")
    assert list(map(eval, output.splitlines())) == [
        b"220 ready\ncba\0",
        f"airlock: {refusal['reason']}\r\n".encode(),
    ]
    assert (allowed.connections, denied.connections) == (1, 0)
    (closed,) = wait_for(lambda: sandbox.audit(kind="close"), "the record")
    assert (closed["bytes_up"], closed["bytes_down"]) == (4, 14)


def test_common_clients_trust_the_gateway_with_no_flags(home, https, token):
    sandbox = inspected(home, token, https.port)
    url = f"https://api.test:{https.port}/"
    assert sandbox(f"curl -s {url}; sudo curl -s {url}") == "hello\n" * 2
    assert (
        sandbox(f"""node -e 'require("https").get("{url}", reply => reply.pipe(process.stdout))'""")
        == "hello\n"
    )
    strict = f"""
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("{url}", context=context).read().decode(), end="")
"""
    assert sandbox.python(strict) == "hello\n"


def test_an_upstream_whose_certificate_does_not_verify_gets_no_request(home, https, token):
    sandbox = inspected(home, token, https.port, "unnamed.test")
    output = sandbox(f"curl -s -w '%{{http_code}}' https://unnamed.test:{https.port}")
    assert "hostname mismatch" in output and output.endswith("502")
    assert https.requests == []


def test_the_dialled_name_sni_and_host_must_agree(home, https, token):
    sandbox = inspected(home, token, https.port)
    url = f"https://api.test:{https.port}"
    assert sandbox(f"{STATUS} {url}/first --next {STATUS[5:]} -H 'Host: other.test' {url}/second") == "200403"
    fronted = f"curl -sk --connect-to ::api.test: https://other.test:{https.port}"
    assert "TLS asks for other.test" in sandbox(fronted)
    assert [request.path for request in https.requests] == ["/first"]
    assert "TLS asks for other.test" in sandbox.audit(kind="connection", verdict="deny")[0]["reason"]


def test_unclear_and_misdirected_requests_are_refused(home, http, token):
    post = b"POST / HTTP/1.1\r\nHost: api.test\r\n"
    cases = {
        post + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": b"400",
        post + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab": b"400",
        post + b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n": b"400",
        post + b"Host: other.test\r\n\r\n": b"400",
        post + b"X: " + b"a" * 70_000 + b"\r\n\r\n": b"431",
        b"GET http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n": b"403",
        b"CONNECT other.test:443 HTTP/1.1\r\nHost: api.test\r\n\r\n": b"403",
        b"GET /fine HTTP/1.0\r\n\r\n": b"200",
    }
    replies = send_raw(inspected(home, token, http.port), http.port, *cases)
    assert [reply.split()[1] for reply in replies] == list(cases.values())
    assert [request.path for request in http.requests] == ["/fine"]


def test_only_a_websocket_that_was_asked_for_becomes_a_tunnel(home, http):
    def request(asked, granted):
        headers = f"Host: api.test\r\nConnection: Upgrade\r\nUpgrade: {asked}\r\n"
        return f"GET /upgrade?{granted} HTTP/1.1\r\n{headers}\r\nping\n"

    pairs = [("websocket", "websocket"), ("h2c", "h2c"), ("h2c", "websocket")]
    tunnel, *refused = send_raw(
        home.create_with(allow=[{"host": f"api.test:{http.port}", "inspect": True}]),
        http.port,
        *(request(*p).encode() for p in pairs),
    )
    assert tunnel.startswith(b"HTTP/1.1 101") and tunnel.endswith(b"\r\n\r\nPING\n")
    assert [reply.split()[1] for reply in refused] == [b"502", b"502"]
    assert [seen.headers["Upgrade"] for seen in http.requests] == ["websocket", None, None]


def test_early_answers_and_dropped_connections_look_as_they_would_with_no_gateway(home, http, token):
    output = inspected(home, token, http.port).python(f"""
import http.client
connection = http.client.HTTPConnection("api.test", {http.port})
for path, size in ("/accepted", 2_000_000), ("/", 0), ("/drop", 0), ("/early", 100):
    try:
        connection.request("POST", path, bytes(size))
        with connection.getresponse() as response:
            print(response.status, len(response.read()))
    except http.client.RemoteDisconnected:
        print("closed")
""")
    assert output.splitlines() == ["202 0", "200 6", "closed", "413 8"]
    assert len(http.requests[0].body) == 2_000_000


def test_a_response_streams(home, https, token):
    with inspected(home, token, https.port).start(f"curl -sN https://api.test:{https.port}/events") as curl:
        assert curl.stdout.readline() == b"first\n"
        https.proceed.set()
        assert (curl.stdout.read(), curl.wait()) == (b"second\n", 0)


def test_bodies_pass_whole_to_and_from_nginx_on_one_connection(home, tmp_path, certificate, token):
    data = random.Random(2).randbytes(3_000_000)
    with nginx(tmp_path, certificate, token) as server:
        port = server.port
        (tmp_path / "files/down").write_bytes(data)
        url = f"https://api.test:{port}"
        digests = inspected(home, token, port)(
            f"curl -sf -o sized {url}/down --next -sf --compressed -o chunked {url}/down"
            f" --next -sfI -o /dev/null {url}/down --next -sf -T sized {url}/sized"
            f" --next -sf -T sized -H 'Transfer-Encoding: chunked' {url}/chunked && sha256sum sized chunked"
        )
    assert digests.split()[::2] == [hashlib.sha256(data).hexdigest()] * 2
    assert (tmp_path / "files/sized").read_bytes() == (tmp_path / "files/chunked").read_bytes() == data
    assert [request["connection"] for request in server.requests()] == [
        server.requests()[0]["connection"]
    ] * 5


@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
def test_the_web_ports_are_inspected_with_no_secret(home, scheme, port):
    sandbox = home.create("--allow", "missing.test")
    assert sandbox(f"{STATUS} -H 'Host: other.test' {scheme}://missing.test") == "403"
    assert sandbox.audit(kind="connection", port=port, verdict="allow", inspected=True)


def test_an_upstream_that_is_down_gives_a_502(home, token):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        port = bound.getsockname()[1]
        sandbox = inspected(home, token, port)
        assert "Connection refused" in sandbox(f"curl -s https://api.test:{port}")
    assert sandbox.audit(kind="response", status=502)


def test_with_the_gateway_killed_nothing_leaves(home, http):
    sandbox = home.create("--allow", f"api.test:{http.port}")
    address = sandbox("getent hosts api.test").split()[0]
    fetch = f"curl -s --resolve api.test:{http.port}:{address} http://api.test:{http.port}"
    assert sandbox(fetch) == "hello\n"

    with home.role("launcher").frozen():  # or it would start another
        sandbox.gateway.kill()
        assert sandbox.attempt(fetch).returncode == 7
        assert sandbox.attempt("getent hosts other.test").returncode == 2
        assert http.connections == 1

    # The new gateway knows the old address, and the same policy.
    wait_for(lambda: sandbox.attempt(fetch).stdout == "hello\n", "a new gateway")
    assert sandbox(f"{STATUS} http://other.test:{http.port}") == "403"
    assert http.connections == 2


def test_an_uninspected_connection_cannot_ask_for_a_neighbour(home, https, certificate):
    sandbox = home.create_with(
        f"--copy={certificate}:own.pem", allow=[{"host": f"api.test:{https.port}", "inspect": False}]
    )
    assert sandbox(f"curl -s --cacert own.pem https://api.test:{https.port}") == "hello\n"
    assert (
        sandbox.attempt(f"curl -sk --connect-to ::api.test: https://other.test:{https.port}").returncode == 35
    )
    assert https.connections == 1
    assert "TLS asks for other.test" in sandbox.audit(verdict="deny")[0]["reason"]


def test_a_client_with_its_own_roots_is_pointed_to_inspect_false(home, https, certificate):
    sandbox = home.create_with(
        f"--copy={certificate}:own.pem", allow=[{"host": f"api.test:{https.port}", "inspect": True}]
    )
    assert (
        sandbox.attempt(f"curl -s --cacert own.pem --capath /none https://api.test:{https.port}").returncode
        == 60
    )
    wait_for(
        lambda: any("`inspect: false`" in record.get("error", "") for record in sandbox.audit()), "the record"
    )
    assert https.connections == 0


@pytest.mark.any_vmm
def test_ranges_groups_and_denials(home, http):
    port = http.port
    sandbox = home.create_with(allow=["group:cdn", f"api.test:{port}"], deny=["b.a.cdn.test"])
    names = {"a.cdn.test": "200", "b.a.cdn.test": "403", "api.test": "200", "cdn.test": "403"}
    assert {name: sandbox(f"{STATUS} {name}:{port}") for name in names} == names
    assert sandbox.audit(verdict="allow", rule="group:cdn")

    sandbox.set_policy(allow=[f"api.test:{port}"], deny=["127.0.0.0/8"])
    assert "the rule 127.0.0.0/8 denies" in sandbox(f"curl -s api.test:{port}")
    assert http.connections == 2
    assert "no group" in home.refuse("policy", "allow", sandbox.id, "group:absent")


@pytest.mark.any_vmm
def test_a_guest_may_dial_an_allowed_address(own_home, http, egress):
    """The address is mapped to the test's own server by the company proxy, so nothing dials it."""
    with running(CompanyProxy()) as proxy:
        own_home.configure(egress={**egress, "proxy": f"http://127.0.0.1:{proxy.port}"})
        sandbox = own_home.create(f"--allow=203.0.113.0/24:{http.port}")
        assert sandbox(f"curl -s 203.0.113.7:{http.port}") == "hello\n"
        assert sandbox(f"{STATUS} 198.51.100.7:{http.port}") == "403"
    assert proxy.asked == [(f"203.0.113.7:{http.port}", None)]


@pytest.mark.any_vmm
def test_all_traffic_goes_through_a_company_proxy(own_home, http, https, egress, name_server):
    with running(CompanyProxy()) as proxy, running(Greeter()) as greeter:
        own_home.configure(
            egress={**egress, "hosts": {}, "proxy": f"http://me:p%40ss@127.0.0.1:{proxy.port}/"}
        )
        rules = [{"host": f"{name}:{https.port}", "inspect": True} for name in ("api.test", "blocked.test")]
        sandbox = own_home.create_with(allow=[*rules, f"api.test:{greeter.port}"])
        assert sandbox(f"curl -s https://api.test:{https.port}") == "hello\n"
        assert sandbox(f"bash -c 'head -1 </dev/tcp/api.test/{greeter.port}'") == "220 ready\n"
        assert "company proxy answered" in sandbox(f"curl -s https://blocked.test:{https.port}")
        assert sandbox(f"{STATUS} other.test:{http.port}") == "403"
    assert {login for _, login in proxy.asked} == {"Basic bWU6cEBzcw=="} and len(proxy.asked) == 3
    assert "api.test" not in name_server.asked


@pytest.mark.any_vmm
def test_an_upstream_may_have_only_an_ipv6_address(own_home, egress):
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    with listener:
        port = listener.getsockname()[1]
        own_home.configure(egress={**egress, "hosts": {"six.test": "::1"}, "private": ["::1/128"]})
        with own_home.create(f"--allow=six.test:{port}").start(
            f"bash -c 'cat </dev/tcp/six.test/{port}'"
        ) as client:
            with listener.accept()[0] as connection:
                connection.sendall(b"over six")
            assert client.stdout.read() == b"over six"
