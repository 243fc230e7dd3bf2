"""Reaching a guest's ports from outside."""

import asyncio
import http.client
import json
import random
import select
import socket
from urllib.parse import quote, urlsplit

import pytest
from websockets.legacy.client import connect as connect_websocket

from harness.api import Api
from harness.timing import seconds

pytestmark = pytest.mark.also_on_fleet

# On the guest's loopback. It answers with the request that it saw, and echoes one WebSocket message.
SERVICE = r"""
import base64, hashlib, socket, threading
def serve(connection):
    stream = connection.makefile("rb")
    head = b"".join(iter(stream.readline, b"\r\n"))
    fields = dict(line.lower().split(b": ", 1) for line in head.splitlines()[1:])
    if b"upgrade" in fields:
        key = next(line.split()[1] for line in head.splitlines() if line.startswith(b"Sec-WebSocket-Key"))
        accept = base64.b64encode(hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
        connection.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                           b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n")
        length, mask = stream.read(2)[1] & 127, stream.read(4)
        text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(stream.read(length)))
        connection.sendall(bytes([0x81, length]) + text.upper() + b"\x88\x00")
    else:
        seen = head + b"\n" + stream.read(int(fields.get(b"content-length", 0)))
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(seen) + seen)
    if b"linger" in fields:
        connection.shutdown(socket.SHUT_WR)
        with open("lingered", "wb") as file:
            file.write(stream.read())
    stream.close()
    connection.close()
listener = socket.create_server(("127.0.0.1", 8000))
print(flush=True)
while True:
    threading.Thread(target=serve, args=listener.accept()[:1]).start()
"""

REVERSER = """
import socket
listener = socket.create_server(("::1", 9000), family=socket.AF_INET6)
print(flush=True)
with listener.accept()[0] as connection:
    connection.sendall(connection.makefile("rb").read()[::-1])
"""


def start_service(home, sandbox, source):
    pid = home("exec", sandbox.id, "--detach", "--", "python3", "-c", source).strip()
    with home.start("logs", sandbox.id, pid, "--follow") as logs:
        assert logs.stdout.readline() == b"\n", logs.stderr.read()
        logs.kill()


@pytest.fixture
def web(home, sandbox):
    start_service(home, sandbox, SERVICE)
    return json.loads(home("port", sandbox.id, 8000, "--json"))


def fetch(url, method="GET", body=None, **headers):
    """Every *.localhost is this machine."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection("127.0.0.1", parts.port, timeout=seconds(60))
    fields = {"Host": parts.netloc} | {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, url.split(parts.netloc)[1], body, fields)
    with connection.getresponse() as response:
        return response.status, response.headers, response.read()


def test_the_proxy_needs_the_ports_own_token_and_keeps_it_from_the_guest(home, sandbox, web):
    url, token = web["url"], web["token"]
    other = json.loads(home("port", sandbox.id, 8001, "--json"))
    assert fetch(url)[0] == fetch(url, Airlock_Token=other["token"])[0] == 401
    assert fetch(other["url"], Airlock_Token=other["token"])[0] == 502

    data = random.Random(8).randbytes(1_000_000)
    status, _, seen = fetch(url + "a?b", "POST", data, Airlock_Token=token, Authorization="Bearer alk_1234")
    assert status == 200 and seen.startswith(b"POST /a?b HTTP/1.1") and seen.endswith(data)
    assert token.encode() not in seen and b"alk_" not in seen[:1000]

    status, headers, _ = fetch(web["link"] + "&page=2")
    assert (status, headers["Location"]) == (303, "/?page=2") and "HttpOnly" in headers["Set-Cookie"]
    cookie = f"mine=1; {headers['Set-Cookie'].split(';')[0]}"
    status, _, seen = fetch(url, Cookie=cookie)
    assert status == 200 and b"Cookie: mine=1\r\n" in seen
    assert fetch(url, Cookie=cookie, Origin=other["url"].rstrip("/"))[0] == 401

    # Pages never share an origin with the API, in either direction.
    assert fetch(url + "healthz", Airlock_Token=token)[2].startswith(b"GET /healthz")
    api = f"http://127.0.0.1:{urlsplit(url).port}"
    assert fetch(f"{api}/v1/sandboxes", Airlock_Token=token, Cookie=cookie)[0] == 401


def test_a_websocket_passes_and_a_second_request_does_not(sandbox, web):
    parts = urlsplit(web["url"])

    async def converse():
        options = {
            "host": "127.0.0.1",
            "open_timeout": None,
            "extra_headers": {"Airlock-Token": web["token"]},
        }
        async with connect_websocket(f"ws://{parts.netloc}/", **options) as connection:
            await connection.send("hello")
            return await connection.recv()

    assert asyncio.run(converse()) == "HELLO"

    first = f"GET / HTTP/1.1\r\nHost: {parts.netloc}\r\nAirlock-Token: {web['token']}\r\nLinger: 1\r\n\r\n"
    with socket.create_connection(("127.0.0.1", parts.port)) as connection:
        connection.sendall(
            first.encode() + b"GET /v1 HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer key\r\n\r\n"
        )
        assert b"\r\nConnection: close\r\n" in connection.makefile("rb").read().partition(b"\r\n\r\n")[0]
    assert sandbox("until [ -e lingered ]; do sleep 0.1; done; sleep 0.5; cat lingered") == ""


PARROT = """
import socket, urllib.parse
server = socket.create_server(("127.0.0.1", 9000))
print(flush=True)
while True:
    with server.accept()[0] as connection:
        connection.sendall(urllib.parse.unquote_to_bytes(connection.recv(4096).split()[1][1:]))
