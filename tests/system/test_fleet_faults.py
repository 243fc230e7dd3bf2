"""A fleet whose machines, links, database and store fail. Each node is a host of its own on a test network."""

import contextlib
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass

import pytest

from git_server import Handler, LoopbackServer
from harness.e2b import Clients
from harness.fleet import Fleet
from harness.home import Sandbox
from harness.network import HUB, own_network
from harness.postgres import Postgres
from harness.s3 import S3Server
from harness.servers import running
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm

LEASE = seconds(4)
QUOTA = 2
IN_FLIGHT = seconds(0.5)  # for a request that had left its gateway


@dataclass
class Beat:
    time: float
    sandbox: str
    source: str
    token: str


class Witness(LoopbackServer):
    """Guests call it several times a second, so it sees where each runs, and with what secret."""

    class Handler(Handler):
        def do_GET(self):
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            self.server.beats.append(Beat(time.monotonic(), self.path.split("/")[1], self.client_address[0], token))
            self.reply(200, b"")

    def __init__(self, certificate):
        super().__init__(self.Handler, certificate)
        self.beats = []

    def handle_error(self, request, address):
        pass  # connections are broken on purpose

    def of(self, sandbox, since=0):
        return [beat for beat in self.beats if beat.sandbox == sandbox.id and beat.time > since]


class Lab:
    def __init__(self, fleet, network, witness):
        self.fleet, self.network, self.witness = fleet, network, witness
        self.place = f"api.test:{witness.port}"
        self.options = "--memory=256M", f"--allow={self.place}", "--secret=TOKEN"

    def set_token(self, control, token):
        return control.attempt("secret", "set", "TOKEN", f"--to={self.place}", input=token)

    def beating(self, sandbox):
        return f"(while :; do curl -s --rate 3/s 'https://{self.place}/{sandbox.id}/[1-99999]'; sleep 1; done >/dev/null 2>&1 &)"

    def create(self):
        sandbox = self.fleet.home.create(*self.options)
        sandbox(self.beating(sandbox))
        self.await_beat(sandbox)
        return sandbox

    def await_beat(self, sandbox):
        now = time.monotonic()
        return wait_for(lambda: self.witness.of(sandbox, now), f"a request from {sandbox.id}", 60)[0]

    def cut(self, name):
        """From all but the witness, so only the node itself can stop its guests' traffic."""
        return self.network.cut(self.fleet.addresses[name])

    @contextlib.contextmanager
    def node_off(self, name):
        self.fleet.nodes[name].power_off()
        yield
        self.fleet.nodes[name].serve()

    @contextlib.contextmanager
    def replica_killed(self, control):
        control.stop(signal.SIGKILL)
        yield
        control.serve()

    @contextlib.contextmanager
    def database_down(self):
        self.fleet.postgres.crash()
        yield
        self.fleet.postgres.start()

    def await_health(self):
        for name in self.fleet.nodes:
            self.fleet.await_node(name, "ready")

    def check_audit(self, sandbox):
        seen = len(self.witness.of(sandbox))
        wait_for(lambda: len(sandbox.audit(kind="request", verdict="allow")) >= seen, "a record of each request", 60)
        assert self.fleet.home.json("audit", sandbox.id, "--verify")["intact"]


@pytest.fixture(scope="module")
def shared_lab(new_path, clone_seed, vmm, certificate):
    settings = {"node_lease": f"{LEASE:.0f}s", "quota": {"sandboxes": QUOTA}}
    with (
        own_network() as network,
        Postgres.started() as postgres,
        S3Server.started(new_path()) as s3,
        running(Witness(certificate)) as witness,
        network.spared(witness.port),
        Fleet.started(postgres, s3, clone_seed, vmm, 2, ("n1", "n2"), network, **settings) as fleet,
    ):
        yield Lab(fleet, network, witness)


