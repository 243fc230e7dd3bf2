"""Requests that wait for a person."""

import pytest

from harness.servers import Greeter, running
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


def waiting(home, count=1):
    return wait_for(
        lambda: len(found := home.json("approvals")) == count and found, "the requests to be held"
    )


def outcome(client):
    return client.communicate(timeout=seconds(60))[0]


@pytest.fixture
def url(https):
    return f"https://api.test:{https.port}"


@pytest.fixture
def cautious(home, https):
    host = f"api.test:{https.port}"
    return home.create_with(allow=[host], ask=[{"host": host, "methods": ["POST"]}])


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_an_approval_shows_the_request_and_covers_it_once(home, cautious, https, url, version):
    assert cautious(f"curl -s {url}") == "hello\n"
    curl = f"curl -s {version} -H 'Expect: 100-continue'"
    post = f"printf 'pay \\033[2J5' | {curl} --data-binary @- '{url}/pay?to=me'"
    client = cautious.start(post)
    (held,) = waiting(home)
    assert (held["method"], held["path"], held["query"], held["body"]) == (
        "POST",
        "/pay",
        "to=me",
        "pay \x1b[2J5",
    )
    assert "  | pay ?[2J5\n" in home("approvals") and len(https.requests) == 1
    home("approve", held["id"])
    assert outcome(client) == b"hello\n" and https.requests[1].body == b"pay \x1b[2J5"
    assert "is waiting" in home.refuse("approve", held["id"])

    client = cautious.start(post)
    home("refuse", waiting(home)[0]["id"])
    assert outcome(client).decode() == f"airlock: {cautious.audit(verdict='deny')[0]['reason']}\n"
    assert len(https.requests) == 2
    assert [record["state"] for record in cautious.audit(kind="approval")] == [
        "waiting",
        "approved",
        "waiting",
        "refused",
    ]
    assert cautious.audit(kind="request", verdict="allow", approval=held["id"])


def test_an_answer_can_stand_for_one_method_host_and_path(home, cautious, https, url):
    large = f"head -c 200000 /dev/zero | curl -s --data-binary @- {url}/same"
    clients = [cautious.start(large), cautious.start(large)]
    first, _ = waiting(home, 2)
    assert first["body_size"] == 200000 and "body" not in first
    home("approve", first["id"], "--task")
    assert [*map(outcome, clients), cautious(large, text=False)] == [b"hello\n"] * 3

    client = cautious.start(f"curl -sdx {url}/same?_method=DELETE")
    (disguised,) = waiting(home)
    home("refuse", disguised["id"])
    assert disguised["overrides"] == ["DELETE"] and b"refused" in outcome(client)

    client = cautious.start(f"curl -sdx {url}/other")
    home("refuse", waiting(home)[0]["id"], "--task")
    assert b"refused" in outcome(client) and "refused" in cautious(f"curl -sdx {url}/other")
    assert [len(seen.body) for seen in https.requests] == [200000] * 3


def test_a_request_is_withdrawn_when_its_client_leaves_or_a_rule_denies_it(home, cautious, https, url):
    for version in "--http1.1", "--http2":
        with cautious.start(f"curl -sdx {version} {url}") as client:
            waiting(home)
            client.kill()
        wait_for(lambda: home.json("approvals") == [], "the withdrawal")

    client = cautious.start(f"curl -sdx {url}")
    waiting(home)
    cautious.set_policy(allow=[{"host": f"api.test:{https.port}", "methods": ["GET"]}])
    assert b"no rule allows POST" in outcome(client) and home.json("approvals") == []
    assert https.connections == 0


def test_only_an_approver_approves_and_silence_means_no(own_home, tmp_path):
    home = own_home
    home.listen(approval_timeout=f"{seconds(3)}s")
    with running(Greeter()) as greeter:
        (policy := tmp_path / "policy").write_text(f"ask: api.test:{greeter.port}")
        agent, approver = home.key("agent", "--policy", policy), home.key("boss", "--role=approver")
        stranger = home.key("boss", "--role=admin", "--tenant=rival")
        sandbox = home("create", "--policy", policy, env=agent).strip()
        dial = (
            "exec",
            sandbox,
            "--",
            "bash",
            "-c",
            f"exec 3<>/dev/tcp/api.test/{greeter.port}; echo . >&3; head -1 <&3",
        )

        client = home.start(*dial, env=agent)
        (held,) = waiting(home)
        assert "may not" in home.refuse("approve", held["id"], env=agent)
        assert "is waiting" in home.refuse("approve", held["id"], env=stranger)
        assert home.json("approvals", env=stranger) == [] and greeter.connections == 0
        home("approve", held["id"], env=approver)
        assert outcome(client) == b"220 ready\n"
        assert "nobody approved" in home(*dial, env=agent)
    assert greeter.connections == 1
    assert home.audit(sandbox, state="approved", by="boss") and home.audit(sandbox, state="expired")