"""


def test_no_interim_response_takes_the_close_from_the_final_one(home, sandbox):
    start_service(home, sandbox, PARROT)
    with Api(home) as api:
        port = api.call("GET", f"/v1/sandboxes/{sandbox.id}/ports/9000")[1]
    parts = urlsplit(port["url"])

    def relay(answer):
        head = (
            f"GET /{quote(answer)} HTTP/1.1\r\nHost: {parts.netloc}\r\nAirlock-Token: {port['token']}\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", parts.port)) as connection:
            connection.sendall(head.encode())
            return connection.recv(4096)

    final = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    for interim in "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", "HTTP/1.1 101 Unasked\r\n\r\n":
        assert relay(interim + final).startswith(b"HTTP/1.1 200 OK\r\nConnection: close\r\n")
    for odd in "\r\n", "HTTP/1.1  103 Hints\r\n\r\n", "HTTP/1.1 0103\r\n\r\n", "HTTP/1.1 200 OK\r\n x\r\n":
        assert relay(odd + final).startswith(b"HTTP/1.1 502")


def test_raw_tcp_is_forwarded_with_its_half_close(home, sandbox):
    start_service(home, sandbox, REVERSER)
    data = random.Random(9).randbytes(2_000_000)
    with home.start("port", sandbox.id, 9000, text=True) as forwarder:
        try:
            address, port = forwarder.stdout.readline().split(":")
            with socket.create_connection((address, int(port))) as connection:
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                assert connection.makefile("rb").read() == data[::-1]
            with socket.create_connection((address, int(port))) as connection:
                assert connection.recv(1) == b""
            assert "nothing in the sandbox listens on port 9000" in forwarder.stderr.readline()
        finally:
            forwarder.terminate()


def test_a_token_ends_with_the_key_that_asked_for_it(own_home):
    own_home.listen()
    sandbox, holder = own_home.create(), own_home.key("ci", "--role=admin")
    start_service(own_home, sandbox, SERVICE)
    web = own_home.json("port", sandbox.id, 8000, env=holder)
    assert fetch(web["url"], Airlock_Token=web["token"])[0] == 200
    assert fetch(web["url"], Airlock_Token="." + web["token"].split(".")[1])[0] == 401
    own_home("key", "rm", "ci")
    assert fetch(web["url"], Airlock_Token=web["token"])[0] == 401


@pytest.mark.lengthy
def test_a_client_that_reads_nothing_does_not_outlive_its_sandbox(home, sandbox):
    start_service(
        home, sandbox, REVERSER.replace('connection.makefile("rb").read()[::-1]', "bytes(50_000_000)")
    )
    with Api(home) as api:
        api.request("GET", f"/v1/sandboxes/{sandbox.id}/ports/9000/tunnel", headers={"Upgrade": "tcp"})
        assert api.sock.recv(12) == b"HTTP/1.1 101"
        sandbox("sleep 1")
        home("rm", sandbox.id)
        hangup = select.poll()
        hangup.register(api.sock, select.POLLRDHUP)
        assert hangup.poll(seconds(30) * 1000)


ON_OTHER_ADDRESSES = """
import http.server, socket, threading
class Ipv6(http.server.HTTPServer):
    address_family = socket.AF_INET6
for kind, address in [
    (http.server.HTTPServer, (socket.gethostname(), 8001)),
    (http.server.HTTPServer, ("127.9.9.9", 8002)),
    (Ipv6, ("::ffff:127.8.8.8", 8003)),
]:
    threading.Thread(target=kind(address, http.server.SimpleHTTPRequestHandler).serve_forever).start()
print(flush=True)
"""


@pytest.mark.any_vmm
def test_a_port_is_reached_on_whichever_address_it_is_bound_to(home, sandbox):
    start_service(home, sandbox, ON_OTHER_ADDRESSES)
    links = [json.loads(home("port", sandbox.id, port, "--json")) for port in (8001, 8002, 8003, 8004)]
    assert [fetch(link["url"], Airlock_Token=link["token"])[0] for link in links] == [200, 200, 200, 502]