@pytest.fixture
def lab(shared_lab):
    shared_lab.await_health()
    assert shared_lab.set_token(shared_lab.fleet.home, "token-number-0").returncode == 0
    yield shared_lab
    shared_lab.await_health()
    shared_lab.fleet.home.remove_sandboxes()


class Model:
    """What one sandbox may hold. The test writes ever larger numbers to a file in its memory."""

    def __init__(self, sandbox):
        self.id = sandbox.id
        self.possible = {0}
        self.checkpointed = self.saved = 0
        self.floor = None  # after a request that may have taken it back to a save

    @property
    def least(self):
        return min(self.possible) if self.floor is None else self.floor

    def observe(self, value):
        assert value in self.possible or (self.floor is not None and value >= self.floor), vars(self)
        self.possible, self.floor = {value}, None


class Workload:
    """Each request may fail at any point, and may then have taken effect or not."""

    def __init__(self, lab, rng):
        self.lab, self.fleet, self.rng = lab, lab.fleet, rng
        self.models = [self.add() for _ in range(QUOTA)]
        self.numbers = itertools.count(1)
        self.rotations = []  # (when it was acknowledged, the token's number)
        self.successes = Counter()

    def add(self):
        sandbox = self.lab.create()
        sandbox("echo 0 >/dev/shm/value")
        sandbox.do("checkpoint")
        return Model(sandbox)

    def ask(self, *args):
        result = self.rng.choice(self.fleet.controls).attempt(*args, limit=300)
        return result.stdout if result.returncode == 0 else None

    def write(self, model):
        value = next(self.numbers)
        model.possible.add(value)
        script = f"cd /dev/shm; cat value; echo {value} >new; mv new value"
        if (before := self.ask("exec", model.id, "--", "sh", "-c", script)) is not None:
            model.observe(int(before))
            model.possible = {value}
        return before

    def save(self, model, command):
        if (output := self.ask(command, model.id)) is not None:
            model.saved = model.least
            model.checkpointed = model.least if command == "checkpoint" else model.checkpointed
        return output

    def checkpoint(self, model):
        return self.save(model, "checkpoint")

    def suspend(self, model):
        return self.save(model, "suspend")

    def move(self, model):
        return self.ask("move", model.id)

    def resume(self, model):
        if '"failed"' in (self.ask("inspect", model.id, "--json") or ""):
            model.floor = min(model.least, model.saved)
            return self.ask("resume", model.id) or self.rollback(model)
        return None

    def rollback(self, model):
        model.floor = model.saved = model.checkpointed
        return self.ask("rollback", model.id)

    def exceed_quota(self, model):
        assert self.ask("create", "--memory=256M") is None

    def rotate(self, model):
        number = next(self.numbers)
        if self.lab.set_token(self.rng.choice(self.fleet.controls), f"token-number-{number}").returncode != 0:
            return None
        self.rotations.append((time.monotonic(), number))
        return number

    def step(self):
        common = [self.write, self.write, self.write, self.resume, self.resume, self.move]
        action = self.rng.choice([*common, self.checkpoint, self.suspend, self.exceed_quota, self.rotate])
        self.successes[action.__name__] += action(self.rng.choice(self.models)) is not None
        time.sleep(0.1)

    def settle(self, model):
        wait_for(lambda: self.write(model) or self.resume(model) and self.write(model), f"{model.id} to answer", 180)


def inject_faults(lab, rng, count, done):
    fleet = lab.fleet
    faults = [
        lambda: lab.replica_killed(rng.choice(fleet.controls)),
        lambda: lab.node_off(rng.choice(sorted(fleet.nodes))),
        lambda: lab.cut(rng.choice(sorted(fleet.nodes))),
        lambda: lab.network.stopped(fleet.bucket.server.port),
        lab.database_down,
    ]
    order = [fault for _ in range(0, count, len(faults)) for fault in rng.sample(faults, len(faults))]
    for fault in order[:count]:
        time.sleep(seconds(rng.uniform(1, 4)))
        with fault():
            time.sleep(LEASE * rng.choice([0.3, 2.75]))
    done.set()


