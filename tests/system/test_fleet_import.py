"""`airlock control --import`: a single machine's home becomes a fleet's."""

import contextlib
import json
import os
import shutil

import pytest

from harness.api import Api
from harness.fleet import Control, Fleet
from harness.home import AIRLOCK, Sandbox
from harness.releases import build_last_release

pytestmark = [pytest.mark.lengthy, pytest.mark.any_vmm]

SMALL = ["--memory=256M", "--disk=256M"]
CURL = "curl -s -b jar -c jar"


@pytest.fixture
def new_fleet(postgres, s3_server, clone_seed, vmm):
    """None of its machines has started."""
    with Fleet.started(postgres, s3_server, clone_seed, vmm, 0, ()) as fleet:
        yield fleet


def attempt_import(fleet, home):
    control = Control(fleet, "importer")
    before = sorted(os.listdir(control.path))
    result = control.attempt("control", "--import", home.path, env=fleet.bucket.variables, limit=600)
    assert sorted(os.listdir(control.path)) == before
    shutil.rmtree(control.path)
    return result


def refusal(fleet, home):
    result = attempt_import(fleet, home)
    assert result.returncode == 1, result
    return result.stderr.splitlines()[-1]


def import_and_start(fleet, home):
    result = attempt_import(fleet, home)
    assert result.returncode == 0, result.stderr
    fleet.add_controls(1)
    fleet.add_node("n1")
    return fleet.home


@contextlib.contextmanager
def failing(fleet, table, when=""):
    """Every row that is added to the table fails."""
    fleet.query(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'on purpose'; END $$;"
        f"CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON {table} {when} "
        "FOR EACH ROW EXECUTE FUNCTION refuse()"
    )
    yield
    fleet.query("DROP FUNCTION refuse CASCADE")


def create_once(home):
    with Api(home) as api:
        body = {"memory": "256M", "disk": "256M"}
        return api.call("POST", "/v1/sandboxes", body, {"Idempotency-Key": "once"})[1]["id"]


def test_a_home_with_one_of_everything_carries_on_in_the_fleet(own_home, new_fleet, https, token):
    old, place, team = own_home, f"api.test:{https.port}", {"AIRLOCK_TENANT": "team"}
    https.routes["/login"] = lambda handler: handler.reply(
        200, headers={"Set-Cookie": "session=a-session-that-the-gateway-keeps-7; HttpOnly; Secure; Path=/"}
    )
    fetch = f"curl -s -o /dev/null -w '%{{http_code}} ' https://{place}/"
    old.listen()
    key = old.key("robot")["AIRLOCK_API_KEY"]
    old("secret", "set", "TOKEN", f"--to={place}", input=token)
    old("secret", "set", "PASSWORD", f"--to={place}/login=login:pass", input=token)
    old("secret", "set", "THEIRS", f"--to={place}", input=token, env=team)
    old("volume", "create", "data", "--size=64M")

    options = "--name=work", "--label=job=7", "--volume=data:/data", *SMALL
    work = old.create_with(*options, allow=[place], secrets=["TOKEN"], budget={"requests": 3})
    work.count()
    work("echo volume >/data/file; echo early >/root/file", "--user=root")
    checkpoint = work.do("checkpoint")
    old("template", "save", "saved", work.id)
    work("echo late >/root/file", "--user=root")
    (fork,) = work.fork()
    assert work(fetch) == "200 "
    member = old.create(f"--allow={place}", "--secret=PASSWORD", *SMALL)
    member(f"{CURL} -d pass=airlock-placeholder-PASSWORD https://{place}/login")
    repeated = create_once(old)
    gone = old.create("--name=gone", *SMALL)
    gone.do("rm")

    assert "shutdown --suspend" in refusal(new_fleet, old)
    for sandbox in work, fork, member:  # the import suspends the last
        sandbox.do("suspend")
    logs = {name: (old.json("audit", name, "--verify"), old.audit(name)) for name in ("work", "gone")}
    listings = {kind: old.json(kind, "ls") for kind in ("key", "secret", "volume", "template")}
    described, checkpoints = old.json("inspect", "work"), old.json("checkpoints", "work")
    old.shutdown()
    home = import_and_start(new_fleet, old)

    assert "moved into a fleet" in old.refuse("ls")
    assert "in the fleet already" in attempt_import(new_fleet, old).stderr
    assert {name: (home.json("audit", name, "--verify"), home.audit(name)) for name in logs} == logs
    assert home.json("inspect", "work") == described | {"node": None}
    assert home.json("key", "ls") == listings.pop("key")  # before it is used again
    assert [each["id"] for each in home.json("ls", "--label=job=7")] == [work.id, fork.id]
    assert [each["name"] for each in home.json("secret", "ls", env=team)] == ["THEIRS"]
    assert home("ls", env={"AIRLOCK_URL": home.url, "AIRLOCK_API_KEY": key})
    assert create_once(home) == repeated
    assert "data" in home.refuse("create", "--volume=data:/data", *SMALL)
    assert home("run", "--template=saved", "--user=root", "--", "cat", "/root/file") == "early\n"
    assert home("run", *SMALL, "--volume=data:/data:ro", "--", "cat", "/data/file") == "volume\n"
    assert {kind: home.json(kind, "ls") for kind in listings} == listings
    assert home.json("checkpoints", "work") == [each | {"encrypted": True} for each in checkpoints]

    work, fork, member = (Sandbox(home, each.id) for each in (work, fork, member))
    assert work.counted() and fork.counted()
    assert work("cat /data/file /root/file", "--user=root") == "volume\nlate\n"
    assert fork(fetch) + work(f"{fetch}; {fetch}") == "200 200 403 "
    assert https.requests[-1].headers["Authorization"] == f"Bearer {token}"
    member(f"{CURL} https://{place}/me")
    assert https.requests[-1].headers["Cookie"] == "session=a-session-that-the-gateway-keeps-7"
    work.do("rollback", checkpoint)
    assert work("cat /root/file", "--user=root") == "early\n"
    assert home.json("audit", "work", "--verify")["intact"]
    saves = "SELECT count(*) FROM files WHERE name ~ 'save$|^checkpoints/' AND position('{}' IN content) > 0"
    assert new_fleet.query(saves.format('"key":')) == "0" != new_fleet.query(saves.format('"encrypted":true'))
    assert home.audit("work")[: len(logs["work"][1])] == logs["work"][1]


