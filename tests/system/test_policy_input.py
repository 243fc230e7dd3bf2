"""Policies and JSON that are mistyped, deep or large."""

import contextlib
import json
import sqlite3
from http.client import HTTPConnection

import pytest

from harness.api import Api
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm


@pytest.mark.parametrize(
    ("text", "line", "cure"),
    [
        ("  -docs.example.com", 3, "space after the hyphen"),
        ("  - host: a.test\n    paths: /a/*, /b/*", 4, "in brackets"),
        ("  - host: a.test\n    methods: [ALL]", 4, "leave `methods` out"),
        ("  - {host: a.test, methods: [DELTE]}", 3, "DELETE"),
        ("  - " + "[" * 2000, 3, "nested more than 64 deep"),
    ],
    ids=["hyphen", "brackets", "all", "spelling", "deep"],
)
def test_a_mistyped_deny_rule_gets_its_line_and_the_cure(empty_home, text, line, cure):
    policy = f'allow: ["*"]\ndeny:\n{text}\n'
    message = empty_home.refuse("policy", "check", "-", "GET", "https://a.test", input=policy, status=2)
    assert f"line {line}: " in message and cure in message


def test_flags_and_the_api_refuse_a_mistyped_rule_too(home):
    assert "space after the hyphen" in home.refuse("create", "--allow=-a.test")
    assert "is not a method" in home.refuse("create", "--allow={host: a.test, methods: [GTE]}")
    policy = {"allow": ["*"], "deny": ["b.test", {"host": "a.test", "methods": ["DELTE"]}]}
    with Api(home) as api:
        for path, body in ("/v1/sandboxes", {}), ("/v1/keys", {"name": "mistyped"}):
            status, answer = api.call("POST", path, body | {"policy": policy})
            assert status == 400 and answer["error"]["message"].startswith('deny rule 2: "DELTE" is not')
    assert home.json("ls") == []


def test_a_key_that_was_stored_with_a_mistyped_rule_works_and_fails_closed(own_home, http):
    host = f"api.test:{http.port}"
    policy = {"allow": [host], "deny": [{"host": host, "methods": ["DELETE"], "paths": ["/kept/**"]}]}
    own_home.listen()
    holder = own_home.key("old", "--policy=-", input=json.dumps(policy))
    own_home.shutdown()
    with contextlib.closing(sqlite3.connect(own_home.path / "state/state.db")) as database, database:
        database.execute("UPDATE keys SET policy = replace(policy, 'DELETE', 'DELTE')")
    own_home.serve("--listen", f"127.0.0.1:{own_home.port}")

    script = f"curl -sX DELETE {host}/kept/a; curl -sX DELETE {host}/other"
    output = own_home("run", f"--allow={host}", "--", "sh", "-c", script, env=holder)
    assert output.startswith("airlock: ") and output.endswith("hello\n")
    assert [request.path for request in http.requests] == ["/other"]


def post(home, path, headers, text):
    with contextlib.closing(HTTPConnection("127.0.0.1", home.port, timeout=seconds(30))) as connection:
        connection.request("POST", path, text, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_deep_json_is_refused_and_the_server_lives_on(own_home):
    own_home.listen()
    server = own_home.role("server").pid
    key = own_home.key("deep", "--role=admin")["AIRLOCK_API_KEY"]
    ours, theirs = {"Authorization": f"Bearer {key}"}, {"X-API-Key": key}
    requests = [
        ("/v1/sandboxes", ours, '{"policy": {"allow": %s}}'),
        ("/v1/keys", ours, '{"name": "a", "policy": {"deny": %s}}'),
        ("/sandboxes", theirs, '{"templateID": "base", "metadata": {"a": %s}}'),
        ("/sandboxes", theirs, '{"templateID": "base", "network": {"exposeLocalhostPorts": %s}}'),
    ]
    for depth in 2000, 100_000, 64:
        for path, headers, body in requests:
            status, answer = post(own_home, path, headers, body % ("[" * depth + "]" * depth))
            assert status == 400 and "nested more than 64 deep" in answer
    assert own_home.role("server").pid == server


def test_a_key_is_told_of_its_rights_before_any_fault_in_a_large_policy(own_home):
    unread = [{"host": f"unread{n}.test", "inspect": False} for n in range(5000)]
    narrowed = [{"host": f"read{n}.test", "methods": ["GET"]} for n in range(4999)]
    policy = {"allow": unread, "deny": [*narrowed, {"host": "unread7.test", "paths": ["/a"]}]}
    own_home.listen()
    for role, expected, cause in ("agent", 403, "does not cover"), ("admin", 400, "clash"):
        bearer = {"Authorization": "Bearer " + own_home.key(role, f"--role={role}")["AIRLOCK_API_KEY"]}
        status, answer = post(own_home, "/v1/sandboxes", bearer, json.dumps({"policy": policy}))
        assert status == expected and cause in answer
