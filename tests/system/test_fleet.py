"""A fleet that is in good health: placing, moving, and what holds across its machines."""

import json
import re
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import host
from harness.api import Api
from harness.console import Visitor
from harness.fleet import Control
from harness.home import ROOT, Sandbox
from harness.oauth import Issuer
from harness.postgres import PASSWORD
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.lengthy


def through(control, sandbox):
    return Sandbox(control, sandbox.id)


def race(fleet, count, method, path, body, headers=None):
    """Makes the same request that many times at once, through all the replicas."""

    def call(i):
        with Api(fleet.controls[i % len(fleet.controls)]) as api:
            return api.call(method, path, body, headers)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def test_a_move_keeps_the_processes_and_an_attached_command(fleet):
    sandbox = fleet.home.create()
    sandbox.count()
    source, target = fleet.node_of(sandbox), fleet.other_node(sandbox)
    pipes = {"stdin": subprocess.PIPE, "text": True, "bufsize": 1}
    with through(fleet.controls[1], sandbox).start("cat; exit 7", "-i", **pipes) as attached:
        attached.stdin.write("before\n")
        assert attached.stdout.readline() == "before\n"
        before = sandbox.counted()

        assert fleet.home("move", sandbox.id, target).strip() == target == fleet.node_of(sandbox)
        assert attached.communicate("after\n", timeout=seconds(60)) == ("after\n", "")
        assert attached.returncode == 7
    assert sandbox.counted() > before
    assert fleet.on_its_node(sandbox, source).processes(gateway=False) == []
    assert fleet.home.json("audit", sandbox.id, "--verify")["intact"]


@pytest.mark.any_vmm
def test_any_replica_serves_any_sandbox_and_shows_its_node(fleet):
    first, second = fleet.controls
    sandbox = first.create("--name=shared")
    assert through(second, sandbox)("echo hello") == "hello\n"
    node = second.json("inspect", "shared")["node"]
    listed = {each["name"]: each for each in second.json("node", "ls")}
    assert (listed[node]["sandboxes"], listed[node]["promised_memory"]) == (1, 1 << 30)
    with Api(second) as api:
        assert f'airlock_node_sandboxes{{node="{node}"}} 1' in api.open("GET", "/metrics").read().decode()
    assert first("run", "--", "echo", "once") == "once\n"
    assert [each["name"] for each in second.json("ls")] == ["shared"]


@pytest.mark.any_vmm
def test_a_suspended_sandbox_is_on_no_node_and_wakes_on_another(fleet, https, token):
    place = f"api.test:{https.port}"
    fleet.home("secret", "set", "TOKEN", f"--to={place}", input=token)
    sandbox = fleet.home.create_with(allow=[place], secrets=["TOKEN"], budget={"requests": 3})
    fetch = f"curl -s -o /dev/null -w '%{{http_code}} ' https://{place}/"
    sandbox.count()
    assert sandbox(f"{fetch}; {fetch}") == "200 200 "
    first = fleet.node_of(sandbox)

    sandbox.do("suspend")
    assert fleet.node_of(sandbox) is None
    wait_for(lambda: not fleet.on_its_node(sandbox, first).folder.exists(), "its node to let go of it")
    fleet.home("node", "drain", first)
    assert sandbox(f"{fetch}; {fetch}") == "200 403 "
    assert fleet.node_of(sandbox) not in (None, first)
    assert sandbox.counted() > 0
    assert [request.headers["Authorization"] for request in https.requests] == [f"Bearer {token}"] * 3
    assert len(sandbox.audit(kind="request")) == 4
    assert fleet.home.json("audit", sandbox.id, "--verify")["intact"]


@pytest.mark.any_vmm
def test_a_drain_empties_the_node_and_suspends_what_fits_nowhere(fleet):
    sandbox = fleet.home.create()
    sandbox.count()
    first, second = fleet.node_of(sandbox), fleet.other_node(sandbox)
    assert fleet.home("node", "drain", first) == f"{sandbox.id} moved to {second}\n"
    assert fleet.node_states() == {first: "drained", second: "ready"}
    assert "still has sandboxes" in fleet.home.refuse("node", "rm", second)

    assert f"{sandbox.id} is suspended" in fleet.home("node", "drain", second)
    with Api(fleet.home) as api:
        status, refusal = api.call("POST", "/v1/sandboxes", {})
    assert (status, refusal["error"]["code"], refusal["error"]["retryable"]) == (503, "host_full", True)
    fleet.home("node", "undrain", first)
    sandbox.await_state("running", 60)
    assert sandbox.counted() > 0


