"""What users do with E2B's Python SDK. The arguments name the functions to run, each on a new sandbox."""

import os
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import e2b
from e2b import FileType, PtySize, Sandbox, SandboxQuery, SandboxState

FACTOR = float(os.environ["AIRLOCK_TEST_TIME_FACTOR"])
BOOT_ID = "/proc/sys/kernel/random/boot_id"


@contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def eventually(condition):
    deadline = time.monotonic() + 30 * FACTOR
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def commands(sandbox):
    run = sandbox.commands.run
    said = run(
        'echo "$MADE $GIVEN $E2B_SANDBOX_ID $USER $PWD"; echo é >&2', envs={"GIVEN": "now"}, cwd="~/.."
    )
    assert (said.stdout, said.stderr) == (f"then now {sandbox.sandbox_id} user /home\n", "é\n")
    with raises(e2b.CommandExitException, "code 3"):
        run('test "$PWD $(id -u)" = "/root 0" && exit 3', user="root")
    with raises(e2b.AuthenticationException, "no user"):
        run("true", user="stranger")
    with raises(e2b.InvalidArgumentException, "cannot enter"):
        run("true", cwd="/missing")
    assert len(run("head -c 5000000 /dev/zero").stdout) == 5_000_000

    first = run("sort", background=True, stdin=True, envs={"NOTED": "yes"}, timeout=0)
    first.disconnect()
    (listed,) = sandbox.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs) == (first.pid, "sort", {"NOTED": "yes"})
    second = sandbox.commands.connect(first.pid)
    sandbox.commands.send_stdin(first.pid, "b\na\n")
    sandbox.commands.close_stdin(first.pid)
    assert second.wait().stdout == "a\nb\n"
    assert not sandbox.commands.kill(first.pid)
    with raises(e2b.NotFoundException):
        sandbox.commands.send_stdin(first.pid, "late")

    sleeper = run("sleep 600", background=True)
    assert sleeper.kill()
    with raises(e2b.CommandExitException, "code -1"):
        sleeper.wait()
    with raises(e2b.TimeoutException):
        run("sleep 600", timeout=1)
    eventually(lambda: not sandbox.commands.list())

    terminal, screen = sandbox.pty.create(PtySize(rows=10, cols=50)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=33, cols=111))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=screen.append)
    assert b"33 111" in b"".join(screen)


def files(sandbox):
    disk, data = sandbox.files, os.urandom(1_000_000) + b"\r\n--"
    written = disk.write("deep/er/blob", data, metadata={"Kind": "a=b"})
    assert (written.path, written.metadata) == ("/home/user/deep/er/blob", {"kind": "a=b"})
    assert disk.read("~/deep/er/blob", format="bytes") == data
    disk.write("deep/er/blob", data[::-1], gzip=True)
    assert disk.read("deep/er/blob", format="bytes") == data[::-1]
    assert not disk.get_info("deep/er/blob").metadata

    odd = 'deep/a "b"; é\\c'
    disk.write_files([{"path": odd, "data": ""}, {"path": "/etc/made/by-user", "data": "text"}])
    assert (disk.read(odd), disk.read("/etc/made/by-user")) == ("", "text")
    info = disk.get_info("/etc/made/by-user")
    assert (info.owner, info.group, info.permissions, info.size) == ("user", "user", "-rw-r--r--", 4)
    assert disk.write("own", "", user="root").path == "/root/own"
    disk.write("/dev/null", "text")
    assert disk.get_info("/dev/null").owner == "root"
    assert disk.write("/root/own", "") and disk.get_info("/root/own").owner == "user"
    with raises(e2b.NotEnoughSpaceException):
        disk.write("/dev/full", data * 20)

    assert [entry.name for entry in disk.list("deep", depth=2)] == [odd[5:], "er", "blob"]
    assert disk.make_dir("new/folder") and not disk.make_dir("new/folder") and disk.list("new/folder") == []
    assert disk.rename("deep/er", "moved/here").type == FileType.DIR
    disk.remove("moved")
    assert not disk.exists("moved") and not disk.exists("/etc/passwd/below")
    with raises(e2b.FileNotFoundException):
        disk.read("moved/here/blob")
    with raises(e2b.InvalidArgumentException):
        disk.read("deep")
    with raises(e2b.InvalidArgumentException):
        disk.list("/etc/passwd")

    watch, seen = disk.watch_dir("new", recursive=True), []

    def await_event(name, kind):
        eventually(
            lambda: (
                seen.extend((e.name, e.type.value) for e in watch.get_new_events()) or (name, kind) in seen
            )
        )

    disk.write("new/folder/file", "text")
    await_event("folder/file", "write")
    disk.rename("new/folder/file", "new/file")
    await_event("folder/file", "rename")
    seen.clear()
    disk.write("new/fresh", "text")
    await_event("fresh", "write")
    assert [kind for name, kind in seen if name == "fresh"] == ["create", "chmod", "write"]
    watch.stop()

    link = sandbox.download_url("new/file", use_signature_expiration=600)
    assert urllib.request.urlopen(link).read() == b"text"
    for wrong in (link.replace("path=new", "path=old"), sandbox.download_url("new/file", None, -5)):
        with raises(urllib.error.HTTPError, "401"):
            urllib.request.urlopen(wrong)
    with raises(urllib.error.HTTPError, "401"):
        urllib.request.urlopen(link, b"a link to read is none to write")
    urllib.request.urlopen(sandbox.upload_url("new/file"), b"sent")
    assert disk.read("new/file") == "sent"


