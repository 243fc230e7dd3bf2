"""Each mistake gets one line that names the cause and the cure."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.home import AIRLOCK, Home
from harness.timing import seconds


@pytest.mark.parametrize(
    ("option", "cause", "cure"),
    [
        ("--template=nope", 'no template "nope"', "one of: base"),
        ("--template=../../vault", "no template", "one of: base"),
        ("--secret=NOPE", "no secret NOPE", "airlock secret set NOPE"),
        ("--allow=a b", '"a b" is malformed', "write HOST"),
        ("--allow=https://a.test/x", "not a URL", "write HOST"),
        ("--allow=a.test:99999", "1 to 65535", "write HOST"),
        ("--allow=*.co.uk", "anyone can get a name under co.uk", "write HOST"),
        ("--allow=\x1b[2Ja", '"?[2Ja" is malformed', "write HOST"),
        ("--memory=lots", "not a size", "like 512M"),
        ("--memory=512", "out of range", "256M to 1T"),
        ("--cpus=0", "out of range", "1 to 32"),
        ("--timeout=soon", "not a duration", "like 30s"),
        ("--name=a/b", "cannot name a sandbox", "begin with a letter"),
        ("--env=NOVALUE", "has no value", "K=V"),
        ("--frobnicate", "no option --frobnicate", "airlock run --help"),
    ],
)
@pytest.mark.any_vmm
def test_a_bad_option(home, option, cause, cure):
    line = home.refuse("run", option, "--", "true")
    assert cause in line and cure in line
    assert home.json("ls") == []


@pytest.mark.any_vmm
def test_before_setup(empty_home):
    line = empty_home.refuse("run", "--", "true")
    assert 'no template "base"' in line and "sudo airlock setup" in line


def test_a_full_disk(small_disk):
    home = small_disk("1200M", tmpfs="noatime")
    sandbox = home.create()
    home.fill()
    for line in (
        home.refuse("run", "--", "true"),
        home.refuse("secret", "set", "A", "--to=a.test", input="value"),
    ):
        assert "the disk is full" in line and "free some space" in line

    home.shutdown()
    home("rm", sandbox.id)
    (home.path / "filler").unlink()
    assert home("run", "--", "echo", "hi") == "hi\n"
    assert home.json("ls") == home.json("secret", "ls") == []


@pytest.fixture
def as_nobody():
    """Runs Airlock as an ordinary user, in a home that such a user can get to."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = shutil.copy(AIRLOCK, folder)
        home = Home(Path(folder) / "home", "auto")

        def run(*args):
            options = {"capture_output": True, "text": True, "timeout": seconds(30), "extra_groups": []}
            result = subprocess.run(
                [program, *args], user=65534, group=65534, env={"AIRLOCK_HOME": home.path}, **options
            )
            assert result.returncode != 0 and result.stderr.count("\n") == 1, result
            return result.stderr

        yield home, run
        home.shutdown()


@pytest.mark.any_vmm
def test_a_lack_of_root(as_nobody):
    home, run = as_nobody
    for command in ("setup", "serve"):
        assert "needs root; run it again with sudo" in run(command)
    assert "start one as root with `sudo airlock serve`" in run("run", "--", "true")
    home.serve()
    assert 'with sudo, or join the group "airlock"' in run("ls")


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("vmm: auto\nvmmm: qemu\n", 'line 2: "vmmm" is not a key here; use vmm'),
        ("vmm: kvm\n", "line 1: there is no such VMM; write auto, firecracker or qemu"),
        ("egress:\n  private: [10.0.0.0/33]\n", "line 2: this is not an address range"),
        ("egress: {hosts: [a\n", "correct the YAML"),
        ("egress: {ca_file: /no/such.pem}\n", "cannot use /no/such.pem"),
    ],
)
def test_a_bad_configuration(empty_home, text, complaint):
    (empty_home.path / "config.yaml").write_text(text)
    assert complaint in empty_home.refuse("ls")
    assert complaint in empty_home.refuse("serve")


@pytest.mark.any_vmm
def test_a_second_server(empty_home):
    empty_home.serve()
    assert "already running" in empty_home.refuse("serve")
    empty_home.server.terminate()
    assert empty_home.server.wait(seconds(30)) == 0
    assert empty_home.processes() == []


@pytest.mark.any_vmm
def test_a_home_that_others_can_change(empty_home):
    empty_home.path.chmod(0o777)
    assert "chmod go-w" in empty_home.refuse("serve")


@pytest.mark.any_vmm
def test_state_from_a_newer_release_is_left_alone(empty_home):
    empty_home("ls")
    empty_home.shutdown()
    path = empty_home.path / "state/state.db"
    database = sqlite3.connect(path)
    database.execute("PRAGMA user_version = 1000")
    database.close()
    before = path.read_bytes()
    assert "newer Airlock" in empty_home.refuse("ls")
    assert path.read_bytes() == before
