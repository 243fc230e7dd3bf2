"""The /v1 API, as a program would use it."""

import base64
import json
import re

import jsonschema
import pytest

from harness.api import Api, connect_unix
from harness.timing import wait_for

pytestmark = pytest.mark.also_on_fleet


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
    mishaps = dict.fromkeys(["timed_out", "out_of_memory", "out_of_processes"], False)
    assert ended == {"event": "exit", "offset": 3, "status": 3, "signal": None, **mishaps}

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


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_slow_request_is_refused_and_holds_up_no_other(home):
    with connect_unix(home.path / "api.sock") as slow:
        slow.sendall(b"GET /v1 HTTP/1.1\r\n")
        assert home.json("ls") == []
        assert slow.makefile("rb").read().split()[1] == b"408"


@pytest.mark.any_vmm
def test_a_repeated_create_gives_the_same_sandbox(home, api):
    key = {"Idempotency-Key": "order-1"}
    with Api(home) as impatient:
        impatient.request("POST", "/v1/sandboxes", json.dumps({"name": "once", "cpus": 1}), key)
        wait_for(lambda: home.json("ls"), "the first request")
    status, sandbox = api.call("POST", "/v1/sandboxes", {"cpus": 1, "name": "once"}, key)
    assert (status, [listed["id"] for listed in home.json("ls")]) == (201, [sandbox["id"]])
    assert api.call("POST", "/v1/sandboxes", {"name": "other"}, key)[1]["error"]["code"] == "conflict"


@pytest.mark.any_vmm
def test_labels_and_pages(home, api):
    ids = [home.create(f"--label=team={team}", "--label=kind=a b&c").id for team in ("web", "data", "web")]
    assert [sandbox["id"] for sandbox in home.json("ls", "--label=team=web", "-l", "kind=a b&c")] == ids[::2]
    assert home.json("ls", "--label=absent") == []

    first = api.call("GET", "/v1/sandboxes?limit=2")[1]
    home("rm", ids[1])
    second = api.call("GET", f"/v1/sandboxes?limit=2&after={first['next']}")[1]
    assert [sandbox["id"] for sandbox in first["sandboxes"] + second["sandboxes"]] == ids
    assert second["next"] is None


@pytest.mark.any_vmm
def test_a_page_holds_only_its_tenants_sandboxes_whatever_the_cursor(home, api):
    others = [{"AIRLOCK_TENANT": name} for name in ("aaa", "zzz")]
    for tenant in others:
        home("create", env=tenant)
    own = home.create().id
    try:
        for cursor, expected in ("", [own]), ("0", [own]), (",", [own]), ("9,", []), ("9," + "f" * 40, []):
            page = api.call("GET", f"/v1/sandboxes?after={cursor}")[1]
            assert [sandbox["id"] for sandbox in page["sandboxes"]] == expected
    finally:
        for tenant in others:
            home.remove_sandboxes(env=tenant)


@pytest.mark.any_vmm
def test_the_table_says_what_the_json_does(home, api):
    home.create("--name=a-rather-long-name", "--label=team=web")
    home.create()
    columns = ["id", "name", "state", "template", "vmm", "created"]
    rows = [[sandbox[column] or "-" for column in columns] for sandbox in home.json("ls")]
    table = api.open("GET", "/v1/sandboxes?table").read().decode()
    assert [line.split("\t") for line in table.splitlines()] == [columns, *rows]

    lines = home("ls").splitlines()
    assert [line.split() for line in lines] == [[column.upper() for column in columns], *rows]
    assert len({tuple(cell.start() for cell in re.finditer(r"\S+", line)) for line in lines}) == 1
    assert [line.split() for line in home("ls", "--label=team=web").splitlines()[1:]] == rows[:1]


@pytest.mark.any_vmm
def test_the_cli_reads_every_page(own_home):
    own_home("ls")
    with Api(own_home) as api:
        for number in range(120):
            api.call("POST", "/v1/keys", {"name": f"key-{number:03}"})
    assert [key["name"] for key in own_home.json("key", "ls")] == [
        f"key-{number:03}" for number in range(120)
    ]


