"""A method that a request's body names in `_method`."""

import gzip
import subprocess
import zlib

import brotli
import pytest
import zstandard

from harness.host import free_port
from harness.peers import is_listening, started
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

LIMIT = 32 << 20
FORM, JSON = "application/x-www-form-urlencoded", "application/json"
PARTS = "multipart/form-data; boundary=B"


def part(head, value):
    return f"--B\r\n{head}\r\n\r\n{value}\r\n--B--\r\n".encode()


@pytest.fixture
def post(tmp_path):
    """Posts a body with curl, and returns the answer."""

    def send(guest, url, body, kind=FORM, options=""):
        (tmp_path / "body").write_bytes(body)
        return guest(f"curl -s -H 'Content-Type: {kind}' {options} --data-binary @{tmp_path}/body {url}")

    return send


def no_deleting(home, port, action="deny"):
    rule = {"host": f"api.test:{port}", "methods": ["DELETE"], "paths": ["/items/**"]}
    return home.create_with(allow=[f"api.test:{port}"], **{action: [rule]})


def test_a_denied_method_in_a_body_is_refused_however_that_is_sent(home, neighbour, https, post):
    sandbox = no_deleting(home, https.port)
    guest, url = neighbour(sandbox), f"https://api.test:{https.port}/items/1"
    codings = {
        "gzip": gzip.compress,
        "deflate": zlib.compress,
        "br": brotli.compress,
        "zstd": zstandard.compress,
    }
    ways = [
        "--http2",
        "--http1.1",
        "--http1.1 -H Transfer-Encoding:chunked",
        "--http1.1 -H Expect:100-continue",
    ]

    def requests(method):
        form = f"a={'x' * 200_000}&%5Fmethod={method}&b=1".encode()
        yield from ((form, FORM, way) for way in ways)
        yield from ((code(form), FORM, f"-H Content-Encoding:{name}") for name, code in codings.items())
        yield form, "", ""
        yield part('Content-Disposition: form-data; name="_method"', method), PARTS, ""
        yield f'{{"\\u005fmethod": "{method}"}}'.encode(), JSON, ""

    for request in requests("delete"):
        assert "names a method in `_method`" in post(guest, url, *request), request[1:]
    assert https.connections == 0
    assert all("DELETE" in record["rule"] for record in sandbox.audit(verdict="deny"))
    for request in requests("patch"):
        assert post(guest, url, *request) == "hello\n"
        assert https.requests[-1].body == request[0]


def test_a_body_past_the_limit_is_refused_only_where_its_method_matters(home, neighbour, http, post):
    guest, site = neighbour(no_deleting(home, http.port)), f"http://api.test:{http.port}"
    full = b"a=" + b"x" * (LIMIT - 2)
    for options in "", "-H Transfer-Encoding:chunked":
        assert "exceeds 32 MiB" in post(guest, f"{site}/items/1", full + b"x", FORM, options)
    bomb = gzip.compress(full + b"x", 1)
    assert "when decompressed" in post(guest, f"{site}/items/1", bomb, FORM, "-H Content-Encoding:gzip")
    assert http.connections == 0

    assert post(guest, f"{site}/items/1", full) == "hello\n"
    assert post(guest, f"{site}/items/1", full + b"x", "application/octet-stream") == "hello\n"
    assert post(guest, f"{site}/uploads", full + b"&_method=DELETE") == "hello\n"


def test_bodies_that_are_held_share_a_limit(home, neighbour, http):
    output = neighbour(no_deleting(home, http.port)).python(f"""
import select, socket
head = b"POST /items/1 HTTP/1.1\\r\\nHost: api.test\\r\\nContent-Length: {LIMIT}\\r\\n\\r\\n"
held = [socket.create_connection(("api.test", {http.port})) for _ in range(5)]
for connection in held:
    connection.sendall(head + bytes({LIMIT - 1000}))
print(select.select(held, [], [])[0][0].makefile().read())
""")
    assert "128 MiB of such bodies" in output and http.connections == 0


def test_an_approval_shows_the_method_and_no_standing_answer_covers_it(home, neighbour, http):
    guest = neighbour(
        home.create_with(ask=[{"host": f"api.test:{http.port}", "methods": ["POST", "DELETE"]}])
    )
    for body, overrides, answer in ("a=1", [], "approve"), ("_method=delete", ["DELETE"], "refuse"):
        with guest.start(f"curl -sd {body} api.test:{http.port}") as client:
            (held,) = wait_for(lambda: home.json("approvals"), "the question")
            assert (held["overrides"], held["body"]) == (overrides, body)
            home(answer, held["id"], "--task")
            client.communicate()
    assert [seen.body for seen in http.requests] == [b"a=1"]


def test_a_new_rule_cuts_a_body_that_is_going_out_unread(home, neighbour, http):
    host = f"api.test:{http.port}"
    sandbox = home.create_with(allow=[host])
    curl = f"curl -s -XPOST -H Expect: -H Content-Type:{FORM} -T- {host}"
    with neighbour(sandbox).start(curl, stdin=subprocess.PIPE) as client:
        print("a=1&", end="", file=client.stdin, flush=True)  # newer curls send nothing before that
        wait_for(lambda: sandbox.audit(kind="request", verdict="allow"), "the request")
        sandbox.set_policy(allow=[host], deny=[{"host": host, "methods": ["DELETE"]}])
        assert "must now be checked" in client.communicate("_method=DELETE")[0]
    assert http.requests == []


RACK = """
app = Rack::MethodOverride.new(->(env) { [200, {}, [env["REQUEST_METHOD"]]] })
Rack::Handler::WEBrick.run(app, Host: "127.0.0.1", Port: ARGV[0].to_i)
"""


@pytest.mark.slow
def test_whatever_rack_takes_for_a_delete_is_refused(home, neighbour, post):
    requests = [
        (b"_method=delete", ""),
        (b"a=1&%5fm%65thod=DELETE\0", FORM),
        (b"[_method]=DELETE", FORM),
        (b"_method=DELETE", "multipart/form-data"),
        (part("Content-ID: _method", "DELETE"), "multipart/related; boundary=B"),
        (part('Content-Disposition: form-data; name="a"; name="\\_method"', "DELETE"), PARTS),
        (part("X: Content-Disposition: a; name=_method", "DELETE"), PARTS),
    ]
    port = free_port()
    with started("ruby", "-rrack", "-e", RACK, port):
        wait_for(lambda: is_listening(port), "Rack")
        guest = neighbour(no_deleting(home, port))
        for request in requests:
            assert post(guest, f"api.test:{port}/elsewhere", *request) == "DELETE", request
            assert post(guest, f"api.test:{port}/items/1", *request).startswith("airlock: "), request
        assert post(guest, f"api.test:{port}/items/1", b"_method=put") == "PUT"
