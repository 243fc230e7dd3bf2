"""A server that several tenants share."""

import contextlib
import http.client
import json
import socket
import sqlite3
import subprocess

import pytest

from git_server import make_certificate
from harness import host
from harness.api import Api
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm


@pytest.fixture
def team(own_home):
    own_home.listen()
    return own_home


def test_tcp_needs_a_key_and_only_its_hash_is_stored(team):
    holder = team.key("ci", "--role=admin")
    assert team.json("ls", env=holder) == []
    assert "needs an API key" in team.refuse("ls", env={**holder, "AIRLOCK_API_KEY": ""})
    assert "not valid" in team.refuse("ls", env={**holder, "AIRLOCK_API_KEY": "alk_guess"})
    assert "already" in team.refuse("key", "create", "ci")

    key = holder["AIRLOCK_API_KEY"]
    assert key not in team("key", "ls", "--json")
    for path in [*(team.path / "state").glob("state.db*"), team.path / "test.log"]:
        assert key.encode() not in path.read_bytes()

    connection = http.client.HTTPConnection("127.0.0.1", team.port, timeout=seconds(30))
    connection.request("GET", "/v1/events", headers={"Authorization": f"Bearer {key}"})
    events = connection.getresponse()
    team("key", "rm", "ci")
    with pytest.raises(http.client.IncompleteRead):
        events.read()
    assert "not valid" in team.refuse("ls", env=holder)