@pytest.mark.any_vmm
def test_events_can_be_followed_and_resumed(home, api):
    stream = api.lines("GET", "/v1/events")
    home("run", "--name=brief", "--", "true")
    events = [next(stream) for _ in range(4)]
    assert [(event["name"], event["state"]) for event in events] == [
        ("brief", state) for state in ("starting", "running", "removing", "removed")
    ]
    with Api(home) as later:
        assert next(later.lines("GET", f"/v1/events?after={events[1]['seq']}")) == events[2]
    with Api(home) as much_later:
        assert next(much_later.lines("GET", "/v1/events?after=1"))["gap"]


@pytest.mark.any_vmm
def test_metrics_health_and_logs(home, api, sandbox):
    assert api.call("GET", "/healthz") == (200, {"status": "ok"})
    lines = api.open("GET", "/metrics").read().decode().splitlines()
    samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert all(re.fullmatch(r'airlock_\w+(\{(\w+="[\w-]+",?)+\})?', name) for name in samples)
    assert samples['airlock_sandboxes{state="running"}'] == "1"
    assert float(samples[f'airlock_sandbox_memory_bytes{{sandbox="{sandbox.id}",tenant="default"}}']) > 0

    api.call("GET", "/v1/nowhere?private=1")
    api.call("GET", "/healthz")
    wait_for(lambda: "/v1/nowhere" in (home.path / "test.log").read_text(), "the log to be written")
    records = [json.loads(line) for line in (home.path / "test.log").read_text().splitlines()]
    assert all(record.keys() >= {"time", "role", "message"} for record in records)
    assert (records[-1]["path"], records[-1]["status"]) == ("/v1/nowhere", 404)


@pytest.mark.any_vmm
def test_answers_fit_the_openapi_document(api):
    document = api.call("GET", "/v1/openapi.json")[1]

    def check(method, route, body=None, query="", **parts):
        operation = document["paths"][route][method.lower()]
        response = api.open(method, route.format(id="fit", **parts) + query, body)
        described = operation["responses"].get(str(response.status), operation["responses"]["default"])
        schema = described["content"][response.headers["Content-Type"]]["schema"]
        answers = [json.loads(line) for line in response.read().splitlines()]
        assert answers and (response.status < 300) == (route != "/v1/keys/{name}")
        for answer in answers:
            jsonschema.validate(answer, {**schema, "components": document["components"]})

    sandbox = "/v1/sandboxes/{id}"
    check("POST", "/v1/sandboxes", {"name": "fit", "ttl": "1h", "labels": {"a": "b"}})
    check("POST", f"{sandbox}/exec", {"argv": ["id"], "detach": True})
    check("POST", f"{sandbox}/exec", {"argv": ["id"]})
    check("POST", f"{sandbox}/extend", {"by": 60})
    check("PUT", f"{sandbox}/files", b"text", "?path=note")
    check("GET", f"{sandbox}/files/list", query="?path=/")
    check("GET", sandbox + "/ports/{port}", port=80)
    check("PUT", "/v1/secrets/{name}", {"value": "value", "to": ["a.test"]}, name="FIT")
    check("POST", "/v1/keys", {"name": "fit", "policy": {"allow": ["a.test"]}})
    check(
        "PUT",
        f"{sandbox}/policy",
        {"ask": [{"host": "a.test", "methods": ["PUT"]}], "budget": {"upload": "1M"}},
    )
    check("POST", f"{sandbox}/policy/allow", {"rule": "b.test"})
    check("DELETE", "/v1/keys/{name}", name="absent")
    for route in (
        "/v1",
        "/v1/sandboxes",
        "/v1/secrets",
        "/v1/keys",
        sandbox,
        f"{sandbox}/processes",
        f"{sandbox}/audit",
        f"{sandbox}/audit/verify",
        f"{sandbox}/policy",
        "/v1/approvals",
    ):
        check("GET", route)