def test_an_import_that_is_refused_or_fails_loses_nothing_and_can_be_repeated(own_home, new_fleet, tmp_path):
    old, fleet = own_home, new_fleet
    old.configure(**old.settings, store=str(tmp_path / "store"))
    (tmp_path / "value").write_text("a-value-from-the-host")
    old("secret", "set", "HOSTS", "--to=api.test", f"--file={tmp_path}/value")
    sandbox, failed, edited = (old.create(*SMALL) for _ in range(3))
    sandbox.count()
    failed("echo kept >file; sync")
    failed.vmm.kill()
    failed.await_state("failed")
    edited.do("rm")
    old("shutdown", "--suspend")
    log = old.path / "state/audit" / edited.id
    log.write_bytes(log.read_bytes().replace(b"running", b"RUNNING"))
    assert "HOSTS (tenant default)" in refusal(fleet, old)
    old("secret", "rm", "HOSTS")
    old.shutdown()

    def is_empty():
        return fleet.query("SELECT count(*) FROM files WHERE folder <> 'imports'") == "0"

    with failing(fleet, "audit_chunks"):
        assert "on purpose" in refusal(fleet, old)
    assert is_empty() and sandbox.counted()
    old.shutdown()
    with failing(fleet, "audit_chunks", "INITIALLY DEFERRED"):
        assert "run it again" in refusal(fleet, old)
    assert is_empty() and "moved into a fleet" in old.refuse("ls")

    settings = fleet.settings
    fleet.settings = settings | {"database": fleet.postgres.url(fleet.postgres.new_database())}
    assert "another database" in refusal(fleet, old)
    fleet.settings = settings
    home = import_and_start(fleet, old)
    assert Sandbox(home, sandbox.id).counted()
    home("resume", failed.id, "--boot")
    assert Sandbox(home, failed.id)("cat file") == "kept\n"
    assert not json.loads(home.attempt("audit", edited.id, "--verify", "--json").stdout)["intact"]

    other = fleet.clone_seed()
    assert "in use already" in refusal(fleet, other)
    other.destroy()


def test_a_home_that_uses_the_fleets_store_keeps_its_objects_there(own_home, new_fleet):
    new_fleet.bucket.attach(own_home)
    sandbox = own_home.create(*SMALL)
    sandbox.count()
    sandbox.do("suspend")
    own_home.shutdown()
    home = import_and_start(new_fleet, own_home)
    assert Sandbox(home, sandbox.id).counted()


@pytest.mark.slow
def test_a_home_of_the_last_release_is_imported_as_it_is(request, new_home, new_fleet):
    old = new_home
    release = old.program = [build_last_release()]
    old.link_images()

    # Without a recipe, that release does not build the template again.
    settings = old.path / "images/templates/base/template.json"
    kept = {key: value for key, value in json.loads(settings.read_text()).items() if key != "recipe"}
    settings.unlink()
    settings.write_text(json.dumps(kept))
    firecracker = ["--firecracker", request.config.getoption("--firecracker")] * (old.vmm == "firecracker")
    old("setup", *firecracker, limit=600)
    sandbox = old.create(*SMALL)
    sandbox.count()
    sandbox("echo early >file")
    checkpoint = sandbox.do("checkpoint")
    old("template", "save", "saved", sandbox.id)
    sandbox("echo late >file")
    sandbox.do("suspend")
    verdict = old.json("audit", sandbox.id, "--verify")
    old.shutdown()

    old.program = [AIRLOCK]
    home = import_and_start(new_fleet, old)
    sandbox = Sandbox(home, sandbox.id)
    assert home.json("audit", sandbox.id, "--verify") == verdict
    assert sandbox.counted() and sandbox("cat file") == "late\n"
    sandbox.do("rollback", checkpoint)
    assert sandbox("cat file") == home("run", "--template=saved", "--", "cat", "file") == "early\n"
    old.program = release
    assert "newer Airlock" in old.refuse("ls")
    old.program = [AIRLOCK]
