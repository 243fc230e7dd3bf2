"""The server crashes at each named step of each operation. See src/store/failure_point.h."""

import os
import re
import shutil

import pytest

from harness.home import IS_SANITIZED, ROOT, Sandbox
from harness.releases import copy_released
from harness.saves import evict_snapshots, own_objects
from harness.timing import wait_for

CAPTURE = ["capture.frozen", "capture.memory_read", "capture.committed"]
LAUNCH = ["launch.vmm_started", "launch.restored"]
SUSPENDED = ["suspend.committed", "suspend.vmm_removed", "suspend.disk_removed"]
COMMIT = ["volume.stored", "volume.committed"]
RESUMED = ["resume.committed", "resume.state_stored", "launch.guest_answered"]

# For each operation, the points that it passes, under what a crash there must leave. Those of a volume are
# under the command that passes them.
POINTS = {
    "create": {
        "undone": [
            "create.row_stored",
            "create.folder_prepared",
            *LAUNCH,
            "launch.guest_answered",
            "create.guest_ready",
        ],
        "done": ["create.committed"],
    },
    "suspend": {"running": [*CAPTURE, "save.written"], "suspended": SUSPENDED},
    "resume": {"suspended": ["save.unpacked", "resume.disk_moved", *LAUNCH], "running": RESUMED},
    "checkpoint": {"undone": [*CAPTURE, "save.written"], "done": ["checkpoint.committed"]},
    "collect": {"done": ["collect.deleted"]},
    "backup": {"undone": ["backup.sandboxes_staged"]},
    "move": {"done": ["image.stored", "convert.written"]},
    "fetch": {"undone": ["image.fetched"]},
    "rollback": {
        "undone": ["save.unpacked", "rollback.frozen"],
        "suspended": [*SUSPENDED, "resume.disk_moved", *LAUNCH],
        "running": RESUMED,
    },
    "volume": {
        "create": ["volume.in_drive"],
        "rollback": [*COMMIT, "volume.in_drive"],
        "suspend": [*COMMIT, "save.written", "suspend.committed"],
        "rm": ["remove.flushing", "remove.vmm_removed", *COMMIT],
    },
    "fork": {
        "undone": [
            *CAPTURE,
            "fork.parent_copied",
            "create.row_stored",
            "fork.folder_prepared",
            *LAUNCH,
            "create.guest_ready",
        ],
        "done": ["create.committed", "fork.children_started"],
    },
}
QUICK = {("create", "launch.restored"), ("suspend", "suspend.committed")}


def at_each_point(operation):
    return pytest.mark.parametrize(
        ("point", "outcome"),
        [
            pytest.param(
                point,
                outcome,
                id=f"{outcome}-{point}" if operation == "volume" else point,
                marks=[pytest.mark.sanitized, *[pytest.mark.lengthy] * ((operation, point) not in QUICK)],
            )
            for outcome, points in POINTS[operation].items()
            for point in points
        ],
    )


def require_failure_points():
    if not IS_SANITIZED:
        pytest.skip("only the test build has failure points; run `make test-sanitized`")


@pytest.fixture
def home(own_home):
    """Whatever a test does, removing its sandboxes must leave nothing of them on the host."""
    require_failure_points()
    own_home.serve()
    clean = own_home.footprint()
    yield own_home
    own_home.remove_sandboxes()
    wait_for(lambda: own_home.footprint() == clean, "the last leftovers to go")
    wait_for(lambda: not own_objects(own_home), "the collection")


@pytest.fixture
def sandbox(home, http):
    """It may reach api.test and other.test, and has a process that must neither stop nor skip."""
    sandbox = home.create_with(allow=[f"api.test:{http.port}", f"other.test:{http.port}"])
    sandbox.count()
    write(sandbox, "first")
    return sandbox


def write(sandbox, word):
    sandbox(f"echo {word} | tee on-disk >/dev/shm/in-memory")


def write_second_and_tighten(sandbox, http):
    write(sandbox, "second")
    sandbox.set_policy(allow=[f"api.test:{http.port}"])


def crash(home, point, *command):
    """Runs a command whose server dies at `point`, and waits for the next server to clean up."""
    trigger = home.path / "state" / f"crash-at-{point}"
    server = home.role("server")
    trigger.touch()
    result = home.attempt(*command)
    assert not trigger.exists(), f"{command} did not pass {point}: {result}"
    assert result.returncode != 0, result
    wait_for(lambda: home.role("server").pid != server.pid and home.is_answering(), "the next server")
    wait_for(lambda: not {"starting", "removing"} & {each["state"] for each in home.json("ls")}, "the sweep")


def assert_intact(sandbox, word, http):
    """It has lost no write and no process, its latest policy is in force, and its audit log verifies."""
    assert sandbox("cat on-disk /dev/shm/in-memory").split() == [word, word]
    assert sandbox.counted()
    earlier = len(http.requests)
    urls = " ".join(f"-o /dev/null http://{host}:{http.port}/" for host in ("api.test", "other.test"))
    sandbox(f"curl -s {urls} || true")
    assert [request.headers["Host"] for request in http.requests[earlier:]] == [f"api.test:{http.port}"]
    sandbox.do("audit", "--verify")


def test_every_point_in_the_source_is_listed():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.c"))
    listed = {point for outcomes in POINTS.values() for points in outcomes.values() for point in points}
    assert sorted(re.findall(r'FAILURE_POINT\("(.*?)"\)', sources)) == sorted(listed)


@at_each_point("create")
def test_create(home, point, outcome):
    crash(home, point, "create", "--name=new")
    if outcome == "undone":
        assert home.json("ls") == []
        home.create("--name=new")
    assert [each["state"] for each in home.json("ls")] == ["running"]
    assert Sandbox(home, "new")("echo alive") == "alive\n"