def lifecycle(sandbox):
    def listed(**query):
        return [found.sandbox_id for found in Sandbox.list(query=SandboxQuery(**query)).next_items()]

    assert listed(metadata={"a b": "c&d=%41"}) == [sandbox.sandbox_id] and not listed(metadata={"a b": "c"})
    sandbox.set_timeout(1000)
    assert 800 < seconds_left(sandbox.connect(timeout=10)) <= 1000

    sleeper = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.files.write("note", "kept")
    assert sandbox.pause() is not False and not sandbox.is_running()
    assert sandbox.sandbox_id in listed(state=[SandboxState.PAUSED])
    with raises(e2b.TimeoutException):
        sandbox.files.read("note")
    Sandbox.connect(sandbox.sandbox_id)
    assert [process.pid for process in sandbox.commands.list()] == [sleeper.pid]

    (child,) = sandbox.fork(timeout=600)
    assert child.files.read("note") == "kept" and child.commands.kill(sleeper.pid)
    pages = Sandbox.list(query=SandboxQuery(metadata={"a b": "c&d=%41"}), limit=1)
    assert [pages.next_items()[0].sandbox_id for _ in "12"] == [child.sandbox_id, sandbox.sandbox_id]
    assert not pages.has_next and child.kill() and not child.kill()

    sample = eventually(sandbox.get_metrics)[0]
    assert 0 < sample.mem_used < sample.mem_total <= 2**30 and 0 < sample.disk_used < sample.disk_total
    assert sandbox.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []

    sandbox.set_timeout(1)
    with raises(e2b.TimeoutException, "was killed or reached its end of life"):
        sleeper.wait()
    with raises(e2b.NotFoundException):
        sandbox.get_info()


def killed(sandbox):
    sleeper = sandbox.commands.run("sleep 600", background=True, timeout=0)
    assert sandbox.kill()
    with raises(e2b.TimeoutException, "The sandbox was killed"):
        sleeper.wait()


def snapshots(sandbox):
    sandbox.files.write("note", "kept")
    sandbox.commands.run("sleep 600", background=True, timeout=0)
    whole, bare = sandbox.create_snapshot("whole"), sandbox.create_snapshot(mode="filesystem")
    assert [found.snapshot_id for found in sandbox.list_snapshots().next_items()] == [
        bare.snapshot_id,
        whole.snapshot_id,
    ]
    assert Sandbox.list_snapshots(name="whole").next_items() == [whole]
    for snapshot, processes in ((whole, 1), (bare, 0)):
        with Sandbox.create(snapshot.snapshot_id, request_timeout=0) as copy:
            assert (copy.files.read("note"), len(copy.commands.list())) == ("kept", processes)
            assert copy.list_snapshots().next_items() == []
        assert Sandbox.delete_snapshot(snapshot.snapshot_id)
        assert not Sandbox.delete_snapshot(snapshot.snapshot_id)


def pause_without_memory(sandbox):
    sandbox.files.write("note", "kept")
    before = sandbox.files.read(BOOT_ID)
    sandbox.pause(mode="filesystem")
    sandbox.connect(request_timeout=0)
    assert sandbox.files.read("note") == "kept" and sandbox.files.read(BOOT_ID) != before


def automatic_pause(unused):
    with Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        assert not sandbox.is_running()
        assert sandbox.commands.run("echo awake").stdout == "awake\n" and seconds_left(sandbox) > 100


for scenario in sys.argv[1:]:
    with Sandbox.create(timeout=3000, envs={"MADE": "then"}, metadata={"a b": "c&d=%41"}) as made:
        globals()[scenario](made)
