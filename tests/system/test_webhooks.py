"""Webhooks: what they are told, and what a receiver or a guest cannot do to them."""

import re

import pytest

from harness.servers import Recorder, running
from harness.timing import seconds, wait_for
from harness.webhooks import Receiver

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]


@pytest.fixture
def hook(home, https):
    yield lambda name, *options, **more: Receiver(home, https, name, *options, **more)
    for each in home.json("webhook", "ls"):
        home("webhook", "rm", each["name"])


def test_each_kind_of_event_arrives_signed(home, hook, other_https):
    everything, admins = hook("all"), hook("admins", "--events=admin")
    place = f"other.test:{other_https.port}"
    sandbox = home.create_with("--name=watched", ask=[{"host": place, "methods": ["POST"]}])
    client = sandbox.start(f"curl -s https://git.test/; curl -s -d x https://{place}/pay")

    asked = everything.await_messages("approval.waiting")[0]["data"]
    assert (asked["method"], asked["host"], asked["path"]) == ("POST", "other.test", "/pay")
    assert (asked["sandbox"], asked["name"], asked["tenant"]) == (sandbox.id, "watched", "default")
    home("approve", asked["approval"])
    assert client.communicate(timeout=seconds(60))[0].endswith(b"hello\n")
    assert everything.await_messages("approval.approved")[0]["data"]["by"] == "operator"
    assert everything.await_messages("refusal.")[0]["data"]["host"] == "git.test"
    sandbox.do("rm")
    assert everything.await_messages("lifecycle.removed")[0]["data"]["sandbox"] == sandbox.id

    home("key", "create", "announced", "--role=approver")
    home("key", "rm", "announced")
    act = admins.await_messages("admin.key.remove")[0]["data"]
    assert (act["key"], act["role"], act["by"]) == ("announced", "approver", "operator")
    assert admins.messages() == admins.messages("admin.")
    ids = [request.headers["webhook-id"] for request in everything.taken + admins.taken]
    assert len(set(ids)) == len(ids)


@pytest.mark.lengthy
def test_a_receiver_that_is_down_gets_all_in_order_afterwards(home, hook):
    receiver = hook("flaky", "--events=admin")
    receiver.await_messages("admin.webhook.add")
    receiver.status = 503
    assert (
        "answered 503" in (refusal := home.refuse("webhook", "test", "flaky")) and "internal" not in refusal
    )
    for name in "first", "second":
        home("secret", "set", name.upper(), "--to=api.test", input="not-in-any-message")
        home("secret", "rm", name.upper())
    wait_for(lambda: len(receiver.attempts) >= 4 and "503" in (receiver.listed()["error"] or ""), "retries")
    assert len({request.headers["webhook-id"] for request in receiver.attempts[2:]}) == 1

    receiver.status = 200
    acts = [message["data"] for message in receiver.await_messages("admin.secret", 4)]
    assert [(act["action"], act["secret"]) for act in acts] == [
        (f"secret.{verb}", name) for name in ("FIRST", "SECOND") for verb in ("set", "remove")
    ]
    assert not any(b"not-in-any-message" in request.body for request in receiver.attempts)
    wait_for(lambda: receiver.listed()["error"] is None, "the error to clear")
    home("webhook", "test", "flaky")
    assert receiver.messages("admin.webhook.test")


@pytest.mark.lengthy
def test_what_is_unsent_outlasts_a_crash_and_the_url_is_not_stored_as_text(own_home, https):
    own_home.serve()
    receiver = Receiver(own_home, https, "steady", "--events=admin")
    receiver.status = 500
    own_home("key", "create", "before-the-crash")
    wait_for(lambda: receiver.listed()["error"], "an attempt")
    own_home.role("server").kill()
    receiver.status = 200
    assert receiver.await_messages("admin.key.create")[0]["data"]["key"] == "before-the-crash"

    assert "private-part" not in own_home("webhook", "ls", "--json") + own_home("audit", "--admin")
    stored = b"".join(path.read_bytes() for path in (own_home.path / "state").glob("state.db*"))
    assert (
        b"steady" in stored and b"private-part" not in stored and receiver.secret[6:].encode() not in stored
    )


@pytest.mark.lengthy
def test_a_guest_cannot_flood_a_webhook(home, hook):
    receiver = hook("noisy", "--events=refusal,lifecycle")
    sandbox = home.create()
    sandbox.attempt("curl -s 'http://h[1-150].test/'")
    refused = len(sandbox.audit(verdict="deny"))
    sandbox.do("rm")
    receiver.await_messages("lifecycle.removed")
    assert refused >= 150 and 10 <= len(receiver.messages("refusal.")) < 30


@pytest.mark.lengthy
def test_a_readable_message_links_to_the_approval_and_to_nothing_of_the_guests(own_home, https, other_https):
    own_home.listen(url="https://airlock.example.com")
    receiver = Receiver(own_home, https, "chat", "--format=slack", "--events=approval")
    place = f"other.test:{other_https.port}"
    sandbox = own_home.create_with(ask=[{"host": place, "methods": ["POST"]}])
    client = sandbox.start(
        f"curl -sg -d x 'https://{place}/`<!channel>*<https:/evil.example|here>www.evil.example/@all'"
    )
    (message,) = receiver.await_messages()
    (held,) = own_home.json("approvals")
    link = f"<https://airlock.example.com/console/#approvals/{held['id']}|Review it>"
    assert message["text"].endswith(link) and not message["unfurl_links"]
    rest = message["text"].removesuffix(link)
    assert "`POST other[.]test" in rest and rest.count("`") == 4
    assert not re.search(r"[<>|]|\w[.:]\w|@\w", rest)
    own_home("refuse", held["id"])
    client.communicate(timeout=seconds(60))


@pytest.mark.lengthy
def test_webhooks_are_a_tenants_own_and_reach_nothing_closed(home, hook):
    receiver = hook("ours", "--events=admin")
    elsewhere = {"AIRLOCK_TENANT": "elsewhere"}
    assert home.json("webhook", "ls", env=elsewhere) == []
    assert "no webhook" in home.refuse("webhook", "test", "ours", env=elsewhere)
    for environment in elsewhere, {}:
        home("key", "create", "whose", env=environment)
        home("key", "rm", "whose", env=environment)
    receiver.await_messages("admin.key.remove")
    assert {message["data"]["tenant"] for message in receiver.messages()} == {"default"}

    # Only 127.0.0.1 is opened, and this test's own server has the other address.
    with running(Recorder(address=("127.0.0.2", 0))) as closed:
        home("webhook", "add", "closed", f"http://127.0.0.2:{closed.port}/")
        assert "loopback address, which is closed" in home.refuse("webhook", "test", "closed")
        assert closed.connections == 0

    assert "already" in home.refuse("webhook", "add", "ours", "https://api.test/")
    assert "no event" in home.refuse("webhook", "add", "new", "https://api.test/", "--events=aproval")
    for url in "api.test/hook", "ftp://api.test/", "https://me:secret@api.test/", "https://api.test/a b":
        assert "not a URL" in home.refuse("webhook", "add", "new", url)
