"""Who may do what through E2B's API, and what its sandboxes can reach."""

import http.client
import json

import pytest

from harness.e2b import client_environment
from harness.home import Sandbox
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]

CLOSED = {"denyOut": ["0.0.0.0/0"]}
ECHO_HEAD = r"""perl -MIO::Socket::INET -e '
$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9);
while ($client = $server->accept) {
    print $client "HTTP/1.1 200 OK\r\n\r\n";
    while (<$client>) { last if /^\r/; print $client $_ }
    close $client;
}'"""


class Client:
    def __init__(self, home, key):
        self.home = home
        self.key = key

    def send(self, method, path, headers, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.home.port, timeout=seconds(120))
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def call(self, method, path, body=None, expect=None):
        status, text = self.send(method, path, {"X-API-Key": self.key}, body and json.dumps(body))
        assert status == expect if expect else status < 300, text
        answer = json.loads(text or "null")
        if status < 300:
            return answer
        assert answer["code"] == status
        return answer["message"]

    def create(self, expect=None, **settings):
        made = self.call("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 3000, **settings}, expect)
        if expect:
            return made
        sandbox = Sandbox(self.home, made["sandboxID"])
        sandbox.access = {"X-Access-Token": made["envdAccessToken"]}
        sandbox.traffic = {"E2B-Traffic-Access-Token": made["trafficAccessToken"]}
        return sandbox

    def set_network(self, sandbox, expect=None, **network):
        return self.call("PUT", f"/sandboxes/{sandbox.id}/network", network, expect)

    def visit(self, sandbox, port, path="/", headers=None, method="GET", body=None):
        return self.send(method, path, {"Host": f"{port}-{sandbox.id}.localhost", **(headers or {})}, body)

    def serve_echo(self, sandbox):
        sandbox.detach(ECHO_HEAD)
        wait_for(lambda: self.visit(sandbox, 8000, "/", sandbox.traffic)[0] == 200, "the guest's server")


@pytest.fixture
def admin(e2b):
    yield Client(e2b.home, e2b.env["E2B_API_KEY"])
    e2b.home.remove_sandboxes()


def new_agent(home, **policy):
    return Client(home, client_environment(home, "--policy=-", input=json.dumps(policy))["E2B_API_KEY"])


def rule(host, **headers):
    return {host: [{"transform": {"headers": {name.replace("_", "-"): v for name, v in headers.items()}}}]}


def status_from(sandbox, url):
    return sandbox(f"curl -s -o /dev/null -w '%{{http_code}}' {url} || true")


def test_an_id_gives_nothing_but_health(admin):
    sandbox = admin.create(network={"maskRequestHost": "inner:${PORT}"})
    assert admin.visit(sandbox, 49983, "/health")[0] == 204
    wrong = {"X-Access-Token": sandbox.traffic["E2B-Traffic-Access-Token"]}
    for headers in ({}, wrong, sandbox.traffic):
        assert admin.visit(sandbox, 49983, "/files?path=/etc/passwd", headers)[0] == 401
        assert admin.visit(sandbox, 49983, "/process.Process/List", headers, "POST")[0] == 401
    assert "root:" in admin.visit(sandbox, 49983, "/files?path=/etc/passwd", sandbox.access)[1]
    Client(admin.home, "e2b_00").call("GET", f"/sandboxes/{sandbox.id}", expect=401)

    status, text = admin.visit(sandbox, 8000, "/", sandbox.traffic)
    assert status == 502 and "port is not open" in text
    admin.serve_echo(sandbox)
    by_headers = {"E2b-Sandbox-Id": sandbox.id, "E2b-Sandbox-Port": "8000"}
    assert admin.visit(sandbox, 8000)[0] == admin.send("GET", "/", by_headers)[0] == 403
    head = admin.send(
        "GET", "/", {**by_headers, **sandbox.traffic, **sandbox.access, "X-API-Key": admin.key}
    )[1]
    assert "Host: inner:8000" in head and "Token" not in head and admin.key not in head

    admin.call("DELETE", f"/sandboxes/{sandbox.id}")
    status, text = admin.visit(sandbox, 49983, "/health")
    assert status == 502 and "was not found" in text


@pytest.mark.parametrize(
    "status, settings, words",
    [
        (400, {"volumeMounts": [{"name": "data"}]}, "path"),
        (501, {"iam": {"tokens": {"aws": {"audience": "a"}}}}, "iam"),
        (501, {"network": {"egressProxy": {"address": "api.test:1"}}}, "egressProxy"),
        (501, {"network": {"rules": rule("api.test", Accept="text/plain")}}, "Accept"),
        (501, {"network": {"rules": rule("api.test", Cookie="a=${e2b.secrets.a}")}}, "Cookie"),
        (400, {"network": {"rules": rule("api.test", Cookie="${e2b.secrets.absent}")}}, "no secret ABSENT"),
        (403, {"network": {"allowPublicTraffic": True}}, "public_ports"),
        (400, {"network": {"allowOut": ["api.test"]}}, "denyOut"),
        (400, {"timeout": -1}, "timeout"),
        (404, {"templateID": "absent"}, "no template"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(admin, status, settings, words):
    assert words in admin.create(status, **settings)
    assert admin.call("GET", "/v2/sandboxes") == []


def test_a_create_is_made_once_and_a_pause_that_fails_says_so(admin):
    def create(**settings):
        headers = {"X-API-Key": admin.key, "Idempotency-Key": "once"}
        return admin.send("POST", "/sandboxes", headers, json.dumps({"templateID": "base", **settings}))

    first = create(timeout=3000)
    assert first[0] == 201 and create(timeout=3000) == first and create(timeout=2000)[0] == 409
    sandbox = Sandbox(admin.home, json.loads(first[1])["sandboxID"])
    sandbox.vmm.kill()
    sandbox.await_state("failed")
    assert "failed" in admin.call("POST", f"/sandboxes/{sandbox.id}/pause", expect=400)


def test_unknown_routes_and_a_volumes_files_without_a_token_are_refused(admin):
    assert "/teams" in admin.call("GET", "/teams", expect=501)
    assert admin.send("GET", "/volumecontent/a/file?path=b", {})[0] == 401


def test_what_the_key_opens_the_settings_can_close(admin, http):
    allowed, other = (f"http://{name}.test:{http.port}/{name}" for name in ("api", "other"))
    sandbox = admin.create()
    assert status_from(sandbox, other) == "200"
    admin.set_network(sandbox, allowOut=[f"api.test:{http.port}"], **CLOSED)
    assert status_from(sandbox, allowed) == "200" != status_from(sandbox, other)
    admin.set_network(sandbox, allow_internet_access=False)
    assert status_from(sandbox, allowed) != "200"
    assert [request.path for request in http.requests] == ["/other", "/api"]


def test_an_admin_with_no_policy_gets_only_what_the_settings_name(admin):
    admin = Client(admin.home, admin.home.key("plain", "--role=admin")["AIRLOCK_API_KEY"])
    sandbox = admin.create(allow_internet_access=True)

    def allowed():
        return admin.home.json("policy", "get", sandbox.id).get("allow", [])

    assert allowed() == []
    for entry, rule in (("203.0.113.7", "203.0.113.7:*"), ("0.0.0.0/0", "*:*")):
        admin.set_network(sandbox, allowOut=[entry])
        assert allowed() == [rule]


def test_an_agent_gets_what_its_key_allows(admin, http, token):
    admin.call(
        "POST", "/secrets", {"name": "not-yours", "value": token, "metadata": {"airlock_to": "api.test"}}
    )
    agent = new_agent(admin.home, allow=[f"api.test:{http.port}"])
    sandbox = agent.create()
    assert status_from(sandbox, f"http://api.test:{http.port}") == "200"
    assert status_from(sandbox, f"http://other.test:{http.port}") != "200" and len(http.requests) == 1

    assert "does not cover" in agent.set_network(sandbox, 403, allowOut=["other.test"], **CLOSED)
    for value in ("Bearer ${e2b.secrets.not-yours}", f"Bearer {token}"):
        agent.set_network(sandbox, 403, rules=rule("api.test", Authorization=value))
    agent.call("POST", "/secrets", {"name": "mine", "value": token}, 403)
    assert agent.call("GET", "/secrets") == []

    stranger = new_agent(admin.home)
    assert stranger.call("GET", "/v2/sandboxes") == []
    for method, path in (
        ("GET", ""),
        ("GET", "/logs"),
        ("GET", "/metrics"),
        ("POST", "/connect"),
        ("DELETE", ""),
    ):
        stranger.call(method, f"/sandboxes/{sandbox.id}{path}", expect=404)

    (name,) = [key["name"] for key in admin.home.json("key", "ls") if key["id"] in str(sandbox.access)]
    admin.home("key", "rm", name)
    assert admin.visit(sandbox, 49983, "/files?path=/etc/passwd", sandbox.access)[0] == 401


def test_a_rule_cannot_send_a_secret_beyond_its_destinations(e2b, admin, https, token):
    place, elsewhere = f"api.test:{https.port}", f"other.test:{https.port}"
    source = """
import sys
from e2b import Sandbox, Secret
secret = Secret.create("Service-Key", "the first value", {"team": "a"})
assert Secret.update("service-key", sys.argv[2]).version == 2
assert Secret.get_info(secret.secret_id).metadata == {"team": "a"}
assert "service-key" in [found.name for found in Secret.list().next_items()]
headers = {"Authorization": "Token " + Secret.fill(secret)}
print(Sandbox.create(network={"rules": {sys.argv[1]: [{"transform": {"headers": headers}}]}}).sandbox_id)
"""
    sandbox = Sandbox(e2b.home, e2b.python("-", place, token, input=source).strip())
    assert token not in sandbox(f"env; curl -sk https://{place} https://{elsewhere}")
    assert [request.headers["Authorization"] for request in https.requests] == [f"Token {token}", None]

    reference = "Token ${e2b.secrets.service-key}"
    for rules in (rule(elsewhere, Authorization=reference), rule(place, X_Echoed=reference)):
        assert "does not go to" in admin.set_network(sandbox, 403, rules=rules)
    moved = {"value": token, "metadata": {"airlock_to": f"{elsewhere}=header:Authorization:Token"}}
    admin.call("POST", "/secrets/service-key", moved)
    admin.set_network(sandbox, rules=rule(elsewhere, Authorization=reference))

    # Only who knew the value chooses where it goes, and until then it goes nowhere.
    admin.call("DELETE", "/secrets/sec_service-key")
    Client(e2b.home, client_environment(e2b.home, "--role=admin")["E2B_API_KEY"]).call(
        "POST", "/secrets", {"name": "service-key", "value": token}
    )
    assert "key that stored it" in admin.set_network(sandbox, 403, rules=rule(place, Authorization=reference))
    sandbox(f"curl -s https://{elsewhere}")
    assert [request.headers["Authorization"] for request in https.requests[2:]] == [None]


def test_a_credential_in_a_rule_is_a_secret_for_as_long_as_it_is_used(admin, https, token):
    def stored():
        return [secret for secret in admin.home.json("secret", "ls") if "AIRLOCK_RULE" in secret["name"]]

    rules = rule(f"api.test:{https.port}", Authorization=f"Bearer {token}")
    admin.create(404, templateID="absent", network={"rules": rules})
    wait_for(lambda: not stored(), "the secret to go")
    sandbox = admin.create(network={"rules": rules})
    shown = admin.call("GET", f"/sandboxes/{sandbox.id}")["network"]
    admin.set_network(sandbox, **shown)
    assert token not in sandbox(f"env; curl -s https://api.test:{https.port}") + json.dumps(shown)
    assert https.requests[0].headers["Authorization"] == f"Bearer {token}"
    assert all(token.encode() not in path.read_bytes() for path in admin.home.path.glob("state/state.db*"))

    admin.set_network(sandbox, rules=rules)
    assert len(stored()) == 1
    admin.call("DELETE", f"/sandboxes/{sandbox.id}")
    assert stored() == []


def test_a_removed_watcher_frees_its_place_and_the_logs_are_the_audit_records(admin):
    sandbox = admin.create()

    def call(method, **message):
        headers = {**sandbox.access, "Content-Type": "application/json"}
        path = f"/filesystem.Filesystem/{method}"
        status, text = admin.visit(sandbox, 49983, path, headers, "POST", json.dumps(message))
        return status, json.loads(text)

    first, *others = [call("CreateWatcher", path="/tmp")[1]["watcherId"] for _ in range(64)]
    assert call("CreateWatcher", path="/tmp")[1]["code"] == "out_of_range"
    assert call("RemoveWatcher", watcherId=first) == (200, {})
    assert call("GetWatcherEvents", watcherId=first)[0] == 404
    assert call("GetWatcherEvents", watcherId=others[0])[0] == 200
    assert call("CreateWatcher", path="/tmp")[0] == 200

    sandbox.detach("true")
    logs = f"/sandboxes/{sandbox.id}/logs"
    wait_for(lambda: "command" in [e["message"] for e in admin.call("GET", logs)["logEntries"]], "the record")
    assert len(admin.call("GET", logs + "?limit=1")["logs"]) == 1
    assert admin.call("GET", logs + "?start=99999999999999")["logs"] == []


def test_a_quiet_stream_is_kept_alive_and_bad_ones_get_an_error(admin):
    sandbox = admin.create()

    def start(body, **headers):
        headers = {**sandbox.access, "Content-Type": "application/connect+json", **headers}
        connection = http.client.HTTPConnection("127.0.0.1", admin.home.port, timeout=seconds(60))
        connection.request(
            "POST", "/process.Process/Start", body, {"Host": f"49983-{sandbox.id}.localhost", **headers}
        )
        response, messages = connection.getresponse(), []
        while prefix := response.read(5):
            messages.append(json.loads(response.read(int.from_bytes(prefix[1:]))))
        return messages

    message = json.dumps({"process": {"cmd": "sleep", "args": ["600"]}}).encode()
    frame = len(message).to_bytes(5) + message
    *events, last = start(frame, **{"Keepalive-Ping-Interval": "1", "Connect-Timeout-Ms": int(seconds(2500))})
    assert {"event": {"keepalive": {}}} in events and last["error"]["code"] == "deadline_exceeded"
    for bad in (b"", frame[:-1], frame * 2, b"\1" + frame[1:], b"\0\xff\xff\xff\xff", b"\0\0\0\0\2[]"):
        assert [answer["error"]["code"] for answer in start(bad)] == ["invalid_argument"]

    form = {**sandbox.access, "Content-Type": "multipart/form-data; boundary=edge"}
    part = '--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\ntext\r\n'
    assert admin.visit(sandbox, 49983, "/files?path=a", form, "POST", part + "--edge--")[0] == 200
    for path, bad in (
        ("a", part),
        ("a", part * 2 + "--edge--"),
        ("", part + "--edge--"),
        ("a", "--edge--  \r\n"),
    ):
        assert admin.visit(sandbox, 49983, f"/files?path={path}", form, "POST", bad)[0] == 400


@pytest.mark.slow
def test_the_operator_may_make_ports_public_and_tokens_outlast_a_restart(own_home):
    own_home.listen(public_ports=True)
    admin = Client(own_home, client_environment(own_home, "--role=admin")["E2B_API_KEY"])
    public, private = admin.create(), admin.create(network={"allowPublicTraffic": False})
    for sandbox in (public, private):
        admin.serve_echo(sandbox)
    own_home.shutdown()
    own_home.serve("--listen", f"127.0.0.1:{own_home.port}")
    assert [admin.visit(sandbox, 8000)[0] for sandbox in (public, private)] == [200, 403]
    assert admin.visit(private, 8000, "/", public.traffic)[0] == 403
    assert admin.visit(private, 8000, "/", private.traffic)[0] == 200
    assert admin.visit(public, 49999)[0] == 403 and admin.visit(public, 49983, "/files")[0] == 401
    assert admin.visit(public, 9222)[0] == 403


@pytest.mark.slow
def test_a_server_that_started_itself_serves_the_printed_address(own_home):
    exported = dict(
        line.removeprefix("export ").replace("'", "").split("=")
        for line in own_home("e2b", "env").splitlines()
    )
    own_home.port = int(exported["E2B_API_URL"].rpartition(":")[2])
    assert Client(own_home, exported["E2B_API_KEY"]).call("GET", "/v2/sandboxes") == []