def assert_one_copy(beats, placements):
    """A node that goes on after another has begun shows as a change of source with no new placement to explain it."""
    sources = [source for source, _ in itertools.groupby(beat.source for beat in beats)]
    remaining = iter(placements)
    assert all(source in remaining for source in sources), (sources, placements)


def test_random_faults_lose_no_save_and_break_no_rule(lab):
    """AIRLOCK_TEST_SEED and AIRLOCK_TEST_FAULTS give other and longer runs."""
    fleet, seed, done = lab.fleet, int(os.environ.get("AIRLOCK_TEST_SEED", "1")), threading.Event()
    fleet.query(
        "CREATE TABLE seen_placements (n serial, sandbox text, node bigint);"
        "CREATE FUNCTION see_placement() RETURNS trigger LANGUAGE plpgsql AS"
        " $$ BEGIN INSERT INTO seen_placements VALUES (DEFAULT, NEW.id, NEW.node); RETURN NULL; END $$;"
        "CREATE TRIGGER see AFTER INSERT OR UPDATE OF epoch ON sandboxes FOR EACH ROW EXECUTE FUNCTION see_placement()"
    )
    work = Workload(lab, random.Random(seed))
    count = int(os.environ.get("AIRLOCK_TEST_FAULTS", "5"))
    faults = threading.Thread(target=inject_faults, args=(lab, random.Random(seed), count, done))
    faults.start()
    try:
        while faults.is_alive():
            work.step()
    finally:
        faults.join()
    assert done.is_set()
    print(work.successes)
    assert work.successes["write"] > 0

    lab.await_health()
    assert len(fleet.home.json("ls")) == QUOTA
    for model in work.models:
        sandbox = Sandbox(fleet.home, model.id)
        work.settle(model)
        lab.await_beat(sandbox)
        lab.check_audit(sandbox)
        names = fleet.query(f"SELECT name FROM seen_placements JOIN nodes ON id = node WHERE sandbox = '{model.id}' ORDER BY n")
        assert_one_copy(lab.witness.of(sandbox), [fleet.addresses[name] for name in names.split()])
        for acknowledged, number in work.rotations:
            tokens = {beat.token for beat in lab.witness.of(sandbox, acknowledged + IN_FLIGHT)}
            assert all(int(token.rpartition("-")[2]) >= number for token in tokens if token)


@pytest.mark.lengthy
def test_an_outage_shorter_than_the_lease_disturbs_nothing(lab):
    sandbox = lab.create()
    with sandbox.start("echo started; while [ ! -e /tmp/go ]; do sleep 0.2; done; echo ended") as attached:
        assert attached.stdout.readline() == b"started\n"
        with lab.database_down():
            assert "database is unavailable" in lab.fleet.home.refuse("ls")
            lab.await_beat(sandbox)
        wait_for(lambda: sandbox.attempt("touch /tmp/go").returncode == 0, "the fleet to answer")
        assert attached.communicate(timeout=seconds(30)) == (b"ended\n", b"")
    assert [record["state"] for record in sandbox.audit(kind="lifecycle")].count("paused") == 0
    lab.check_audit(sandbox)


