"""HTTP/1.1 and HTTP/2 through the gateway, held against nginx."""

import hashlib
import itertools
import random
import time

import pytest

from harness.peers import PEERS, nginx
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

ANY_MIX = pytest.mark.parametrize(
    ("client", "upstream"),
    list(itertools.product(["1.1", "2"], repeat=2)),
    ids=lambda version: f"http{version}",
)


def with_secret(home, port, token):
    home("secret", "set", "TOKEN", f"--to=api.test:{port}", input=token)
    return home.create(f"--allow=api.test:{port}", "--secret=TOKEN")


@ANY_MIX
def test_either_version_on_either_side(home, tmp_path, certificate, token, client, upstream):
    data = random.Random(4).randbytes(3_000_000)
    with nginx(
        tmp_path, certificate, token, http2=upstream == "2", more="location /none { return 204; }"
    ) as server:
        (server.files / "down").write_bytes(data)
        url, curl = (
            f"https://api.test:{server.port}",
            f"-sf --http{client} -w '%{{http_version}} %{{http_code}} '",
        )
        requests = (
            f"-o got {url}/down",
            f"-Io head {url}/down",
            f"{url}/none",
            f"-T got {url}/sized",
            f"-T - {url}/stream",
        )
        output = with_secret(home, server.port, token)(
            f"seq 99999 | curl {' --next '.join(f'{curl} {r}' for r in requests)}; sha256sum got; cat head"
        )
    assert output.split()[:11] == [
        *(word for status in ("200", "200", "204", "201", "201") for word in (client, status)),
        hashlib.sha256(data).hexdigest(),
    ]
    assert "content-length: 3000000" in output.lower()
    assert (server.files / "sized").read_bytes() == data and (server.files / "stream").read_text().endswith(
        "\n99999\n"
    )
    assert {(seen["connection"], seen["server_protocol"][5]) for seen in server.requests()} == {
        (server.requests()[0]["connection"], upstream[0])
    }


@ANY_MIX
def test_many_at_once_and_a_server_that_keeps_closing(
    home, tmp_path, certificate, token, neighbour, client, upstream
):
    with nginx(tmp_path, certificate, token, http2=upstream == "2", more="keepalive_requests 170;") as server:
        (server.files / "note").write_text("x" * 20_000 + "\n")
        sandbox = with_secret(home, server.port, token)
        parallel = f"--http{client} --parallel --parallel-max 100 -o /dev/null"
        parallel += " -w '%{http_code} %{size_download}\\n'"
        output = neighbour(sandbox)(f"curl -s {parallel} 'https://api.test:{server.port}/note?[1-2000]'")
    assert output.splitlines() == ["200 20001"] * 2000
    assert len(sandbox.audit(kind="response", status=200)) == 2000
    assert not any("error" in record for record in sandbox.audit())
    assert home.json("audit", sandbox.id, "--verify")["intact"]


@ANY_MIX
@pytest.mark.parametrize("mebibytes", [64, pytest.param(1024, marks=pytest.mark.slow)])
def test_large_bodies_leave_the_gateways_memory_flat(
    home, tmp_path, certificate, token, neighbour, client, upstream, mebibytes
):
    with nginx(tmp_path, certificate, token, http2=upstream == "2") as server:
        sandbox = with_secret(home, server.port, token)
        guest, curl = neighbour(sandbox), f"curl -sf --http{client} https://api.test:{server.port}/file"
        guest(f"echo | {curl} -T -")
        before = sandbox.gateway.peak_memory()
        guest(f"head -c {mebibytes}M /dev/zero | {curl} -T -")
        assert guest(f"{curl} | (sleep 1; wc -c)") == f"{mebibytes << 20}\n"
    (server.files / "file").unlink()
    assert sandbox.gateway.peak_memory() - before < 16 << 20


@pytest.mark.slow
def test_a_reply_may_be_long_in_coming(home, https, token, neighbour):
    """Longer than any idle limit of the gateway's."""
    https.routes["/"] = lambda handler: (time.sleep(200), handler.reply(200, b"late\n"))
    curl = f"curl -s https://api.test:{https.port}"
    assert (
        neighbour(with_secret(home, https.port, token))(f"{curl} --http2 & {curl} --http1.1; wait")
        == "late\n" * 2
    )


def ambiguous_requests():
    rng = random.Random(5)
    smuggled = b"GET /private/smuggled HTTP/1.1\r\nHost: api.test\r\n\r\n"
    size, chunked = b"%d" % len(smuggled), b"0\r\n\r\n" + smuggled
    pieces = [
        b"/",
        b"//",
        b"..",
        b".",
        b"%2e",
        b"%2E%2e",
        b"%2f",
        b"%5c",
        b"\\",
        b";",
        b"%252e",
        b"%00",
        b"%3f",
        b"%20",
    ]
    pieces += [b"/../", b"/a/", b"private", b"public", b"%70rivate", b"?", b"#", b"%", b"\xc0\xae", b"%0d%0a"]
    for _ in range(1200):
        yield b"GET /public/%s HTTP/1.1\r\nHost: api.test\r\n\r\n" % b"".join(
            rng.choices(pieces, k=rng.randint(1, 6))
        )

    lines = [
        b"GET /public/a HTTP/1.1",
        b"POST /public/a HTTP/1.1",
        b"POST /public/a HTTP/1.0",
        b"POST  /public/a HTTP/1.1",
    ]
    lines += [
        b"POST http://api.test/public/a HTTP/1.1",
        b"POST http://other.test/public/a HTTP/1.1",
        b"POST /public/a\tHTTP/1.1",
    ]
    fields = [
        b"Content-Length: " + value
        for value in (size, b"0", b"+" + size, b"0" + size, size + b", 0", b"0x10", b"5")
    ]
    fields += [
        b"Transfer-Encoding" + value
        for value in (b": chunked", b" : chunked", b": identity", b":\tChunked", b": chunked, gzip")
    ]
    fields += [
        b"Transfer_Encoding: chunked",
        b"Content_Length: 0",
        b"X: a\r\n Transfer-Encoding: chunked",
        b"X: a\rContent-Length: 0",
    ]
    fields += [
        b"X: a\nContent-Length: 0",
        b"Connection: Content-Length, Host",
        b"Host: other.test",
        b"Upgrade: h2c",
        b"X: 1",
    ]
    bodies = [
        smuggled,
        chunked,
        b"5;x\nabcde\r\n" + chunked,
        b"1 \r\na\r\n" + chunked,
        b"0\r\nHost: other.test\r\n\r\n",
        b"",
    ]
    for _ in range(1200):
        yield b"\r\n".join(
            [
                rng.choice(lines),
                b"Host: api.test",
                *rng.sample(fields, rng.randint(0, 2)),
                b"",
                rng.choice(bodies),
            ]
        )


