"""Audit logs on disk: long ones, quotas, and power cuts."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess

import pytest

from harness.api import Api
from harness.home import Home, copy
from harness.images import Image, busybox
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm

MIB, GIB = 1 << 20, 1 << 30
SEGMENT = 64 * MIB
DISK = 10 * GIB  # of a sandbox, by default


def log_of(sandbox):
    return sandbox.home.path / "state/audit" / sandbox.id


def finished_segments(sandbox):
    return sorted(log_of(sandbox).with_suffix(".segments").glob("*"))


def pad(sandbox, size):
    """Saves the time that a guest would take to cause so many records."""
    record = b'\x1e{"kind":"padding"%s}\n' % (b" " * 30_000)
    with open(log_of(sandbox), "ab", buffering=0) as log:
        log.write(record * (size // len(record) + 1))


def is_refused(home):
    with Api(home) as api:
        status, reply = api.call("POST", "/v1/sandboxes", {})
    if status == 201:
        home("rm", reply["id"])
    return status == 429 and reply["error"]["message"]


def test_a_long_log_goes_on_in_segments(home, http):
    sandbox = home.create_with(allow=[{"host": f"api.test:{http.port}", "inspect": True}])
    gateway = sandbox.gateway
    with contextlib.ExitStack() as stack:
        follower = stack.enter_context(
            home.start("audit", sandbox.id, "--follow", "--json", "--kind=request")
        )
        stack.callback(follower.kill)
        for number in range(3):
            assert sandbox(f"curl -s api.test:{http.port}/{number}") == "hello\n"
            assert json.loads(follower.stdout.readline())["path"] == f"/{number}"
            if number < 2:
                pad(sandbox, SEGMENT)
                wait_for(lambda n=number: len(finished_segments(sandbox)) > n, "a new segment")
        assert sandbox.gateway.pid == gateway.pid
        home("rm", sandbox.id)
        assert (follower.stdout.read(), follower.wait(seconds(30))) == (b"", 0)

    segments = [*finished_segments(sandbox), log_of(sandbox)]
    chain, count = "", 0
    for number, segment in enumerate(segments):
        text = segment.read_bytes()
        assert b'"path":"/%d"' % number in text
        for line in text.splitlines(keepends=True):
            chain, count = hashlib.sha256(chain.encode() + line).hexdigest(), count + 1
    assert home.json("audit", sandbox.id, "--verify") == {"intact": True, "records": count - 1, "hash": chain}
    segments[1].write_bytes(segments[1].read_bytes().replace(b'"/1"', b'"/7"'))
    assert "has been edited" in home.refuse("audit", sandbox.id, "--verify")


@pytest.mark.lengthy
def test_a_log_that_reached_a_gibibyte_without_a_server_refuses_nothing_afterwards(own_home, http):
    sandbox = own_home.create_with(allow=[{"host": f"api.test:{http.port}", "inspect": True}])
    own_home.shutdown()
    os.truncate(log_of(sandbox), GIB)
    assert sandbox("echo ran") == "ran\n"
    wait_for(lambda: finished_segments(sandbox), "a new segment")
    assert sandbox(f"curl -s api.test:{http.port}/after") == "hello\n"
    assert b'"/after"' in log_of(sandbox).read_bytes()
    assert own_home("audit", sandbox.id, "--verify").startswith("intact")


@pytest.mark.lengthy
def test_segments_outlast_a_server_that_dies_between_them_and_go_into_backups(own_home, new_path, tmp_path):
    sandbox = own_home.create()
    with sandbox.gateway.frozen():
        pad(sandbox, SEGMENT)
        wait_for(log_of(sandbox).with_suffix(".next").exists, "the next segment")
        own_home.role("server").kill()
    wait_for(lambda: finished_segments(sandbox), "the new server to finish the change")
    wait_for(lambda: "no rule" in sandbox.attempt("curl -s api.test/after").stdout, "the gateway")
    own_home("rm", sandbox.id)
    verified = own_home.json("audit", sandbox.id, "--verify")
    own_home("backup", tmp_path / "backup.tar")

    sandbox.home = restored = Home(new_path())
    try:
        restored("restore", tmp_path / "backup.tar")
        assert restored.json("audit", sandbox.id, "--verify") == verified
        assert sandbox.audit(path="/after")
        restored.shutdown()
        restored.configure(audit_retention="1s")
        restored.serve()
        wait_for(lambda: not any((restored.path / "state/audit").iterdir()), "every segment to expire")
    finally:
        restored.destroy()


@pytest.mark.lengthy
def test_what_cannot_be_recorded_within_the_quota_does_not_leave(own_home, http):
    own_home.configure(**own_home.settings, quota={"disk": f"{DISK // MIB}M"})
    sandbox = own_home.create(f"--allow=api.test:{http.port}")
    address = sandbox("getent hosts api.test").split()[0]
    fetch = f"curl -s --resolve api.test:{http.port}:{address} http://api.test:{http.port}"
    with sandbox.start(f"echo; read go; {fetch}", "-i", stdin=subprocess.PIPE) as curl:
        curl.stdout.readline()
        os.truncate(log_of(sandbox), GIB)  # as far as a gateway can write
        curl.communicate(b"\n")
        assert curl.returncode in (52, 56)
    refusal = own_home.refuse("exec", sandbox.id, "--", "true")
    assert "audit log is full" in refusal and "quota" in refusal
    assert http.connections == 0 and not finished_segments(sandbox)

    own_home.shutdown()
    own_home.configure(egress=own_home.settings["egress"])
    wait_for(lambda: sandbox.attempt(fetch).stdout == "hello\n", "the log to go on")


def test_without_a_quota_a_log_stops_before_it_outgrows_the_free_space(own_home):
    home = own_home
    sandbox = home.create()
    log = log_of(sandbox)
    earlier = log.with_suffix(".segments") / f"{0:015}-{2 * shutil.disk_usage(log).total:015}"
    earlier.parent.mkdir()
    earlier.touch()  # its name says how long it is
    os.chown(earlier.parent, home.first_uid, home.first_uid)
    os.truncate(log, GIB)
    assert "audit log is full: it has" in home.refuse("exec", sandbox.id, "--", "true")
    os.truncate(log, 0)
    assert finished_segments(sandbox) == [earlier]


def test_logs_count_against_the_quota_until_they_expire(own_home):
    settings = {"quota": {"disk": f"{DISK // MIB + 4}M"}}
    own_home.configure(**settings)
    sandbox = own_home.create()
    pad(sandbox, 5 * MIB)
    own_home("rm", sandbox.id)
    assert "audit logs take 6M" in is_refused(own_home)
    (row,) = (row for row in own_home.json("df") if row["kind"] == "audit")
    assert row["tenant"] == "default" and 5 * MIB < row["bytes"] < 6 * MIB

    own_home.shutdown()
    own_home.serve()
    assert "audit logs take 6M" in is_refused(own_home)
    own_home.shutdown()
    own_home.configure(**settings, audit_retention="1s")
    own_home.serve()
    wait_for(lambda: not is_refused(own_home), "the log to expire")


def test_the_build_cache_counts_against_the_quota(own_home):
    own_home.configure(quota={"disk": f"{DISK // MIB + 4}M"})
    own_home.serve()
    with Api(own_home) as api:
        assert api.call("PUT", "/v1/build-cache/layer", os.urandom(5 * MIB))[0] < 300
    refusal = is_refused(own_home)
    assert "build cache 5M" in refusal and "template prune" in refusal
    own_home("template", "prune")
    assert not is_refused(own_home)


@pytest.mark.lengthy
def test_a_build_stops_at_the_quota(own_home, tmp_path):
    own_home.configure(quota={"disk": "266M"})
    own_home.serve()
    image = Image(busybox()).write_layout(tmp_path / "image")
    steps = [f"RUN head -c 8000000 /dev/urandom >/noise; echo step-{number}" for number in range(5)]
    (tmp_path / "Dockerfile").write_text("\n".join([f"FROM {image}", *steps]))
    options = f"--build-arg=IMAGE={image}", "--memory=256M", "--disk=256M"
    failed = own_home.attempt("template", "build", "large", tmp_path, *options, limit=600)
    assert "quota" in failed.stderr.splitlines()[-1] + failed.stderr.splitlines()[-2]
    assert "step-0" in failed.stderr and "step-4" not in failed.stderr


def test_an_upload_cannot_take_the_place_of_a_steps_result(empty_home):
    empty_home.serve()
    for key in "0f" * 32, "mount-" + "0f" * 32:
        with Api(empty_home) as api:
            assert api.call("PUT", f"/v1/build-cache/{key}", b"forged")[0] == 400


def test_an_upload_stops_at_the_quota(empty_home):
    empty_home.configure(quota={"disk": "2M"})
    empty_home.serve()
    with Api(empty_home) as api, contextlib.suppress(ConnectionError):
        assert api.call("PUT", "/v1/build-cache/layer", os.urandom(8 * MIB))[0] == 429
    assert [row for row in empty_home.json("df") if row["kind"] == "build cache"] == []


def test_the_server_keeps_no_log_open(home):
    sandbox = home.create()
    sandbox("true")
    server = home.role("server")
    wait_for(
        lambda: not any("state/audit/" in path for path in server.open_files().values()), "it to be closed", 5
    )


@contextlib.contextmanager
def mounted(image, folder):
    """Nothing reaches the image unasked for a while."""
    if subprocess.run(["mount", "-o", "loop,commit=600", image, folder]).returncode != 0:
        pytest.skip("this host has no loop devices")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_power_cut_takes_nothing_that_was_sealed(own_home, tmp_path):
    """The worst case: every write to the database lasts, and of the logs only what was flushed."""
    home, disk, after_the_cut = own_home, tmp_path / "disk", tmp_path / "after"
    logs = home.path / "state/audit"
    home.serve()
    home.shutdown()
    logs.mkdir(exist_ok=True)
    owner = f"root_owner={home.first_uid}:{home.first_uid}"
    subprocess.run(["mkfs.ext4", "-q", "-E", owner, disk, "16M"], check=True, stdout=subprocess.DEVNULL)
    with mounted(disk, logs):
        home.serve()
        removed, running = home.create(), home.create()
        home("rm", removed.id)
        running("true")
        sealed = {box: home.json("audit", box.id, "--verify")["records"] for box in (removed, running)}
        home.power_off()
        copy(disk, after_the_cut)

    with mounted(after_the_cut, logs):
        for box in sealed:
            with open(log_of(box), "ab") as log:
                log.write(b'\x1e{"time":"20')
            os.chown(log_of(box), home.first_uid, home.first_uid)
        home.serve()
        running.await_state("failed")
        assert home.json("audit", removed.id, "--verify")["records"] == sealed[removed]
        assert home.json("audit", running.id, "--verify")["records"] > sealed[running]
        assert [record["kind"] for record in running.audit()][-3:] == ["command", "damaged", "lifecycle"]
        home("rm", running.id)
        home.shutdown()
