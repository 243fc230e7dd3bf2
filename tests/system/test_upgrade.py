"""What earlier releases stored, and the guests that they started."""

import json
import shutil

import pytest

from harness.home import AIRLOCK, Home, Sandbox, copy
from harness.releases import RELEASED, build_last_release, copy_released
from harness.saves import read_save
from harness.timing import wait_for

SMALL = ["--memory=256M", "--disk=256M"]
MIB = 1 << 20


@pytest.mark.any_vmm
@pytest.mark.parametrize("release", sorted(path.name for path in RELEASED.iterdir() if path.is_dir()))
def test_the_home_of_each_release_opens_whole(release, new_home, example_site):
    home = new_home
    copy_released(release, home)
    home.link_images()
    home.configure(egress=example_site.egress, audit_retention="forever")
    home.listen()

    home("audit", "old", "--verify")
    assert [record["path"] for record in home.audit("old", kind="request", secret="TOKEN")] == ["/hello"]
    holder = {
        "AIRLOCK_URL": f"http://127.0.0.1:{home.port}",
        "AIRLOCK_API_KEY": (home.path / "key").read_text(),
    }
    home(
        "run",
        "--allow=api.example.com",
        "--secret=TOKEN",
        "--",
        "curl",
        "https://api.example.com/",
        env=holder,
    )
    assert example_site.requests[0].headers["X-Api-Key"] == "not-a-real-token-0123456789"
    assert "does not cover" in home.refuse("create", "--allow=example.com", env=holder)


def versions(home):
    """Of every save in the home."""
    patterns = "sandboxes/*/save", "sandboxes/*/checkpoints/*", "templates/*/*/save"
    return [
        int(path.open("rb").read(15)[-2:]) for each in patterns for path in (home.path / "state").glob(each)
    ]


def bases(home):
    return [
        *(home.path / "state").glob("sandboxes/*/base-*"),
        *(home.path / "state").glob("templates/*/*/base-*"),
    ]


def assert_has_what_the_release_saved(home):
    asleep = Sandbox(home, home.json("inspect", "asleep")["id"])
    (checkpoint,) = home.json("checkpoints", "asleep")
    assert asleep.state == "suspended" and checkpoint["platform"]["vmm_version"] == "1.0.0"
    assert [record["checkpoint"] for record in asleep.audit(kind="checkpoint")] == [checkpoint["id"]]
    asleep.do("audit", "--verify")
    assert [(each["name"], each["saved"]) for each in home.json("template", "ls")] == [("saved", True)]
    assert {"checkpoint", "suspended", "template"} <= {row["kind"] for row in home.json("df")}
    for command in "resume", "rollback", "fork":
        assert "it ran on qemu 1.0.0" in home.refuse(command, "asleep")
    return asleep, checkpoint


@pytest.mark.any_vmm
def test_the_releases_saves_are_kept_as_they_are_through_an_upgrade_and_a_backup(
    empty_home, new_home, tmp_path
):
    copy_released("0.1.0", empty_home)
    empty_home("backup", tmp_path / "before", "--offline")
    assert (empty_home.path / "format").read_text() == "airlock-home 1\n"
    new_home("restore", tmp_path / "before")
    for home in empty_home, new_home:
        asleep, checkpoint = assert_has_what_the_release_saved(home)
        assert (home.path / "format").read_text() == "airlock-home 2\n"
        asleep.do("checkpoints", "--rm", checkpoint["id"])
        assert versions(home) == [1, 1] and len(bases(home)) == 4


@pytest.mark.any_vmm
def test_the_releases_saves_move_to_a_store_unless_they_are_damaged(new_home, tmp_path):
    home = new_home
    copy_released("0.1.0", home)
    base = home.path / "state/templates/default/saved:latest/base-memory"
    good = base.read_bytes()
    base.write_bytes(bytes(len(good)))
    home.configure(store=str(tmp_path / "store"))
    home.serve()
    wait_for(lambda: versions(home) == [2, 2, 1] and len(bases(home)) == 2, "the sandbox's saves to move")
    assert "base-memory beside it" in (home.path / "test.log").read_text()

    home.shutdown()
    base.write_bytes(good)
    home.serve()
    wait_for(lambda: versions(home) == [2, 2, 2] and not bases(home), "the template's save to move")
    asleep, _ = assert_has_what_the_release_saved(home)
    manifest, listed = read_save(asleep.folder / "save")
    assert (manifest["kind"], manifest["encrypted"]) == ("suspension", True)
    assert all((tmp_path / "store/airlock/objects" / each.name).exists() for each in listed)
    assert not (asleep.folder / "image").exists()


