"""Homes that move through a backup."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.home import Sandbox
from harness.releases import RELEASED, copy_released
from harness.saves import read_save
from harness.timing import wait_for

SMALL = ["--memory=256M", "--disk=256M"]


def test_a_restored_home_has_all_that_the_first_had(own_home, new_home, https, token, tmp_path):
    host, archive = f"api.test:{https.port}", tmp_path / "back:up.tar"
    own_home("secret", "set", "TOKEN", f"--to={host}", input=token)
    own_home("key", "create", "ci")
    sandbox = own_home.create("--name=work", f"--allow={host}", "--secret=TOKEN")
    sandbox.count()
    checkpoint = sandbox.do("checkpoint")
    sandbox("echo later >note")
    own_home("backup", archive.name, cwd=tmp_path)
    assert sandbox.state == "running" and [each["id"] for each in own_home.json("checkpoints", "work")] == [
        checkpoint
    ]
    assert not any((own_home.path / "state/drafts").glob("backup-*")) and own_home.json("backups") == []
    sandbox("echo too-late >note")
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {archive.name: 0o600, f"{archive.name}.key": 0o600}
    assert "in use already" in own_home.refuse("restore", archive)

    (new_home.path / "config.yaml").unlink()
    new_home("restore", archive)
    sandbox.home = new_home
    assert sandbox.state == "suspended" and sandbox.counted()
    assert sandbox(f"cat note; curl -s https://{host}/") == "later\nhello\n"
    assert https.requests[0].headers["Authorization"] == f"Bearer {token}"
    sandbox.do("rollback", checkpoint)
    assert sandbox.counted() and sandbox("ls") == ""
    new_home("audit", "work", "--verify")
    assert [key["name"] for key in new_home.json("key", "ls")] == ["ci"]


@pytest.mark.any_vmm
def test_only_a_whole_backup_of_a_known_format_is_restored(empty_home, new_home, tmp_path):
    archive = tmp_path / "backup.tar"
    assert "holds nothing" in empty_home.refuse("backup", archive)
    empty_home.serve()
    assert "airlock shutdown" in empty_home.refuse("backup", archive, "--offline")
    assert "out of range" in empty_home.refuse("backup", archive, "--ttl=0")
    empty_home.shutdown()
    empty_home("backup", archive, "--offline")

    whole = archive.read_bytes()
    plain = plain_backup(empty_home)
    for newer in whole.replace(b"-backup 1", b"-backup 2"), plain.replace(b"-home 2", b"-home 3"):
        archive.write_bytes(newer)
        assert "newer Airlock" in new_home.refuse("restore", archive)
    for damaged in whole[:2048], whole[:-1], whole + b"x", whole[:100] + bytes(16) + whole[116:]:
        archive.write_bytes(damaged)
        assert "damaged" in new_home.refuse("restore", archive)
    for damaged in plain[:2048], plain[: len(plain) // 2 + 1], b"no archive":
        archive.write_bytes(damaged)
        new_home.refuse("restore", archive)
    assert {path.name for path in new_home.path.iterdir()} == {"config.yaml", "format", "lock"}


def plain_backup(home):
    """As the first release wrote them."""
    options = ["--create", "--sparse", "--numeric-owner", "--directory", home.path]
    return subprocess.check_output(["tar", *options, "format", "config.yaml", "state", "vault"])


@pytest.mark.any_vmm
def test_a_backup_is_useless_without_its_key(empty_home, new_home, token, tmp_path):
    archive, key = tmp_path / "backup", tmp_path / "backup.key"
    empty_home("secret", "set", "TOKEN", "--to=example.com", input=token)
    (empty_home.path / "tls").mkdir()
    (empty_home.path / "tls/ca.key").write_text("PRIVATE KEY")
    empty_home("backup", archive)
    first, first_key = archive.read_bytes(), key.read_text()
    (master_key,) = json.loads((empty_home.path / "vault/master.key").read_text())["keys"]
    assert not any(
        text.encode() in first for text in (master_key, "TOKEN", "SQLite", "PRIVATE", first_key.strip())
    )

    # The key serves later backups too, unless others could have read it or planted it.
    empty_home("backup", archive)
    assert key.read_text() == first_key and archive.read_bytes() != first
    key.chmod(0o644)
    assert "open to other users" in empty_home.refuse("backup", archive)
    assert "file of its own" in empty_home.refuse("backup", tmp_path / "x", "--key", tmp_path / "x")
    assert sorted(tmp_path.iterdir()) == [archive, key]

    key.rename(tmp_path / "elsewhere")
    assert "--key" in new_home.refuse("restore", archive)
    empty_home("backup", tmp_path / "other", "--key", key)
    assert "not the key" in new_home.refuse("restore", archive)
    new_home("restore", archive, "--key", tmp_path / "elsewhere")
    assert (new_home.path / "tls/ca.key").read_text() == "PRIVATE KEY"
    assert contents_by_name(new_home) == contents_by_name(empty_home)


@pytest.mark.any_vmm
def test_a_backup_goes_through_a_pipe(empty_home, new_home, token, tmp_path):
    empty_home("secret", "set", "TOKEN", "--to=example.com", input=token)
    with open("/dev/full", "w") as full:
        assert empty_home.attempt("backup", "-", stdout=full, cwd=tmp_path).returncode == 1
    stream = empty_home("backup", "-", text=False, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["airlock-backup.key"]
    new_home("restore", "-", input=stream, text=False, cwd=tmp_path)
    assert contents_by_name(new_home) == contents_by_name(empty_home)


@pytest.mark.any_vmm
def test_a_plain_backup_still_restores(empty_home, new_home, token, tmp_path):
    empty_home("secret", "set", "TOKEN", "--to=example.com", input=token)
    empty_home.shutdown()
    (archive := tmp_path / "old.tar").write_bytes(plain_backup(empty_home))
    assert "not encrypted" in new_home.refuse("restore", archive, "--key", tmp_path / "key")
    new_home("restore", archive)
    assert [secret["name"] for secret in new_home.json("secret", "ls")] == ["TOKEN"]


def contents_by_name(home):
    return {path.relative_to(home.path): data for path, data in contents(home.path / "vault").items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.any_vmm
@pytest.mark.parametrize("name", ["format", "vault/master.key", "vault/authority"])
def test_what_a_newer_release_wrote_is_refused_and_untouched(empty_home, name):
    empty_home("ls")
    empty_home.shutdown()
    path = empty_home.path / name
    text = path.read_text()
    path.write_text(
        "airlock-home 3\n" if name == "format" else json.dumps({**json.loads(text), "version": 2})
    )
    before = contents(empty_home.path / "vault"), contents(empty_home.path / "state"), path.read_text()
    assert "newer Airlock" in empty_home.refuse("ls")
    assert (
        contents(empty_home.path / "vault"),
        contents(empty_home.path / "state"),
        path.read_text(),
    ) == before


def states(home):
    return {each["id"]: each["state"] for each in home.json("ls")}


@contextlib.contextmanager
def in_background(work, pause=0):
    """Repeats `work` on a thread until the block ends."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause):
            work()

    with ThreadPoolExecutor() as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        future.result()


