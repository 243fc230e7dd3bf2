"""A database that is missing, old or damaged, and a server that cannot start."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import time

import pytest

from harness.api import Api
from harness.home import Sandbox
from harness.timing import seconds, wait_for


def database_of(home):
    return home.path / "state/state.db"


def change_rows(home, sql, *values):
    with contextlib.closing(sqlite3.connect(database_of(home))) as database, database:
        database.execute(sql, values)


def states(home):
    return {each["id"]: each["state"] for each in home.json("ls")}


def records_check(home):
    rows = json.loads(home.attempt("doctor", "--json").stdout)
    return next(row for row in rows if row["check"] == "records")


def busy_sandbox(home, *options):
    sandbox = home.create(*options)
    sandbox.count()
    return sandbox


@pytest.mark.lengthy
def test_the_wrong_database_deletes_nothing_and_the_right_one_restores_everything(own_home, tmp_path):
    home, database = own_home, database_of(own_home)
    shutil.copy2(database, tmp_path / "older")
    running, suspended = busy_sandbox(home), busy_sandbox(home)
    suspended.do("suspend")
    home.shutdown()
    right = database.rename(database.with_name("right"))
    files, vmm = home.tree("state/sandboxes"), running.vmm

    for wrong in (None, b"", (tmp_path / "older").read_bytes()):
        if wrong is not None:
            database.write_bytes(wrong)
        for has_server in (False, True):
            assert not has_server or states(home) == {}
            check = records_check(home)
            assert check["result"] == "problem" and "airlock recover" in check["detail"]
            assert running.id in check["detail"] and suspended.id in check["detail"]
        home.shutdown()
        assert home.tree("state/sandboxes") == files and running.vmm.pid == vmm.pid
    log = (home.path / "server.log").read_text()
    assert f"{running.id} is not in" in log and f"{suspended.id} is not in" in log

    right.rename(database)
    assert states(home) == {running.id: "running", suspended.id: "suspended"}
    assert running.counted() and suspended.counted() and records_check(home)["result"] == "ok"


@pytest.mark.lengthy
def test_recover_rebuilds_the_records_from_the_folders(own_home, http):
    home, acme = own_home, {"AIRLOCK_TENANT": "acme"}
    running = busy_sandbox(home, "--name=work", "--env=COLOUR=blue", f"--allow=api.test:{http.port}")
    with_no_record = busy_sandbox(home, "--cpus=2", "--memory=512M")
    with_no_record.do("suspend")
    theirs = home("create", "--name=work", env=acme).strip()
    before = home.json("inspect", "work")
    home.shutdown()
    database_of(home).unlink()
    (with_no_record.folder / "sandbox.json").unlink()

    recovered = {each["id"]: each for each in home.json("recover")}
    assert {id: (each["tenant"], each["state"]) for id, each in recovered.items()} == {
        running.id: ("default", "running"),
        with_no_record.id: ("default", "suspended"),
        theirs: ("acme", "running"),
    }
    assert recovered[running.id].items() <= before.items()
    assert home.json("recover") == [] and records_check(home)["result"] == "ok"

    home.shutdown()
    assert running(f"echo $COLOUR; curl -s api.test:{http.port}") == "blue\nhello\n"
    assert running.counted() and with_no_record.counted() and with_no_record("nproc") == "2\n"
    home("audit", running.id, "--verify")
    home("rm", "work", env=acme)


@pytest.mark.any_vmm
def test_an_older_row_brings_back_no_older_policy_nor_end_of_life(own_home, tmp_path):
    home = own_home
    sandbox = home.create("--ttl=1h", "--allow=api.test")
    home.shutdown()
    # As if the copy had been taken while it was starting, and an hour ago.
    change_rows(home, "UPDATE sandboxes SET state = 'starting'")
    shutil.copy(database_of(home), tmp_path / "older")
    sandbox.do("extend", "2h")
    sandbox.set_policy(allow=["other.test"])
    expires = home.json("inspect", sandbox.id)["expires"]
    home.shutdown()
    shutil.copyfile(tmp_path / "older", database_of(home))
    change_rows(home, "UPDATE sandboxes SET spec = json_set(spec, '$.expires', 1)")

    now = home.json("inspect", sandbox.id)
    assert (now["state"], now["expires"], now["policy"]["allow"]) == ("running", expires, ["other.test"])
    assert sandbox("echo here") == "here\n"


@pytest.mark.any_vmm
def test_an_older_row_that_says_failed_ends_no_guest_that_has_started_since(own_home, tmp_path):
    home = own_home
    sandbox = home.create()
    checkpoint = sandbox.do("checkpoint")
    sandbox.vmm.kill()
    sandbox.await_state("failed")
    home.shutdown()
    shutil.copy(database_of(home), tmp_path / "older")
    sandbox.do("rollback", checkpoint)
    sandbox.count()
    home.shutdown()
    shutil.copyfile(tmp_path / "older", database_of(home))
    assert sandbox.counted() and sandbox.state == "running"


@pytest.mark.any_vmm
def test_a_sandbox_that_is_recovered_with_no_record_has_tokens_that_nobody_can_work_out(own_home):
    home = own_home
    sandbox = home.create()
    home.shutdown()
    database_of(home).unlink()
    (sandbox.folder / "sandbox.json").unlink()
    home("recover")

    def visit(token):
        with Api(home) as api:
            return api.open(
                "GET", f"/?airlock_token={token}", headers={"Host": f"80-{sandbox.id}.localhost"}
            ).status

    from_empty_secret = "." + hashlib.sha256(b"80  ").hexdigest()
    assert visit(from_empty_secret) == 401
    assert visit(home.json("port", sandbox.id, 80, "--url")["token"]) == 303


@pytest.mark.any_vmm
def test_an_unreadable_row_fails_that_one_sandbox_and_keeps_all_of_it(own_home):
    home = own_home
    healthy, damaged = home.create(), busy_sandbox(home, "--name=damaged")
    for damage in ("spec = '{\"ver'", "spec = '{}'", "spec = x'ff00'", "state = 'runing'"):
        home.shutdown()
        change_rows(home, f"UPDATE sandboxes SET {damage} WHERE id = ?", damaged.id)
        assert states(home) == {healthy.id: "running", damaged.id: "failed"}
        assert healthy("echo fine") == "fine\n"
        for command in (["exec", "damaged", "--", "true"], ["resume", "damaged", "--boot"]):
            complaint = home.refuse(*command)
            assert damaged.id in complaint and "airlock recover" in complaint
        assert damaged.id in records_check(home)["detail"]
        assert [(each["name"], each["state"]) for each in home.json("recover")] == [("damaged", "running")]
    assert damaged.counted()

    home.shutdown()
    change_rows(home, "UPDATE sandboxes SET spec = 'noise' WHERE id = ?", damaged.id)
    home("rm", "damaged")
    home.shutdown()
    assert states(home) == {healthy.id: "running"} and not damaged.folder.exists()


@pytest.mark.any_vmm
def test_an_unreadable_key_is_refused_and_can_be_removed(own_home):
    home = own_home
    keys = {name: {"AIRLOCK_API_KEY": home("key", "create", name).strip()} for name in ("broken", "sound")}
    home.shutdown()
    change_rows(home, "UPDATE keys SET policy = '{\"allo' WHERE name = 'broken'")

    listing = home.attempt("key", "ls")
    assert "sound" in listing.stdout and "the key broken is refused" in listing.stderr
    assert "ask an admin to replace the key" in home.refuse("ls", env=keys["broken"])
    assert home.json("ls", env=keys["sound"]) == []
    home("key", "rm", "broken")
    assert [key["name"] for key in home.json("key", "ls")] == ["sound"]


@pytest.mark.any_vmm
def test_a_server_that_cannot_start_says_why_and_can_be_stopped(own_home):
    home, database = own_home, database_of(own_home)
    home.serve()
    with home.role("launcher").frozen():
        home.role("server").kill()
        for path in database.parent.glob("state.db*"):
            path.write_bytes(b"not a database" * 500)

    assert "file is not a database; put a good copy back" in home.refuse("exec", "any", "--", "true")
    doctor = home.attempt("doctor", limit=30)
    assert doctor.returncode == 1 and "the server cannot start" in doctor.stdout
    home.shutdown()
    assert home.processes() == [] and "file is not a database" in home.refuse("ls")


def wait_until_idle(process):
    """However long a busy host makes its work take."""

    def is_idle():
        before = process.cpu_ticks()
        time.sleep(seconds(2))
        return process.cpu_ticks() == before

    wait_for(is_idle, f"process {process.pid} to be idle", 60)


@pytest.mark.lengthy
@pytest.mark.parametrize("loss", ["the VMM", "the host"])
def test_a_resume_keeps_the_save_until_the_guest_has_answered(own_home, loss):
    home = own_home
    sandbox = busy_sandbox(home)
    sandbox.do("suspend")
    with contextlib.ExitStack() as later:
        # A guest is restored at once, but does not run until its gateway has been linked to the dialer.
        with home.role("dialer").frozen():
            resume = later.enter_context(home.start("resume", sandbox.id, text=True))
            assert sandbox.gateway
            wait_until_idle(sandbox.vmm)
            later.enter_context(sandbox.vmm.frozen())
        wait_for(lambda: not (sandbox.folder / "save").exists(), "the guest to be let run")
        if loss == "the VMM":
            sandbox.vmm.kill()
            assert "still suspended" in resume.stderr.read()
        else:
            home.power_off()
        assert resume.wait(seconds(60)) == 1
    sandbox.await_state("suspended")
    assert sandbox.counted() and not (sandbox.folder / "resumed").exists()


@pytest.mark.any_vmm
@pytest.mark.slow
def test_twenty_thousand_stored_sandboxes_take_no_fibers(own_home):
    home = own_home
    original = home.create()
    original.do("suspend")
    home.shutdown()
    ids = [f"{number:012x}" for number in range(20_000)]
    for id in ids:
        folder = Sandbox(home, id).folder
        folder.mkdir()
        shutil.chown(folder, home.first_uid)
        for part in ("save", "sandbox.json"):
            (folder / part).hardlink_to(original.folder / part)
    with contextlib.closing(sqlite3.connect(database_of(home))) as database, database:
        database.executemany(
            "INSERT INTO sandboxes (id, tenant, state, spec) "
            "SELECT ?, tenant, state, json_set(spec, '$.created', ?) FROM sandboxes WHERE id = ?",
            [(id, f"2020-01-01T00:00:00.{number:06}Z", original.id) for number, id in enumerate(ids)],
        )

    home.serve()
    server = home.role("server")
    listing = home("ls")
    original.do("resume")
    home("rm", ids[-1], original.id)
    assert listing.count(" suspended ") == len(ids) + 1
    assert len((server.proc / "maps").read_text().splitlines()) < 2000 and server.descriptors() < 200
    assert home.role("server").pid == server.pid


@pytest.mark.parametrize("has_server", [True, False])
@pytest.mark.any_vmm
def test_shutdown_can_suspend_every_sandbox(own_home, has_server):
    home = own_home
    running, paused = busy_sandbox(home), home.create()
    paused.do("pause")
    if not has_server:
        home.shutdown()
    home("shutdown", "--suspend")
    assert home.processes() == []
    assert states(home) == {running.id: "suspended", paused.id: "suspended"} and running.counted()
