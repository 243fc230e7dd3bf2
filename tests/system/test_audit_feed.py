"""One feed of every sandbox's records, and the admin log."""

import json
import sqlite3

import pytest

from harness.api import Api
from harness.timing import seconds

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]


def feed(home, *options, **more):
    return [json.loads(line) for line in home("audit", "--json", *options, **more).splitlines()]


def now(home, which="--all"):
    """An option that leaves out all that has happened so far."""
    return [f"--after={record['cursor']}" for record in feed(home, which)[-1:]]


def test_the_feed_has_each_record_once_and_resumes_from_any(home, tmp_path):
    start = now(home)
    first, second = home.create("--name=first"), home.create()
    (tmp_path / "note").write_text("x")
    first("true")
    home("cp", tmp_path / "note", f"{second.id}:note")
    home("cp", f"{second.id}:note", tmp_path / "back")
    first.do("rm")

    records = feed(home, "--all", *start)
    for sandbox, name in (first, "first"), (second, None):
        own = [record for record in records if record["sandbox"] == sandbox.id]
        assert {(record.pop("tenant"), record.pop("name")) for record in own if record.get("tenant")} == {
            ("default", name)
        }
        assert [(record["seq"], record["hash"]) for record in own] == [
            (r["seq"], r["hash"]) for r in sandbox.audit()
        ]
    assert [(r["direction"], r["by"]) for r in second.audit(kind="copy")] == [
        ("in", "operator"),
        ("out", "operator"),
    ]
    cursors = [record["cursor"] for record in records]
    for at in 0, 1, len(records) // 2, len(records) - 1:
        assert [record["cursor"] for record in feed(home, "--all", f"--after={cursors[at]}")] == cursors[
            at + 1 :
        ]
    assert [record["by"] for record in feed(home, "--all", "--kind=command", *start)] == ["operator"]
    assert "not a cursor" in home.refuse("audit", "--all", "--after=yesterday")
    assert "--all" in home.refuse("audit")


@pytest.mark.lengthy
def test_following_the_feed_shows_new_sandboxes_tunnels_and_approvals(home, https):
    place = f"api.test:{https.port}"
    with (
        home.start("audit", "--all", "--follow", "--json", *now(home), text=True) as follower,
        Api(home) as api,
    ):
        events = api.open("GET", "/v1/events")
        sandbox = home.create_with(ask=[{"host": place, "methods": ["POST"]}])
        client = sandbox.start(f"curl -s -d x https://{place}/pay")
        asked = next(event["approval"] for event in map(json.loads, events) if "approval" in event)
        assert (asked["state"], asked["method"], asked["path"]) == ("waiting", "POST", "/pay")
        home("refuse", asked["id"])
        answered = next(event["approval"] for event in map(json.loads, events) if "approval" in event)
        assert (answered["id"], answered["state"], answered["by"]) == (asked["id"], "refused", "operator")
        client.communicate(timeout=seconds(60))

        with Api(home) as other:
            other.call("GET", f"/v1/sandboxes/{sandbox.id}/ports/8123/tunnel", None, {"Upgrade": "tcp"})
        tunnel = next(record for record in map(json.loads, follower.stdout) if record["kind"] == "tunnel")
        assert (tunnel["sandbox"], tunnel["port"], tunnel["by"]) == (sandbox.id, 8123, "operator")
        follower.kill()


@pytest.mark.lengthy
def test_a_key_reads_only_its_own_part_and_shows_its_last_use(e2b):
    home = e2b.home
    worker, other = home.key("worker"), home.key("stranger", "--role=admin", "--tenant=strangers")
    operators = home.create()
    assert "last_used" not in next(key for key in home.json("key", "ls") if key["name"] == "worker")
    own = home("create", env=worker).strip()
    home("exec", own, "--", "true", env=worker)

    records = feed(home, "--all", env=worker)
    assert {record["sandbox"] for record in records} == {own}
    assert [record["by"] for record in records if record["kind"] == "command"] == ["worker"]
    assert feed(home, "--all", env=other) == []
    assert [record["key"] for record in feed(home, "--admin", env=other)] == ["stranger"]
    assert "may not" in home.refuse("audit", "--admin", env=worker)
    assert next(key for key in home.json("key", "ls") if key["name"] == "worker")["last_used"]
    home("rm", own, operators.id)
    home("key", "rm", "worker")
    home("key", "rm", "stranger", "--tenant=strangers")


@pytest.mark.lengthy
def test_the_admin_log_says_who_changed_what(home, token):
    start = now(home, "--admin")
    sandbox = home.create()
    home("key", "create", "logged", "--role=admin")
    home("key", "rm", "logged")
    home("secret", "set", "LOGGED", "--to=api.test", input=token)
    home("secret", "rm", "LOGGED")
    home("volume", "create", "logged", "--size=64M")
    home("volume", "rm", "logged")
    home("policy", "allow", sandbox.id, "api.test")
    home("template", "save", "logged", sandbox.id)
    home("template", "rm", "logged")
    home.refuse("volume", "rm", "missing")

    records = feed(home, "--admin", *start)
    assert [record["action"] for record in records] == [
        *("key.create", "key.remove", "secret.set", "secret.remove", "volume.create", "volume.remove"),
        *("policy.allow", "template.save", "template.remove"),
    ]
    assert {record["by"] for record in records} == {"operator"} and token not in json.dumps(records)
    assert [(record["key"], record["role"]) for record in records[:2]] == [("logged", "admin")] * 2
    assert (records[6]["policy_of"], records[6]["rule"]) == (sandbox.id, "api.test")
    assert home.json("audit", "--admin", "--verify")["hash"] == records[-1]["hash"]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE admin_log SET record = replace(record, 'second', 'other')",
        "DELETE FROM admin_log WHERE count = 2",
    ],
)
def test_an_edited_admin_log_is_noticed(own_home, edit):
    for name in "first", "second", "third":
        own_home("key", "create", name)
    assert own_home.json("audit", "--admin", "--verify")["records"] == 3
    own_home.shutdown()
    with sqlite3.connect(own_home.path / "state/state.db") as database:
        database.execute(edit)
    database.close()
    assert "has been changed or deleted" in own_home.refuse("audit", "--admin", "--verify")