@pytest.mark.lengthy
def test_rows_folders_and_logs_agree_whatever_happens_during_a_backup(own_home, new_home, http, tmp_path):
    archive, url = tmp_path / "backup", f"http://api.test:{http.port}/"
    own_home("secret", "set", "KEPT", "--to=example.com", input="kept-value-0123456789")
    busy = own_home.create(*SMALL, f"--allow=api.test:{http.port}")
    busy.count()
    busy.detach(f"while :; do curl -s {url}; sleep 0.2; done >/dev/null")
    (twin,) = busy.fork()
    twin.do("pause")
    own_home("volume", "create", "data", "--size=64M")
    failed = own_home.create(*SMALL, "--volume=data:/data")
    failed("echo only-on-its-disk >note; echo uncommitted >/data/note; sync")
    failed.vmm.kill()
    failed.await_state("failed")

    def churn():
        own_home("rm", own_home.create(*SMALL).id)
        own_home("checkpoints", busy.id, "--rm", busy.do("checkpoint"))

    with own_home.start("run", "--name=leased", *SMALL, "--", "sh", "-c", "echo up; sleep 999") as client:
        assert client.stdout.readline() == b"up\n"
        with in_background(churn), in_background(lambda: own_home("secret", "rekey"), 1):
            own_home("backup", archive, limit=600)
        client.terminate()
    assert (busy.state, twin.state, failed.state) == ("running", "paused", "failed")

    new_home.configure(**own_home.settings)
    new_home("restore", archive, limit=600)
    restored = states(new_home)
    assert set(restored.values()) == {"suspended"} and {busy.id, twin.id, failed.id} <= set(restored)
    assert set(os.listdir(new_home.path / "state/sandboxes")) == set(restored)
    assert "leased" not in [each["name"] for each in new_home.json("ls")]
    assert [secret["name"] for secret in new_home.json("secret", "ls")] == ["KEPT"]
    for log in (new_home.path / "state/audit").glob("?" * 12):
        assert new_home.json("audit", log.name, "--verify")["intact"]
    assert new_home.audit("leased", kind="lifecycle")

    busy.home = twin.home = failed.home = new_home
    assert (busy.folder / "spent").samefile(twin.folder / "spent")
    assert busy.counted() and twin.counted() and busy.audit(path="/")
    assert "had failed" in new_home.json("inspect", failed.id)["reason"]
    assert "--boot" in new_home.refuse("resume", failed.id)
    failed.do("resume", "--boot")
    assert failed("cat note /data/note") == "only-on-its-disk\nuncommitted\n"


