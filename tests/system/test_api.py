"""The /v1 API, as a program would use it."""

import base64

import pytest

from harness.api import Api, connect_unix
from harness.timing import wait_for


@pytest.fixture
def api(home):
    with Api(home) as connection:
        yield connection


def output_of(events):
    return b"".join(base64.b64decode(event["data"]) for event in events if event["event"] == "stdout")


def test_one_call_creates_and_one_runs_a_command(api):
    status, sandbox = api.call("POST", "/v1/sandboxes", {"policy": {"allow": ["api.test"]}})
    assert (status, sandbox["state"], sandbox["warnings"]) == (201, "running", [])
    path = f"/v1/sandboxes/{sandbox['id']}"

    started, *output, ended = api.lines("POST", f"{path}/exec", {"argv": ["sh", "-c", "echo hi; exit 3"]})
    assert started["event"] == "started" and started["pid"] > 1
    assert output_of(output) == b"hi\n"
    assert ended == {"event": "exit", "offset": 3, "status": 3, "signal": None, "timed_out": False}

    assert api.call("DELETE", path) == (204, None)
    assert api.call("GET", path)[1]["error"]["code"] == "not_found"


def test_stdin_can_be_repeated_and_output_read_again_by_offset(home, api, sandbox):
    events = api.lines("POST", f"/v1/sandboxes/{sandbox.id}/exec", {"argv": ["cat"], "stdin": True})
    process = f"/v1/sandboxes/{sandbox.id}/processes/{next(events)['pid']}"
    with Api(home) as second:
        assert second.call("POST", f"{process}/stdin?offset=0", b"abc") == (200, {"offset": 3})
        assert second.call("POST", f"{process}/stdin?offset=1", b"bcde") == (200, {"offset": 5})
        assert second.call("POST", f"{process}/stdin?offset=9", b"x")[0] == 400
        wait_for(lambda: output_of(second.lines("GET", f"{process}/output")) == b"abcde", "the output")
        assert output_of(second.lines("GET", f"{process}/output?offset=2")) == b"cde"
        assert second.call("POST", f"{process}/stdin?close", b"f")[0] == 200
    assert output_of(events) == b"abcdef"


def test_an_abandoned_write_to_stdin_is_let_go(home, api, sandbox):
    events = api.lines("POST", f"/v1/sandboxes/{sandbox.id}/exec", {"argv": ["sleep", "1000"], "stdin": True})
    path = f"/v1/sandboxes/{sandbox.id}/processes/{next(events)['pid']}/stdin"
    server = home.role("server")
    before = server.descriptors()
    with Api(home) as writer:
        writer.request("POST", path, bytes(200_000))
        wait_for(lambda: server.descriptors() > before, "the request")
    wait_for(lambda: server.descriptors() <= before, "the server to let go")


def test_a_leased_sandbox_ends_with_its_connection(home):
    with Api(home) as api:
        assert api.call("POST", "/v1/sandboxes", {"leased": True})[0] == 201
        assert len(home.json("ls")) == 1
    wait_for(lambda: home.json("ls") == [], "the removal")


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code"),
    [
        ("GET", "/v2", None, 404, "not_found"),
        ("GET", "/v1/sandboxes/%00%ff", None, 404, "not_found"),
        ("PUT", "/v1/sandboxes", None, 405, "method_not_allowed"),
        ("POST", "/v1/sandboxes", "[]", 400, "invalid"),
        ("POST", "/v1/sandboxes", "{", 400, "invalid"),
        ("POST", "/v1/sandboxes", {"cpu": 1}, 400, "invalid"),
        ("POST", "/v1/sandboxes", {"policy": {"allow": "a.test"}}, 400, "invalid"),
        ("POST", "/v1/sandboxes", {"policy": {"permit": []}}, 400, "invalid"),
        ("POST", "/v1/sandboxes/x/exec", {"argv": [1]}, 400, "invalid"),
    ],
)
def test_every_error_has_one_shape(api, method, path, body, status, code):
    answered, reply = api.call(method, path, body)
    assert (answered, reply["error"]["code"], reply["error"]["retryable"]) == (status, code, False)
    assert reply["error"]["message"]


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", b"400"),
        (b"GET /v1 HTTP/1.1\r\nHost: a\r\nX: " + b"x" * 70_000, b"431"),
        (b"POST /v1/sandboxes HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\r\n", b"413"),
    ],
    ids=["malformed", "long head", "long body"],
)
def test_a_bad_request_is_refused_before_it_has_all_come(home, request_bytes, status):
    with connect_unix(home.path / "api.sock") as connection:
        connection.sendall(request_bytes)
        assert connection.makefile("rb").read().split()[1] == status