@pytest.mark.lengthy
@at_each_point("suspend")
def test_suspend(home, sandbox, http, point, outcome):
    write_second_and_tighten(sandbox, http)
    crash(home, point, "suspend", sandbox.id)
    sandbox.await_state(outcome)
    if outcome == "suspended":
        wait_for(lambda: not sandbox.processes(gateway=False), "its VMM to end")
    assert_intact(sandbox, "second", http)


@at_each_point("resume")
def test_resume(home, sandbox, http, point, outcome):
    write_second_and_tighten(sandbox, http)
    sandbox.do("suspend")
    crash(home, point, "resume", sandbox.id)
    sandbox.await_state(outcome)
    if outcome == "suspended":
        wait_for(lambda: not sandbox.processes(gateway=False), "its VMM to end")
    assert_intact(sandbox, "second", http)
    assert not (sandbox.folder / "save").exists() and not (sandbox.folder / "resumed").exists()


@at_each_point("checkpoint")
def test_checkpoint(home, sandbox, http, point, outcome):
    crash(home, point, "checkpoint", sandbox.id)
    assert sandbox.state == "running"
    taken = [each["id"] for each in home.json("checkpoints", sandbox.id)]
    assert len(taken) == (outcome == "done")
    write_second_and_tighten(sandbox, http)
    sandbox.do("checkpoint")  # which must have the changes that the first one saw too
    evict_snapshots(sandbox)
    sandbox.do("rollback")
    assert_intact(sandbox, "second", http)
    if outcome == "done":
        sandbox.do("rollback", *taken)
        assert_intact(sandbox, "first", http)


@at_each_point("collect")
def test_collect(home, sandbox, http, point, outcome):
    first = sandbox.do("checkpoint")
    write_second_and_tighten(sandbox, http)
    sandbox.do("checkpoint")
    trigger = home.path / "state" / f"crash-at-{point}"
    trigger.touch()
    home.attempt("checkpoints", sandbox.id, "--rm", first)
    wait_for(lambda: not trigger.exists() and home.is_answering(), "the next server")
    evict_snapshots(sandbox)
    sandbox.do("rollback")
    assert_intact(sandbox, "second", http)


@at_each_point("rollback")
def test_rollback(home, sandbox, http, point, outcome):
    checkpoint = sandbox.do("checkpoint")
    write_second_and_tighten(sandbox, http)
    crash(home, point, "rollback", sandbox.id)
    sandbox.await_state("running" if outcome == "undone" else outcome)
    assert_intact(sandbox, "second" if outcome == "undone" else "first", http)
    assert [each["id"] for each in home.json("checkpoints", sandbox.id)] == [checkpoint]


@at_each_point("fork")
def test_fork(home, sandbox, http, point, outcome):
    write_second_and_tighten(sandbox, http)
    crash(home, point, "fork", sandbox.id)
    listed = home.json("ls")
    assert [each["state"] for each in listed] == ["running"] * (2 if outcome == "done" else 1)
    for each in listed:
        assert_intact(Sandbox(home, each["id"]), "second", http)


@at_each_point("volume")
def test_volume(home, point, outcome):
    """No write is lost, not even one that was never synced, and the claim ends with the sandbox."""
    write, command = "--volume=data:/data", outcome
    home("volume", "create", "data", "--size=64M")
    if command == "create":
        crash(home, point, "create", write)
    writer = home.create(write)
    writer("echo first >/data/note")
    writer.do("checkpoint")
    writer("echo second >>/data/note")
    if command != "create":
        crash(home, point, command, writer.id)
    if command != "rm":
        assert writer.id in home.refuse("create", write)
        assert writer("cat /data/note; touch /data/note") == "first\nsecond\n"
        writer.do("rm")
    assert home("run", write, "--", "cat", "/data/note") == "first\nsecond\n"
    home("volume", "rm", "data")


@at_each_point("backup")
def test_backup(home, sandbox, http, tmp_path, point, outcome):
    write_second_and_tighten(sandbox, http)
    crash(home, point, "backup", tmp_path / "backup")
    assert not list(tmp_path.iterdir())
    assert_intact(sandbox, "second", http)


@pytest.fixture
def stored_home(new_home, tmp_path):
    """It has the small saves and images of the first release, and a store for them to move to."""
    require_failure_points()
    copy_released("0.1.0", new_home)
    new_home.configure(store=str(tmp_path / "store"), cache_size="0")
    return new_home


def has_moved(home):
    return not any({"image", "base-disk"} & set(files) for _, _, files in os.walk(home.path / "state"))


@at_each_point("move")
def test_move_to_store(stored_home, tmp_path, point, outcome):
    (trigger := stored_home.path / "state" / f"crash-at-{point}").touch()
    stored_home.serve()
    wait_for(
        lambda: not trigger.exists() and has_moved(stored_home) and stored_home.is_answering(), "the move"
    )
    stored_home("rm", "asleep")
    stored_home("template", "rm", "saved")
    wait_for(lambda: not list(tmp_path.glob("store/airlock/objects/" + "?" * 32)), "the collection")


@at_each_point("fetch")
def test_fetch_image(own_home, tmp_path, point, outcome):
    require_failure_points()
    own_home.configure(store=str(tmp_path / "store"), cache_size="0")
    own_home("backup", tmp_path / "backup", limit=600)
    own_home.shutdown()
    (own_home.path / "images/templates/base/image").unlink()
    shutil.rmtree(own_home.path / "state/images/cache")
    own_home.serve()
    crash(own_home, point, "create")
    assert own_home.json("ls") == [] and own_home("run", "--", "echo", "alive", limit=600) == "alive\n"