def test_nginx_reads_just_the_requests_that_were_judged(home, tmp_path, neighbour):
    with nginx(tmp_path, more="return 200; ignore_invalid_headers off; underscores_in_headers on;") as server:
        sandbox = home.create_with(
            allow=[{"host": f"api.test:{server.port}", "paths": ["/public/**"]}],
            deny=[{"host": "api.test", "paths": ["/**/private/**"]}],
        )
        neighbour(sandbox).python(f"""
import contextlib, socket
address = socket.gethostbyname("api.test")
for request in {list(ambiguous_requests())!r}:
    with socket.create_connection((address, {server.port})) as connection, contextlib.suppress(OSError):
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        connection.makefile("rb").read()
""")
        judged = sandbox.audit(kind="request", verdict="allow")
        seen = wait_for(lambda: len(found := server.requests()) >= len(judged) and found, "nginx's log")
    assert len(judged) > 500 and len(sandbox.audit(kind="request", verdict="deny")) > 500
    assert sorted(
        request["request"].partition("?")[0].removesuffix(" HTTP/1.1") for request in seen
    ) == sorted(f"{record['method']} {record['path']}" for record in judged)
    for request in (request for request in seen if request["status"] == "200"):
        segments = request["uri"].split("/")
        assert segments[1] == "public" and "private" not in segments and request["host"] == "api.test"


def test_malformed_http2_reaches_no_upstream(home, https, neighbour):
    output = neighbour(home.create(f"--allow=api.test:{https.port}")).python(
        f"""
import h2.config, h2.connection, h2.events, socket, ssl, time
context = ssl.create_default_context()
context.set_alpn_protocols(["h2"])
def attempt(path="/", method="GET", authority="api.test", more=(), body=None, pause=0):
    settings = h2.config.H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
    connection = h2.connection.H2Connection(settings)
    connection.initiate_connection()
    head = [(":method", method), (":scheme", "https"), (":authority", authority), (":path", path), *more]
    connection.send_headers(1, head, end_stream=body is None)
    early = connection.data_to_send() if pause else b""
    if body is not None:
        connection.send_data(1, body, end_stream=True)
    plain = socket.create_connection(("api.test", {https.port}))
    with context.wrap_socket(plain, server_hostname="api.test") as tls:
        tls.sendall(early)
        time.sleep(pause)
        tls.sendall(connection.data_to_send())
        while data := tls.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    return dict(event.headers)[b":status"] == b"200"
                if isinstance(event, (h2.events.StreamReset, h2.events.ConnectionTerminated)):
                    return False
smuggled = b"GET /smuggled HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n"
print(any([
    attempt(authority="other.test"),
    attempt(more=[("host", "other.test")]),
    attempt(path="/a HTTP/1.1\\r\\nX:"),
    attempt(path="/a b"),
    attempt(path="https://other.test/"),
    attempt(method="GET /a"),
    attempt(method="CONNECT"),
    attempt(more=[("x", "a\\r\\nhost: other.test")]),
    attempt(more=[("x:y", "a")]),
    attempt(method="POST", more=[("transfer-encoding", "chunked")], body=b"0\\r\\n\\r\\n" + smuggled),
    attempt(method="POST", more=[("content-length", "0")], body=smuggled),
    attempt(method="POST", more=[("content-length", "0")], body=smuggled, pause=0.5),
    attempt(method="POST", more=[("content-length", "9")]),
]), attempt(path="/fine", more=[("cookie", "a=1"), ("cookie", "b=2"), ("content-length", "0")], body=b""))
""",
        PEERS / "host",
    )
    assert output == "False True\n"
    assert [(seen.path, seen.headers["Cookie"]) for seen in https.requests] == [("/fine", "a=1; b=2")]


def test_a_client_that_ends_tls_after_its_request_gets_the_answer_and_the_end(home, https, token, neighbour):
    answer = neighbour(with_secret(home, https.port, token)).python(f"""
import contextlib, socket, ssl
plain = socket.create_connection(("api.test", {https.port}))
tls = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test")
tls.sendall(b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n")
tls.setblocking(False)
with contextlib.suppress(ssl.SSLWantReadError):
    tls.unwrap()
tls.settimeout(100)
with contextlib.suppress(ssl.SSLZeroReturnError):
    while piece := tls.recv(4096):
        print(piece.decode(), end="")
""")
    assert answer.endswith("hello\n")