@pytest.mark.any_vmm
def test_names_idempotency_keys_quotas_and_writers_hold_under_races(fleet):
    def outcome(answers):
        return sorted(status for status, _ in answers)

    small = {"memory": "256M"}
    assert outcome(race(fleet, 6, "POST", "/v1/sandboxes", small | {"name": "one"})) == [201] + [409] * 5
    repeats = race(fleet, 6, "POST", "/v1/sandboxes", small, {"Idempotency-Key": "same"})
    assert len({body["id"] for _, body in repeats}) == 1

    fleet.home("volume", "create", "raced", "--size=64M")
    writer = small | {"volumes": [{"name": "raced", "path": "/data"}]}
    assert outcome(race(fleet, 4, "POST", "/v1/sandboxes", writer)) == [201] + [409] * 3

    limited = {"Airlock-Tenant": "limited"}
    assert outcome(race(fleet, 6, "POST", "/v1/sandboxes", small, limited)) == [201] * 2 + [429] * 4
    fleet.home.remove_sandboxes(env={"AIRLOCK_TENANT": "limited"})
    fleet.home.remove_sandboxes()
    fleet.home("volume", "rm", "raced")


@pytest.mark.any_vmm
def test_forks_on_two_nodes_share_one_budget(fleet, https):
    place = f"api.test:{https.port}"
    parent = fleet.home.create_with(allow=[place], budget={"requests": 10})
    (child,) = parent.fork()
    fleet.home("move", child.id)
    assert fleet.node_of(child) != fleet.node_of(parent)
    loop = f"for i in $(seq 9); do curl -s -o /dev/null https://{place}/; done; true"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda sandbox: sandbox(loop), [parent, child]))
    assert len(https.requests) == 10


@pytest.mark.any_vmm
def test_a_volume_and_a_template_made_on_one_node_serve_on_the_other(fleet):
    fleet.home("volume", "create", "carried", "--size=64M")
    sandbox = fleet.home.create("--volume=carried:/data")
    sandbox("echo volume >/data/file; echo template >/root/file", "--user=root")
    fleet.home("template", "save", "carried", sandbox.id)
    first = fleet.node_of(sandbox)
    sandbox.do("rm")

    fleet.home("node", "drain", first)
    options = "--template=carried", "--volume=carried:/data", "--user=root"
    assert fleet.home("run", *options, "--", "cat", "/data/file", "/root/file") == "volume\ntemplate\n"
    fleet.home("volume", "rm", "carried")
    fleet.home("template", "rm", "carried")


@pytest.mark.any_vmm
def test_a_removed_secret_and_a_removed_key_end_everywhere_at_once(fleet, https, token):
    first, second = fleet.controls
    place = f"api.test:{https.port}"
    first("secret", "set", "TOKEN", f"--to={place}", input=token)
    sandbox = first.create(f"--allow={place}", "--secret=TOKEN")
    sandbox(f"curl -s https://{place}/")
    second("secret", "rm", "TOKEN")
    sandbox.attempt(f"curl -s https://{place}/")
    assert [token in str(request.headers) for request in https.requests].count(True) == 1

    with sandbox.start("echo started; sleep 600", env=first.key("brief", "--role=admin")) as attached:
        assert attached.stdout.readline() == b"started\n"
        second("key", "rm", "brief")
        assert attached.wait(seconds(30)) == 125


@pytest.mark.any_vmm
def test_a_node_holds_no_credential_of_the_fleet_and_no_secret_of_another_nodes(fleet, https, token):
    place = f"api.test:{https.port}"
    fleet.home("secret", "set", "TOKEN", f"--to={place}", input=token)
    sandbox = fleet.home.create(f"--allow={place}", "--secret=TOKEN")
    sandbox(f"curl -s https://{place}/")
    sandbox.do("checkpoint")
    own, other = fleet.nodes[fleet.node_of(sandbox)], fleet.nodes[fleet.other_node(sandbox)]

    def held_by(node, wanted):
        held = set()
        for process in node.processes():
            if process.argv[1:2] == ["role"]:
                with process.frozen():
                    held |= {text for piece in process.memory() for text in wanted if text.encode() in piece}
        return held

    wanted = [token, PASSWORD, fleet.bucket.server.key, (fleet.folder / "key").read_text()]
    assert held_by(own, wanted) == {token}
    assert held_by(other, wanted) == set()
    assert not host.tree(own.path / "vault")
    assert "node" in own.refuse("create")


