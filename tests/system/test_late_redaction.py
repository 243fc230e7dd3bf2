"""Echoes of values that were new, or long gone, when a response began; and echoes that `_method` asks for."""

import os

import pytest

from harness.timing import seconds

pytestmark = pytest.mark.any_vmm

PLACEHOLDER = "airlock-placeholder-TOKEN"
LISTENER = """
import socket, ssl
with ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", {port})),
                                              server_hostname="api.test") as connection:
    connection.sendall({request!r})
    for line in connection.makefile("rb"):
        print(line.strip().decode("ascii", "ignore"), flush=True)
"""
WEBSOCKET = "Connection: Upgrade\r\nUpgrade: websocket\r\n"


def start_python(guest, tmp_path, source):
    (tmp_path / "client.py").write_text(source)
    return guest.start(f"/usr/bin/python3 {tmp_path}/client.py")


def read_until(client, end):
    assert any(line.endswith(f"{end}\n") for line in client.stdout)


@pytest.mark.parametrize("is_websocket", [True, False], ids=["websocket", "stream"])
@pytest.mark.parametrize("had_secret", [True, False], ids=["rotated", "added"])
def test_an_open_response_shows_no_value_that_came_later(
    home, https, token, neighbour, tmp_path, is_websocket, had_secret
):
    def send(handler, text):
        handler.wfile.write(bytes([0x81, len(text)] if is_websocket else []) + text.encode())

    def stream(handler):
        start = f"101 OK\r\n{WEBSOCKET}" if is_websocket else "200 OK\r\n"
        handler.wfile.write(f"HTTP/1.1 {start}\r\n".encode())
        send(handler, "ready\n")
        https.proceed.wait(seconds(60))
        send(handler, f"now {token}\n")
        handler.close_connection = True

    https.routes["/"] = stream
    host = f"api.test:{https.port}"
    home("secret", "set", "TOKEN", f"--to={host if had_secret else 'other.test'}", input="the-former-value")
    sandbox = home.create(f"--allow={host}", "--secret=TOKEN")
    request = f"GET / HTTP/1.1\r\nHost: {host}\r\n"
    request += f"{WEBSOCKET}\r\n" if is_websocket else "Connection: close\r\n\r\n"
    source = LISTENER.format(port=https.port, request=request.encode())
    with start_python(neighbour(sandbox), tmp_path, source) as client:
        read_until(client, "ready")
        home("secret", "set", "TOKEN", f"--to={host}", input=token)
        https.proceed.set()
        rest = client.stdout.read()
    assert token not in rest and (f"now {PLACEHOLDER}" in rest) == had_secret
    assert had_secret or "began too early" in sandbox.audit(verdict="deny")[0]["reason"]


def test_a_cookie_that_was_pushed_out_of_the_jar_is_still_redacted(home, https, token, neighbour):
    def flood(handler):
        page = handler.path.partition("?")[2]
        cookies = "".join(f"Set-Cookie: c{page}x{n}=filler-{page}-{n:08}; HttpOnly\r\n" for n in range(50))
        handler.wfile.write(f"HTTP/1.1 200 OK\r\n{cookies}Content-Length: 0\r\n\r\n".encode())

    https.routes["/in"] = lambda handler: handler.reply(200, b"", {"Set-Cookie": f"sid={token}; HttpOnly"})
    https.routes["/flood"] = flood
    https.routes["/history"] = lambda handler: handler.reply(200, f"sid was {token}".encode())
    host = f"api.test:{https.port}"
    home("secret", "set", "PASSWORD", f"--to={host}/in=login:password", input="a-long-password")
    guest = neighbour(home.create(f"--allow={host}", "--secret=PASSWORD"))
    output = guest(f"curl -s https://{host}/in 'https://{host}/flood?[1-6]'; curl -s https://{host}/history")
    assert output.startswith("sid was airlock-cookie-") and len(https.requests) == 8


@pytest.fixture
def holder(home, https, token):
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}", input=token)
    return home.create(f"--allow=api.test:{https.port}", "--secret=TOKEN")


def test_a_body_that_asks_for_trace_gets_no_echo_of_the_request(holder, https, token, neighbour):
    guest, curl = neighbour(holder), f"curl -s https://api.test:{https.port}"
    bodies = ["-d _method=trace", "-F _method=TRACE", """--json '{"_method": "TRACE"}'""", "-d _method=PUT"]
    assert guest("; ".join(f"{curl} {body}" for body in bodies)) == "hello\n" * 4
    assert [seen.headers["Authorization"] for seen in https.requests] == [None] * 3 + [f"Bearer {token}"]

    https.routes["/trace"] = lambda handler: handler.reply(200, b"echo", {"Content-Type": "message/http"})
    assert guest(f"{curl}/trace -d _method=TRACE") == "echo"
    assert "as if to TRACE" in guest(f"{curl}/trace -d _method=TRACE --http1.1 -H Transfer-Encoding:chunked")


def test_a_policy_that_changes_while_a_body_is_read_judges_its_method(holder, https, neighbour, tmp_path):
    host, body = f"api.test:{https.port}", "_method=DELETE"
    head = f"POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n"
    source = LISTENER.format(port=https.port, request=f"{head}Connection: close\r\n\r\n".encode())
    source += f"""
        if b" 100 " in line:
            open("{tmp_path}/go").read()
            connection.sendall(b"{body}")
"""
    os.mkfifo(tmp_path / "go")
    with start_python(neighbour(holder), tmp_path, source) as client:
        read_until(client, "100 Continue")
        holder.set_policy(allow=[host], deny=[{"host": host, "methods": ["DELETE"]}], secrets=["TOKEN"])
        (tmp_path / "go").write_text("")
        assert "names a method in `_method`" in client.stdout.read()
    assert https.requests == []