@pytest.mark.any_vmm
@pytest.mark.lengthy
@pytest.mark.parametrize("database", ["missing", "damaged"])
def test_a_home_without_its_database_is_backed_up_with_every_disk(own_home, new_home, tmp_path, database):
    archive = tmp_path / "backup"
    sandbox = own_home.create(*SMALL)
    sandbox("echo only-on-its-disk >note; sync")
    sandbox.vmm.kill()
    sandbox.await_state("failed")
    wait_for(lambda: not any((own_home.path / "jails/slots").iterdir()), "its jail to go")
    own_home.shutdown()
    (own_home.path / "state/state.db").write_bytes(b"" if database == "missing" else b"x" * 4096)

    result = own_home.attempt("backup", archive, limit=600)
    assert result.returncode == 0 and ("cannot start" in result.stderr) == (database == "damaged"), result
    new_home("restore", archive, limit=600)
    (new_home.path / "state/state.db").unlink()
    assert [each["id"] for each in new_home.json("recover")] == [sandbox.id]
    sandbox.home = new_home
    sandbox.await_state("failed")
    sandbox.do("resume", "--boot")
    assert sandbox("cat note") == "only-on-its-disk\n"
    sandbox.do("audit", "--verify")


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.parametrize("victim", ["client", "server"])
def test_a_backup_that_is_cut_short_leaves_nothing_and_cannot_be_restored(
    own_home, new_home, tmp_path, victim
):
    own_home.serve()
    with own_home.start("backup", "-", cwd=tmp_path) as client:
        start = client.stdout.read(100)
        assert any((own_home.path / "state/drafts").glob("backup-*"))
        (client if victim == "client" else own_home.role("server")).kill()
        wait_for(lambda: not any((own_home.path / "state/drafts").glob("backup-*")), "the folder to go")
        shutil.copy(tmp_path / "airlock-backup.key", tmp_path / "cut.key")
        with open(tmp_path / "cut", "wb") as cut:
            cut.write(start)
            shutil.copyfileobj(client.stdout, cut)
        assert client.wait() != 0
    assert "cut off" in new_home.refuse("restore", tmp_path / "cut")


def back_up(home, archive, *options):
    """Returns its id."""
    result = home.attempt("backup", archive, *options, limit=600)
    assert result.returncode == 0, result
    return re.search(r"--forget (\w+)", result.stderr)[1]


def names_in(save):
    return {each.name for each in read_save(save)[1]}