@pytest.mark.any_vmm
def test_no_policy_opens_the_fleets_own_ports(fleet, http):
    node_port = int(fleet.home.json("node", "ls")[0]["address"].rpartition(":")[2])
    closed = [
        *(control.port for control in fleet.controls),
        node_port,
        fleet.postgres.port,
        fleet.bucket.server.port,
    ]
    sandbox = fleet.home.create("--allow=api.test:*")
    answers = [
        sandbox.attempt(f"curl -s http://api.test:{port}/health").stdout for port in (http.port, *closed)
    ]
    assert len(http.requests) == 1
    assert all("is closed" in answer for answer in answers[1:]), answers


@pytest.mark.any_vmm
def test_joining_needs_a_valid_token_and_a_free_name(fleet, own_home):
    token = fleet.home("node", "token").strip()
    secret, digest = token.split(".")

    def refusal(name, given):
        options = f"--join={fleet.home.url}", f"--node={name}", f"--listen=127.0.0.1:{host.free_port()}"
        result = own_home.attempt("serve", *options, env={"AIRLOCK_JOIN_TOKEN": given})
        assert result.returncode == 1
        return result.stderr

    assert "needs a token" in refusal("n3", "")
    assert "not valid" in refusal("n3", f"{secret[:-8]}00000000.{digest}")
    assert "not the fleet" in refusal("n3", f"{secret}.{'0' * 64}")
    assert 'another node "n1"' in refusal("n1", token)
    assert sorted(fleet.node_states()) == ["n1", "n2"]


@pytest.mark.any_vmm
def test_objects_that_nothing_needs_are_deleted(fleet):
    sandbox = fleet.home.create()
    sandbox.do("checkpoint")  # a node's first save also stores the template's snapshot, which stays
    before = set(fleet.bucket.objects())
    sandbox("head -c 8M /dev/urandom >/tmp/noise")
    sandbox.do("suspend")
    added = set(fleet.bucket.objects()) - before
    assert added
    sandbox.do("rm")
    wait_for(lambda: not added & set(fleet.bucket.objects()), "its objects to be deleted", 120)


@pytest.mark.any_vmm
def test_a_refresh_token_has_one_owner_among_the_replicas(fleet, https, other_https):
    issuer, place = Issuer(other_https), f"api.test:{https.port}"
    issuer.life = seconds(4)
    fleet.home("secret", "set", "TOKEN", f"--to={place}", *issuer.options, "--refresh", input="refresh-0")
    sandboxes = [fleet.home.create(f"--allow={place}", "--secret=TOKEN") for _ in fleet.nodes]
    for sandbox, node in zip(sandboxes, fleet.nodes, strict=True):
        fleet.home("move", sandbox.id, node)
    fleet.spread_uplinks()

    def fetch_until_refreshed(sandbox):
        while issuer.count < 4:
            assert sandbox(f"curl -s -o /dev/null -w '%{{http_code}}' https://{place}/") == "200"

    with ThreadPoolExecutor() as pool:
        list(pool.map(fetch_until_refreshed, sandboxes))
    assert len(other_https.requests) == issuer.count
    fleet.home("secret", "rm", "TOKEN")


@pytest.mark.any_vmm
def test_a_console_session_and_an_events_cursor_hold_on_every_replica(fleet):
    first, second = fleet.controls
    visitor = Visitor(first("console"), second.port).sign_in()
    assert [node["name"] for node in visitor.json("GET", "/v1/nodes")["nodes"]] == ["n1", "n2"]

    with Api(first) as api:
        events = api.lines("GET", "/v1/events")
        sandbox = second.create()
        starting = next(event for event in events if event["sandbox"] == sandbox.id)
    with Api(second) as api:
        events = api.lines("GET", f"/v1/events?after={starting['seq']}")
        running = next(event for event in events if event["sandbox"] == sandbox.id)
    assert (starting["state"], running["state"]) == ("starting", "running")


@pytest.mark.any_vmm
def test_a_suspended_sandbox_expires_with_no_node_to_watch_it(fleet):
    sandbox = fleet.home.create(f"--ttl={seconds(8):.0f}s")
    sandbox.do("suspend")
    wait_for(lambda: fleet.home.json("ls") == [], "it to expire")
    assert [record["state"] for record in sandbox.audit(kind="lifecycle")][-2:] == ["suspended", "removed"]


@pytest.mark.any_vmm
def test_an_audit_record_that_is_changed_in_the_database_is_noticed(fleet):
    sandbox = fleet.home.create()
    sandbox("true")
    sandbox.do("rm")
    assert fleet.home.json("audit", sandbox.id, "--verify")["intact"]
    fleet.query(
        "UPDATE audit_chunks SET records ="
        " convert_to(replace(convert_from(records, 'UTF8'), '\"sh\"', '\"ls\"'), 'UTF8')"
        f" WHERE sandbox = '{sandbox.id}'"
    )
    result = fleet.home.attempt("audit", sandbox.id, "--verify")
    assert result.returncode == 1 and "has been changed" in result.stdout + result.stderr


