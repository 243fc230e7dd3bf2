"""Requests that wait for a person."""

import json
from http.client import HTTPConnection

import pytest

from harness.e2b import Clients
from harness.servers import Greeter, running
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]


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


@pytest.mark.lengthy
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


@pytest.mark.lengthy
def test_an_answer_can_stand_for_one_method_host_and_path(home, cautious, https, url):
    large = f"head -c 200000 /dev/zero | curl -s --data-binary @- {url}/same"
    clients = [cautious.start(large), cautious.start(large)]
    first, second = waiting(home, 2)
    assert first["body_size"] == 200000 and "body" not in first
    home("approve", first["id"], "--task")
    assert waiting(home) == [second]  # nobody has seen its body
    home("approve", second["id"])
    assert [*map(outcome, clients), cautious(large, text=False)] == [b"hello\n"] * 3

    client = cautious.start(f"curl -sdx {url}/same?_method=DELETE")
    (disguised,) = waiting(home)
    home("refuse", disguised["id"])
    assert disguised["overrides"] == ["DELETE"] and b"refused" in outcome(client)

    client = cautious.start(f"curl -sdx {url}/other")
    home("refuse", waiting(home)[0]["id"], "--task")
    assert b"refused" in outcome(client) and "refused" in cautious(f"curl -sdx {url}/other")
    assert [len(seen.body) for seen in https.requests] == [200000] * 3


@pytest.mark.lengthy
def test_a_standing_answer_is_listed_can_be_withdrawn_and_ends_with_its_rule(home, cautious, https, url):
    host, post = f"api.test:{https.port}", f"curl -sdx {url}/pay"

    def approve_for_the_task():
        client = cautious.start(post)
        (held,) = waiting(home)
        home("approve", held["id"], "--task")
        assert outcome(client) == b"hello\n" and cautious(post) == "hello\n"
        return held["id"]

    first = approve_for_the_task()
    assert f"#   {first} approved POST {host}/pay, by operator" in home("policy", "get", cautious.id)
    home("policy", "allow", cautious.id, "other.test")
    assert cautious(post) == "hello\n"
    home("policy", "withdraw", cautious.id, first)
    assert "no standing answer" in home.refuse("policy", "withdraw", cautious.id, first)

    approve_for_the_task()
    for methods in ["POST", "PUT"], ["POST"]:
        cautious.set_policy(allow=[host], ask=[{"host": host, "methods": methods}])
    assert "standing_answers" not in home.json("inspect", cautious.id)
    ended = [record["reason"] for record in cautious.audit(kind="approval", state="ended")]
    assert ended == ["it was withdrawn", "its rule has changed"]
    approve_for_the_task()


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


def approve_in_console(home, holder, request):
    def post(path, token):
        connection = HTTPConnection("127.0.0.1", home.port, timeout=seconds(30))
        connection.request("POST", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse()

    link = home("console", env=holder).strip()
    session = json.load(post("/v1/console/sessions", link.partition("#")[2]))["token"]
    return post(f"/v1/approvals/{request}/approve", session).status


@pytest.mark.lengthy
def test_whoever_made_a_sandbox_cannot_approve_its_requests(own_home, https, url):
    home = own_home
    home.listen()
    lead = home.key("lead", "--role=admin")
    maker, forker = (home.key(name, "--role=admin", env=lead) for name in ("maker", "forker"))
    deputy = home.key("deputy", "--role=admin", env=maker)
    deputys_own = home.key("deputys", "--role=approver", env=deputy)
    home("key", "rm", "deputy")
    policy = json.dumps({"ask": [{"host": f"api.test:{https.port}", "methods": ["GET"]}]})
    parent = home("create", "--policy=-", input=policy, env=maker).strip()

    def ask(sandbox):
        client = home.start("exec", sandbox, "--", "curl", "-s", url)
        return client, waiting(home)[0]["id"]

    client, request = ask(parent)
    for holder in (maker, deputys_own):
        assert "another key" in home.refuse("approve", request, env=holder)
        assert "another key" in home.refuse("approve", request, "--task", env=holder)
        assert approve_in_console(home, holder, request) == 403
    assert https.requests == []
    home("approve", request, "--task", env=forker)
    assert outcome(client) == b"hello\n"

    # A fork has two makers, whom neither a suspension nor a restart makes it forget.
    child = home("fork", parent, env=forker).strip()
    home("suspend", child)
    home.shutdown()
    home.serve("--listen", f"127.0.0.1:{home.port}")
    home("resume", child, env=lead)
    client, request = ask(child)
    for holder in (maker, forker):
        assert "another key" in home.refuse("approve", request, env=holder)
    home("refuse", request, env=maker)
    assert b"refused" in outcome(client) and len(https.requests) == 1

    for holder in (lead, {}):
        client, request = ask(child)
        assert approve_in_console(home, holder, request) == 204 and outcome(client) == b"hello\n"


def test_nor_can_the_key_that_made_it_through_e2b(e2b, https, url, tmp_path):
    (tmp_path / "policy").write_text(f"ask: [{{host: 'api.test:{https.port}', methods: [GET]}}]")
    clients = Clients(e2b.home, ["--role=admin", "--policy", tmp_path / "policy"])
    maker = {
        "AIRLOCK_URL": clients.env["E2B_API_URL"],
        "AIRLOCK_API_KEY": "alk_" + clients.env["E2B_API_KEY"][4:],
    }
    sandbox = clients.python("-c", "import e2b; print(e2b.Sandbox.create().sandbox_id)").strip()
    client = e2b.home.start("exec", sandbox, "--", "curl", "-s", url)
    (held,) = waiting(e2b.home)
    assert "another key" in e2b.home.refuse("approve", held["id"], env=maker) and https.requests == []
    e2b.home("approve", held["id"])
    assert outcome(client) == b"hello\n"
    e2b.home("rm", sandbox)


@pytest.mark.lengthy
def test_nor_can_the_key_that_started_a_build(own_home, https, url, tmp_path):
    home = own_home
    home.listen()
    maker = home.key("maker", "--role=admin")
    (tmp_path / "policy").write_text(f"ask: [{{host: 'api.test:{https.port}', methods: [GET]}}]")
    (tmp_path / "Dockerfile").write_text(f"FROM base\nRUN curl -sf {url}\n")
    options = [tmp_path, "--policy", tmp_path / "policy"]
    with home.start("template", "build", "asking", *options, env=maker) as build:
        try:
            (held,) = wait_for(lambda: home.json("approvals"), "the request to be held", 300)
            assert "another key" in home.refuse("approve", held["id"], env=maker)
            home("approve", held["id"])
            wait_for(lambda: https.requests, "the request")
        finally:
            build.kill()