@pytest.mark.lengthy
def test_a_sandbox_suspended_into_a_bucket_wakes_in_a_restored_home(own_home, new_home, bucket, tmp_path):
    archive = tmp_path / "backup"
    bucket.attach(own_home)
    sandbox, other = own_home.create(*SMALL), own_home.create(*SMALL)
    sandbox.count()
    digest = sandbox("head -c 8M /dev/urandom >noise; sha256sum noise")
    own_home("suspend", sandbox.id, limit=600)
    needed = names_in(sandbox.folder / "save")
    backup = back_up(own_home, archive)
    (listed,) = own_home.json("backups")
    assert (listed["id"], listed["expires"]) == (backup, None)

    # Once the objects of a later save have been collected, the same would have happened to those.
    other.do("suspend")
    later = names_in(other.folder / "save") - names_in(own_home.path / "state/backups" / backup / "save")
    own_home("rm", sandbox.id)
    own_home("rm", other.id)
    wait_for(lambda: later and not later & set(bucket.objects()), "the collection")
    assert needed <= set(bucket.objects())
    assert [row["name"] for row in own_home.json("df") if row["kind"] == "backup"] == [backup]

    new_home("restore", archive)
    assert not list(new_home.path.rglob("image"))
    assert [path.name for path in (new_home.path / "state/objects").iterdir()] == ["owner.json"]
    bucket.attach(new_home)
    sandbox.home = new_home
    new_home("resume", sandbox.id, limit=600)
    assert sandbox.counted() and sandbox("sha256sum noise") == digest
    assert new_home("run", *SMALL, "--", "echo", "hello", limit=600) == "hello\n"

    # The copy deletes only what it has written itself.
    sandbox.do("suspend")
    own = names_in(sandbox.folder / "save")
    new_home("rm", sandbox.id, other.id)
    new_home("backups", "--forget", backup)
    wait_for(lambda: not own & set(bucket.objects()), "the copy's collection")
    assert needed <= set(bucket.objects())

    own_home.shutdown()
    new_home.shutdown()
    new_home("restore", "--take-over")
    bucket.attach(new_home)
    wait_for(lambda: not needed & set(bucket.objects()), "the collection of what it has taken over", 120)
    (stock,) = (new_home.path / "state/images/stock").glob("*/image-save")
    assert names_in(stock) <= set(bucket.objects())


@pytest.mark.any_vmm
def test_a_backup_keeps_its_objects_until_it_is_forgotten_or_expires(new_home, tmp_path):
    home, objects = new_home, tmp_path / "store/airlock/objects"
    copy_released("0.1.0", home)
    home.configure(store=str(tmp_path / "store"))
    first = back_up(home, tmp_path / "first")
    of_sandbox = names_in(Sandbox(home, home.json("inspect", "asleep")["id"]).folder / "save")
    of_template = names_in(home.path / "state/templates/default/saved:latest/save")
    home("rm", "asleep")
    second = back_up(home, tmp_path / "second", "--ttl=30d")
    home("template", "rm", "saved")
    home.shutdown()

    listed = home.json("backups")
    assert [(each["id"], each["expires"] is None) for each in listed] == [(first, True), (second, False)]
    assert "no backup" in home.refuse("backups", "--forget", "../audit")
    assert of_sandbox | of_template <= set(os.listdir(objects))
    home("backups", "--forget", first)
    wait_for(lambda: not of_sandbox & set(os.listdir(objects)), "the collection")
    assert of_template <= set(os.listdir(objects))

    home.shutdown()
    shutil.copytree(RELEASED / "0.1.0/state/templates", home.path / "state/templates", dirs_exist_ok=True)
    subprocess.run(["chown", "-R", "--reference", home.path / "state", home.path / "state"], check=True)
    back_up(home, tmp_path / "third", "--ttl=1s")
    wait_for(lambda: [each["id"] for each in home.json("backups")] == [second], "the third to expire")


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_volumes_that_are_named_like_an_images_files_are_backed_up(own_home, new_home, tmp_path):
    own_home.configure(store=str(tmp_path / "store"))
    for name in "image", "image-save":
        own_home("volume", "create", name, "--size=64M")
    back_up(own_home, tmp_path / "backup")
    (new_home.path / "config.yaml").unlink()
    new_home("restore", tmp_path / "backup")
    assert [volume["name"] for volume in new_home.json("volume", "ls")] == ["image", "image-save"]