def test_tls(own_home, tmp_path):
    certificate = make_certificate(tmp_path, "localhost")
    own_home.listen(tls={"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))})
    plain = own_home.key("ci")
    untrusting = {**plain, "AIRLOCK_URL": f"https://localhost:{own_home.port}"}
    holder = {**untrusting, "AIRLOCK_CA_FILE": str(certificate)}

    data = "x" * 1_000_000
    assert own_home("run", "-i", "--", "cat", input=data, env=holder) == data
    assert "AIRLOCK_CA_FILE" in own_home.refuse("ls", env=untrusting)
    assert "does not verify" in own_home.refuse(
        "ls", env={**holder, "AIRLOCK_URL": f"https://127.0.0.1:{own_home.port}"}
    )
    own_home.refuse("ls", env=plain)
    health = ["curl", "-s", "--cacert", certificate, f"https://localhost:{own_home.port}/healthz"]
    assert json.loads(subprocess.check_output(health)) == {"status": "ok"}


def test_a_tenant_sees_only_its_own(team):
    acme, rival = (team.key("boss", "--role=admin", f"--tenant={name}") for name in ("acme", "rival"))
    team("secret", "set", "TOKEN", "--to=a.test", input="value", env=acme)
    mine = team("create", "--name=work", env=acme).strip()

    assert team.json("ls", env=rival) == team.json("secret", "ls", env=rival) == team.json("ls") == []
    colleague = team.key("colleague", "--tenant=acme")
    assert [mine in team("ls", env=who) for who in (acme, rival, colleague)] == [True, False, False]
    assert [key["tenant"] for key in team.json("key", "ls", env=rival)] == ["rival"]
    assert "no secret" in team.refuse("run", "--secret=TOKEN", "--", "true", env=rival)
    assert "another tenant" in team.refuse("key", "create", "spy", "--tenant=acme", env=rival)
    assert team("create", "--name=work", env=rival).strip() != mine

    # Every route that names a sandbox, whatever is added later.
    with Api(team) as api:
        headers = {"Authorization": f"Bearer {rival['AIRLOCK_API_KEY']}"}
        bodies = {
            "exec": {"argv": ["id"]},
            "signal": {"signal": 9},
            "extend": {"by": 1},
            "dialog": {"target": "a"},
            "allow": {"rule": "a.test"},
        }
        paths = api.call("GET", "/v1/openapi.json")[1]["paths"]
        routes = [(method.upper(), path) for path in paths if "{id}" in path for method in paths[path]]
        assert len(routes) > 20
        for method, path in routes:
            target = (
                path.format(id=mine, pid=1, port=80, checkpoint="c1", request="a1", stream="sftp")
                + "?path=a&to=b"
            )
            refusal = 403 if paths[path][method.lower()].get("x-roles") == "operator" else 404
            assert api.call(method, target, bodies.get(path.rpartition("/")[2]), headers)[0] == refusal, path
            api.close()
        assert mine not in api.open("GET", "/metrics", headers=headers).read().decode()
        events = map(json.loads, api.open("GET", "/v1/events?after=1", headers=headers))
        assert next(event for event in events if "sandbox" in event)["tenant"] == "rival"

    assert [sandbox["id"] for sandbox in team.json("ls", env={"AIRLOCK_TENANT": "acme"})] == [mine]


def test_what_each_role_may_do(team, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_bytes(b'\xef\xbb\xbfallow: ["*.example.com"]\r\nsecrets: MINE\r\n')
    agent, other = team.key("agent", "--policy", policy), team.key("other")
    approver, admin = team.key("approver", "--role=approver"), team.key("admin", "--role=admin")
    for name in ("MINE", "THEIRS"):
        team("secret", "set", name, "--to=a.example.com", input="value", env=admin)

    own = team("create", "--allow=a.example.com", "--secret=MINE", env=agent).strip()
    assert [secret["name"] for secret in team.json("secret", "ls", env=agent)] == ["MINE"]
    for beyond in ("--allow=example.com", "--allow=a.example.com:22", "--allow=*", "--secret=THEIRS"):
        assert "key's policy" in team.refuse("create", beyond, env=agent)
    assert "key's policy" in team.refuse("create", "--policy", policy, env=other)
    assert team.json("ls", env=other) == []
    assert "no sandbox" in team.refuse("audit", own, env=other)

    assert own in team("ls", env=approver) and team("audit", own, env=approver)
    assert "may not" in team.refuse("exec", own, "--", "true", env=approver)
    assert "may not" in team.refuse("rm", own, env=approver)
    for holder in (agent, approver):
        assert "may not" in team.refuse("key", "create", "more", "--role=admin", env=holder)
        assert "may not" in team.refuse("secret", "rm", "MINE", env=holder)
    assert "as root" in team.refuse("shutdown", env=admin)
    assert "role" in team.refuse("key", "create", "root", "--role=operator", env=admin)
    team("rm", own, env=admin)

    policy.write_text("allow:\n  - a.test\n  - not a rule\n")
    assert "policy.yaml: line 3" in team.refuse("key", "create", "bad", "--policy", policy)


def test_quotas_and_a_full_host_refuse_at_once_and_harm_nobody(own_home):
    own_home.listen(
        quota={"sandboxes": 1}, tenants={"big": {"sandboxes": 9, "memory": "4G"}}, capacity={"memory": "2G"}
    )
    small, big = (own_home.key("key", f"--tenant={name}") for name in ("small", "big"))

    def refusal(holder, body):
        with Api(own_home) as api:
            status, reply = api.call(
                "POST", "/v1/sandboxes", body, {"Authorization": f"Bearer {holder['AIRLOCK_API_KEY']}"}
            )
        return status, reply["error"]["code"], reply["error"]["retryable"]

    first = own_home("create", env=small).strip()
    assert refusal(small, {}) == (429, "quota_exceeded", True)
    second = own_home("create", env=big).strip()
    assert refusal(big, {}) == (503, "host_full", True)
    assert refusal(big, {"memory": "8G"}) == (409, "limit_reached", False)

    assert own_home("exec", first, "--", "echo", "fine", env=small) == "fine\n"
    own_home("rm", second, env=big)
    own_home("create", env=big)


def test_a_server_that_started_itself_opens_a_port_only_for_a_url(own_home):
    sandbox = own_home.create()
    port = int(own_home.role("dialer").argv[-1])
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0
    assert f".localhost:{port}/" in own_home("port", sandbox.id, 80, "--url")
    socket.create_connection(("127.0.0.1", port)).close()


def test_an_address_that_is_taken(empty_home):
    with socket.create_server(("127.0.0.1", host.free_port())) as taken:
        assert "already in use" in empty_home.refuse("serve", f"--listen=127.0.0.1:{taken.getsockname()[1]}")
    assert "like 127.0.0.1:7447" in empty_home.refuse("serve", "--listen=7447")


def test_silent_strangers_do_not_keep_out_a_key(team):
    holder = team.key("ci")
    with contextlib.ExitStack() as stack:
        strangers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", team.port))) for _ in range(600)
        ]
        assert team.json("ls", env=holder) == []
        strangers[0].setblocking(False)
        assert strangers[0].recv(1) == b""


def test_a_body_that_would_take_much_memory_is_refused(team):
    with Api(team) as api:
        assert api.call("GET", "/healthz", {})[0] == 400
        assert (
            api.call("POST", "/v1/sandboxes", {"labels": [{}] * 200_000})[1]["error"]["code"] == "too_large"
        )
        assert (
            api.call("POST", "/v1/sandboxes", {"env": {"A": "x" * 2_000_000}})[1]["error"]["code"]
            == "too_large"
        )


def test_a_removed_sandbox_leaves_no_variables_in_the_state(team):
    team("rm", team.create("--env=PRIVATE=words").id)
    team.shutdown()
    with contextlib.closing(sqlite3.connect(team.path / "state/state.db")) as database:
        ((spec,),) = database.execute("SELECT spec FROM sandboxes")
    assert "words" not in spec and "port_secret" not in spec
