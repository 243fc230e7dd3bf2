"""Homes that move: through a backup, or from another release."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.home import Home

RELEASED = Path(__file__).with_name("homes")


@pytest.fixture
def new_home(new_path, own_home):
    home = Home(new_path(), own_home.vmm)
    yield home
    home.destroy()


def test_a_restored_home_has_all_that_the_first_had(own_home, new_home, https, token, tmp_path):
    host, archive = f"api.test:{https.port}", tmp_path / "back:up.tar"
    own_home.unshare_images()
    own_home("secret", "set", "TOKEN", f"--to={host}", input=token)
    own_home("key", "create", "ci")
    sandbox = own_home.create("--name=work", f"--allow={host}", "--secret=TOKEN")
    sandbox.count()
    checkpoint = sandbox.do("checkpoint")
    sandbox("echo later >note")
    assert f"{sandbox.id} is in memory" in own_home.refuse("backup", archive)
    sandbox.do("suspend")
    own_home("backup", archive.name, cwd=tmp_path)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {archive.name: 0o600, f"{archive.name}.key": 0o600}
    assert "in use already" in own_home.refuse("restore", archive)

    (new_home.path / "config.yaml").unlink()
    new_home("restore", archive)
    sandbox.home = new_home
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
    assert "airlock shutdown" in empty_home.refuse("backup", archive)
    empty_home.shutdown()
    empty_home("backup", archive)

    whole = archive.read_bytes()
    plain = plain_backup(empty_home)
    for newer in whole.replace(b"-backup 1", b"-backup 2"), plain.replace(b"-home 1", b"-home 2"):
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
        "airlock-home 2\n" if name == "format" else json.dumps({**json.loads(text), "version": 2})
    )
    before = contents(empty_home.path / "vault"), contents(empty_home.path / "state"), path.read_text()
    assert "newer Airlock" in empty_home.refuse("ls")
    assert (
        contents(empty_home.path / "vault"),
        contents(empty_home.path / "state"),
        path.read_text(),
    ) == before


@pytest.mark.any_vmm
@pytest.mark.parametrize("release", sorted(path.name for path in RELEASED.iterdir() if path.is_dir()))
def test_the_home_of_each_release_opens_whole(release, new_home, example_site):
    home = new_home
    shutil.copytree(RELEASED / release, home.path, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "go-rwx", home.path / "vault", home.path / "state"], check=True)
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