@pytest.mark.lengthy
@pytest.mark.parametrize("server", ["alive", "stuck"])
def test_a_node_that_is_cut_off_stops_its_guests_and_carries_on_when_it_is_back(lab, server):
    sandbox = lab.create()
    sandbox.count()
    name = lab.fleet.node_of(sandbox)
    vmm, node = lab.fleet.on_its_node(sandbox).vmm, lab.fleet.nodes[name]
    with lab.cut(name), node.role("server").frozen() if server == "stuck" else contextlib.nullcontext():
        lab.fleet.await_node(name, "lost")
        lost, ticks = time.monotonic(), vmm.cpu_ticks()
        assert name in lab.fleet.home.json("inspect", sandbox.id)["reason"]
        assert "is lost" in lab.fleet.home.refuse("exec", sandbox.id, "--", "true")
        assert "never saved" in lab.fleet.home.refuse("resume", sandbox.id)
        time.sleep(2)
        assert lab.witness.of(sandbox, lost) == []
        assert vmm.cpu_ticks() - ticks <= 2
    sandbox.await_state("running", 60)
    assert sandbox.counted() > 0
    lab.await_beat(sandbox)
    lab.check_audit(sandbox)


@pytest.mark.lengthy
def test_a_lost_sandbox_comes_back_elsewhere_only_when_asked(lab):
    fleet, sandbox = lab.fleet, lab.create()
    sandbox("echo saved >/dev/shm/value")
    sandbox.do("checkpoint")
    sandbox("echo later >/dev/shm/value")
    name = fleet.node_of(sandbox)
    with lab.cut(name):
        assert f"the node {name} has yet to confirm" in lab.set_token(fleet.home, "token-number-1").stderr
        fleet.await_node(name, "lost")
        connect = f"import e2b\ntry: e2b.Sandbox.connect('{sandbox.id}')\nexcept Exception as error: print(error)"
        assert "is lost" in Clients(fleet.home).python("-", input=connect)
        assert sandbox.state == "failed"

        sandbox.do("resume")
        assert sandbox("cat /dev/shm/value") == "saved\n"
        assert lab.await_beat(sandbox).token == "token-number-1"
        resumed = time.monotonic()
    wait_for(lambda: not fleet.on_its_node(sandbox, name).folder.exists(), "the old copy to be deleted", 60)
    assert {beat.source for beat in lab.witness.of(sandbox, resumed)} <= {fleet.addresses[fleet.node_of(sandbox)]}
    lab.check_audit(sandbox)
    kinds = [record["kind"] for record in sandbox.audit() if record["kind"] in ("gap", "recovery", "late")]
    assert kinds[:3] == ["gap", "recovery", "late"]


@pytest.mark.lengthy
@pytest.mark.parametrize("victim", ["replica", "node"])
def test_an_attached_command_outlasts_a_server(lab, victim):
    fleet, sandbox = lab.fleet, lab.create()
    with sandbox.start("echo started; while [ ! -e /tmp/go ]; do sleep 0.2; done; echo ended") as attached:
        assert attached.stdout.readline() == b"started\n"
        if victim == "replica":
            with lab.replica_killed(fleet.home):
                assert Sandbox(fleet.controls[1], sandbox.id)("echo other") == "other\n"
        else:
            fleet.nodes[fleet.node_of(sandbox)].role("server").kill()
        wait_for(lambda: sandbox.attempt("touch /tmp/go").returncode == 0, "the fleet to answer")
        assert attached.communicate(timeout=seconds(60))[0] == b"ended\n"
        assert attached.returncode == 0


@pytest.mark.lengthy
def test_a_node_that_is_shut_out_stops_and_cannot_join_again(lab):
    fleet = lab.fleet
    node, token = fleet.add_node("taken"), fleet.home("node", "token").strip()
    sandbox = lab.create()
    fleet.home("move", sandbox.id, "taken")
    fleet.home("node", "rm", "--force", "taken")
    assert "taken" not in fleet.node_states()
    wait_for(lambda: not fleet.on_its_node(sandbox, "taken").processes(gateway=False), "its guest to end")
    sandbox.do("resume")
    assert lab.await_beat(sandbox).source != fleet.addresses["taken"]

    node.shutdown()
    (node.path / "node.json").unlink()
    again = node.attempt("serve", *fleet.join_options("taken"), env={"AIRLOCK_JOIN_TOKEN": token})
    assert "token is not valid" in again.stderr
    fleet.nodes.pop("taken").destroy()