@pytest.mark.any_vmm
def test_doctor_checks_the_fleet_from_a_control_server_and_the_lease_on_a_node(fleet):
    checks = {row["check"]: row["result"] for row in fleet.home.json("doctor")}
    assert checks == dict.fromkeys(["server", "node n1", "node n2", "store"], "ok")
    on_node = json.loads(fleet.nodes["n1"].attempt("doctor", "--json").stdout)
    assert [row["result"] for row in on_node if row["check"] in ("fleet", "store")] == ["ok", "ok"]
    assert fleet.nodes["n1"]("node", "ready") == ""
    assert "not a node's home" in fleet.home.refuse("node", "ready")


@pytest.mark.any_vmm
def test_a_control_server_speaks_tls_under_the_fleets_ca(fleet):
    control = Control(fleet, "with-tls")
    control.configure(**control.settings, tls={"names": ["airlock.test"]})
    control.serve()
    try:
        key = control("key", "create", "over-tls", "--role=admin").strip()
        remote = {"AIRLOCK_URL": f"https://localhost:{control.port}", "AIRLOCK_API_KEY": key}
        assert "certificate" in fleet.home.refuse("ls", env=remote)
        assert fleet.home.json("ls", env=remote | {"AIRLOCK_CA_FILE": str(control.path / "tls/ca.pem")}) == []
    finally:
        control.stop()


@pytest.mark.any_vmm
def test_the_metrics_port_shows_the_fleets_load_and_no_tenant(fleet):
    control, port = Control(fleet, "with-metrics"), host.free_port()
    control.configure(**control.settings, metrics_listen=f"127.0.0.1:{port}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        assert sandbox.id not in text and "tenant=" not in text
        return {name: float(value) for name, value in re.findall(r"^airlock_(\w+) (.*)", text, re.M)}

    sandbox = fleet.home.create()
    control.serve()
    try:
        calm = scrape()
        assert (calm["database_up"], calm["fleet_waiting_sandboxes"], calm["fleet_lost_sandboxes"]) == (
            1,
            0,
            0,
        )
        assert 0 < calm["fleet_load"] < 1
        assert calm["fleet_nodes_in_use"] == pytest.approx(2 * calm["fleet_load"], abs=0.001)
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(f"http://127.0.0.1:{port}/v1/sandboxes")

        for name in fleet.other_node(sandbox), fleet.node_of(sandbox):
            control("node", "drain", name)
        control.refuse("create")
        full = scrape()
        assert (full["fleet_waiting_sandboxes"], full["fleet_refusals_total"]) == (1, 1)
        assert full["fleet_load"] >= 1
    finally:
        control.stop()


@pytest.mark.any_vmm
def test_a_control_server_that_cannot_start_says_why(fleet):
    control = Control(fleet, "refused")
    usual = control.settings

    def refusal(**changes):
        control.configure(**{name: value for name, value in (usual | changes).items() if value})
        (control.path / "test.log").write_text("")
        control.launch()
        assert control.server.wait(seconds(30)) == 1
        assert PASSWORD not in control.log
        return control.log

    (fleet.folder / "other-key").write_text("A" * 43 + "=")
    assert "needs database" in refusal(database=None)
    assert "needs store" in refusal(store=None, s3=None)
    assert "needs master_key" in refusal(master_key=None)
    assert "master key" in refusal(master_key=str(fleet.folder / "other-key"))
    assert "database is unavailable" in refusal(database=fleet.postgres.url("missing"))
    fleet.query("UPDATE schema_version SET oldest_reader = 1000")
    try:
        assert "newer Airlock" in refusal()
    finally:
        fleet.query("UPDATE schema_version SET oldest_reader = 1")
    assert "airlock control" in control.refuse("ls")


@pytest.mark.slow
@pytest.mark.any_vmm
def test_the_demo_shows_one_process_on_both_nodes(s3_server):
    shown = subprocess.run(["make", "-s", "demo-fleet"], cwd=ROOT, capture_output=True, text=True)
    assert shown.returncode == 0, shown
    before, after = re.findall(r"^On (\w+): process (\d+) has counted to (\d+)$", shown.stdout, re.M)
    assert before[0] != after[0] and before[1] == after[1] and int(before[2]) < int(after[2])