@pytest.fixture
def released_home(request, new_home):
    """Set up by the last release, whose program its commands run."""
    home = new_home
    home.program = [build_last_release()]
    home.link_images()

    # Without a recipe, neither release builds the template again.
    settings = home.path / "images/templates/base/template.json"
    kept = {key: value for key, value in json.loads(settings.read_text()).items() if key != "recipe"}
    settings.unlink()
    settings.write_text(json.dumps(kept))
    firecracker = ["--firecracker", request.config.getoption("--firecracker")] * (home.vmm == "firecracker")
    home("setup", *firecracker, limit=600)
    yield home
    home.program = [AIRLOCK]


def unshare_images(home):
    """That release's backup fails if another test's home links a file meanwhile."""
    shared = (home.path / "images").rename(home.path / "shared")
    copy(shared, home.path / "images")
    shutil.rmtree(shared)


def upgrade(home):
    home.shutdown()
    release, home.program = home.program, [AIRLOCK]
    home("setup", limit=600)
    home.shutdown()
    home.program = release
    assert "newer Airlock" in home.refuse("ls")
    home.program = [AIRLOCK]


def marked(home, word):
    sandbox = home.create(*SMALL)
    sandbox.count()
    mark(sandbox, word)
    return sandbox


def mark(sandbox, word):
    sandbox(f"echo {word} | tee on-disk >/dev/shm/in-memory; sync")


def assert_carries_on(sandbox, word):
    assert sandbox("cat on-disk /dev/shm/in-memory", limit=600).split() == [word, word] and sandbox.counted()


@pytest.mark.slow
def test_guests_that_the_last_release_started_carry_on(released_home):
    home = released_home
    running, failed = marked(home, "first"), marked(home, "failed")
    noise = running("head -c 32M /dev/urandom >noise; sha256sum noise")
    old = running.do("checkpoint")
    mark(running, "second")
    failed.vmm.kill()
    failed.await_state("failed")
    vmm = running.vmm.pid
    upgrade(home)

    assert_carries_on(running, "second")
    assert running.vmm.pid == vmm
    first = home.json("checkpoint", running.id)
    mark(running, "third")
    second = home.json("checkpoint", running.id)
    assert first["disk_bytes"] > 32 * MIB and second["disk_bytes"] + second["memory_bytes"] < 8 * MIB
    (child,) = running.fork()
    assert_carries_on(child, "third")
    running.do("suspend")
    assert_carries_on(running, "third")
    for checkpoint, word in (old, "first"), (first["id"], "second"), (second["id"], "third"):
        running.do("rollback", checkpoint)
        assert_carries_on(running, word)
        assert running("sha256sum noise") == noise

    assert (running.folder / "base-memory").exists()
    running.do("checkpoints", "--rm", old)
    failed.do("resume", "--boot")
    assert failed("cat on-disk") == "failed\n" and not bases(home)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["in place", "from its backup", "into a store"])
def test_what_the_last_release_saved_wakes_with_its_processes(
    released_home, new_path, request, tmp_path, way
):
    home = released_home
    if way == "from its backup":
        unshare_images(home)
    home.configure(encrypt_saves=way == "into a store")
    sandbox = marked(home, "first")
    checkpoint = sandbox.do("checkpoint")
    mark(sandbox, "second")
    home("template", "save", "saved", sandbox.id)
    mark(sandbox, "third")
    sandbox.do("suspend")

    if way == "from its backup":
        home.shutdown()
        home("backup", tmp_path / "backup", limit=600)
        sandbox.home = home = Home(new_path(), home.vmm)
        request.addfinalizer(home.destroy)
        home("restore", tmp_path / "backup", limit=600)
        home("setup", limit=600)
    else:
        upgrade(home)
    assert versions(home) == [1, 1, 1]
    if way == "into a store":
        home.configure(store=str(tmp_path / "store"), cache_size="0")
        home.serve()
        wait_for(lambda: not bases(home), "the saves to move", 600)
        assert versions(home) == [2, 2, 2]

    assert_carries_on(sandbox, "third")
    assert_carries_on(home.create("--template=saved"), "second")
    sandbox.do("rollback", checkpoint)
    assert_carries_on(sandbox, "first")
    sandbox.do("checkpoints", "--rm", checkpoint)
    assert not list(sandbox.folder.glob("base-*"))
