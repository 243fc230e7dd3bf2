"""The Python SDK. The sync client is generated from the async one, so most tests use only the first."""

import hashlib
import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import harness.sdk  # isort: skip
import airlock
from airlock import Airlock
from harness.home import ROOT
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm
lengthy = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def program(monkeypatch):
    monkeypatch.setenv("PATH", harness.sdk.PATH)


@pytest.fixture
def variables():
    """Unlike `monkeypatch`, which `program` has set up first, it ends before the fixtures named before it."""
    with pytest.MonkeyPatch.context() as patch:
        yield patch


@pytest.fixture
def client(home):
    with Airlock(home=home.path) as client:
        yield client


@pytest.fixture
def box(client):
    with client.create() as box:
        yield box


def is_running(box, mark):
    return any(mark in process.argv[-1] and process.state == "running" for process in box.processes())


@pytest.mark.also_on_fleet
def test_a_first_program_uses_a_secret_and_leaves_nothing(home, https, token, variables):
    variables.setenv("AIRLOCK_HOME", str(home.path))
    place, client = f"api.test:{https.port}", Airlock()
    assert client.secrets.set("SDK_TOKEN", token, to=place, ttl=timedelta(hours=1)).expires > datetime.now(
        UTC
    )
    with client.create(allow=[place], secrets=["SDK_TOKEN"]) as box:
        assert (
            box.run(f"curl -s https://{place}/; echo $SDK_TOKEN").stdout
            == "hello\nairlock-placeholder-SDK_TOKEN\n"
        )
    assert https.requests[0].headers["Authorization"] == f"Bearer {token}"
    assert home.json("ls") == []
    assert [record.fields["secret"] for record in box.audit(kind="request")] == ["SDK_TOKEN"]
    assert "SDK_TOKEN" in [secret.name for secret in client.secrets.list()]
    client.secrets.remove("SDK_TOKEN")


@lengthy
@pytest.mark.also_on_fleet
def test_commands(box):
    result = box.run("[[ a ]] && echo $A $PWD; printf '\\377' >&2; exit 3", env={"A": "é"}, cwd="/tmp")
    assert (result.status, result.stdout, result.stderr, result.stderr_bytes) == (
        3,
        "é /tmp\n",
        "\ufffd",
        b"\xff",
    )
    assert box.run(["echo", "$HOME; a"]).stdout == "$HOME; a\n"
    assert box.run(["whoami"], user="root").stdout == "root\n"
    assert box.run("sleep 99", timeout=timedelta(seconds=0.5)).timed_out
    with pytest.raises(airlock.CommandError) as failure:
        box.run("printf '\\033[2Jbad' >&2; false", check=True)
    assert "bad" in str(failure.value) and "\033" not in str(failure.value)
    assert pickle.loads(pickle.dumps(failure.value)).result.status == 1

    # More than the guest buffers, so it takes reading and writing at once.
    data = os.urandom(6 << 20)
    assert box.run(["cat"], input=data).stdout_bytes == data
    assert box.run("head -c1 | wc -c", input=data).stdout == "1\n"
    assert box.run(["cat"], input="").status == 0
    with pytest.raises(airlock.TooLargeError, match="start"):
        box.run("yes 111", limit=100_000)
    wait_for(lambda: not is_running(box, "111"), "the command to be killed")


@lengthy
def test_a_stream_is_live_and_splits_no_character(box):
    with box.start(
        r"printf 'a\342'; read; printf '\202\254'; read; cat; printf '\342'", stdin=True
    ) as command:
        outputs = iter(command)
        first = next(outputs)
        assert (first.stream, first.data, first.text) == ("stdout", b"a\xe2", "a")
        command.write("\n")
        assert next(outputs).text == "€"
        box.attach(command.pid).write("\nfrom another, ")
        command.write(b"and from the first")
        command.close_stdin()
        assert "".join(output.text for output in outputs) == "from another, and from the first\ufffd"
        assert command.wait().status == 0

    with box.start("sleep 222"):
        assert is_running(box, "222")
    wait_for(lambda: not is_running(box, "222"), "the command to go with its block")

    with box.start("head -c 3000000 /dev/zero; touch done; sleep 333", detach=True) as detached:
        wait_for(lambda: box.files.exists("done"), "its output")
    assert is_running(box, "333")
    detached.signal()
    result = box.attach(detached.pid).wait()
    assert (result.signal, result.dropped + len(result.stdout_bytes)) == (15, 3000000) and result.dropped


@lengthy
@pytest.mark.also_on_fleet
def test_files(box, tmp_path):
    name, files = "a b/+é&?#%41\u2028\n", box.files
    assert files.write(name, "\ufeffé\r\n", mode=0o600).mode == 0o600
    assert files.read_text(name) == "\ufeffé\r\n"
    assert [(entry.name, entry.type, entry.size) for entry in files.list("a b")] == [(name[4:], "file", 7)]
    assert abs(files.move(name, "moved").modified - datetime.now(UTC)) < timedelta(seconds=seconds(60))
    assert (files.exists("moved"), files.exists(name)) == (True, False)
    assert files.mkdir("a b/c").type == "folder"
    with pytest.raises(airlock.ConflictError):
        files.remove("a b")
    files.remove("a b", recursive=True)
    with pytest.raises(airlock.ForbiddenError):
        files.write("/etc/passwd", bytes(8 << 20))
    with pytest.raises(airlock.TooLargeError, match="download"):
        files.read("/dev/zero", limit=100_000)

    local = tmp_path / "large"
    local.write_bytes(data := os.urandom(3 << 20))
    local.chmod(0o750)
    assert files.upload(local, "large").mode == 0o750
    assert box.run("sha256sum large").stdout.split()[0] == hashlib.sha256(data).hexdigest()
    with pytest.raises(airlock.NotFoundError):
        files.download("absent", local)
    files.download("large", tmp_path / "back")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"large": data, "back": data}

    changes = files.watch(".")
    assert next(changes).event == "ready"
    files.mkdir("new")
    assert next(changes).path.endswith("new")
    changes.close()

    box.remove()
    with pytest.raises(airlock.NotFoundError):
        files.exists("moved")


@lengthy
def test_a_folder_is_copied_through_the_programs_filters(box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = harness.sdk.make_checkout(tmp_path / "-a:pp")
    (app / ".gitignore").write_text("private\n")
    (app / "private").touch()
    with pytest.warns(airlock.AirlockWarning, match="private") as caught:
        box.files.copy_in("-a:pp", "app")
    assert caught[0].filename == __file__
    assert box.run("cd app; ls; echo evil >.envrc").stdout == "gone\nkept\n"
    with pytest.warns(airlock.AirlockWarning, match=".envrc"):
        box.files.copy_out("app", "back")
    assert (tmp_path / "back/kept").exists() and not (tmp_path / "back/.envrc").exists()
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(airlock.UnsupportedError, match="PATH"):
        box.files.copy_in("back", ".")


@lengthy
@pytest.mark.also_on_fleet
def test_policies_approvals_and_the_audit_log(client, https):
    place = f"api.test:{https.port}"
    rule = {"host": place, "methods": ["POST"]}
    with client.create(policy={"deny": ["a.test"]}, deny="b.test", ask=[rule]) as box:
        assert box.policy()["deny"] == ["a.test", "b.test"]
        assert "hello" not in box.run(f"curl -s https://other.test:{https.port}/").stdout
        assert {record.host for record in box.audit(verdict="deny")} == {"other.test"}
        box.allow(f"other.test:{https.port}")
        assert box.run(f"curl -s https://other.test:{https.port}/").stdout == "hello\n"

        for decide, passes in (client.approvals.refuse, False), (client.approvals.approve, True):
            with box.start(f"curl -s -d amount=5 https://{place}/pay") as command:
                (request,) = wait_for(client.approvals.list, "the request")
                assert (request.sandbox, request.path, request.body) == (box.id, "/pay", "amount=5")
                decide(request)
                assert (command.wait().stdout == "hello\n") == passes
        assert [seen.path for seen in https.requests] == ["/", "/pay"]

        box.set_policy({})
        assert not any(box.policy().values())
        records = box.audit(follow=True, kind=["policy", "lifecycle"], last=1)
        assert next(records).kind == "policy"
    assert [record.fields["state"] for record in records][-1] == "removed"
    assert box.verify_audit().intact
    assert list(box.audit(since=datetime.now() + timedelta(hours=1))) == []
    assert list(box.audit(since=timedelta(hours=1))) == list(box.audit())


@lengthy
@pytest.mark.also_on_fleet
def test_checkpoints_and_forks(client):
    with client.create(name="saved", labels={"by_sdk": "a b"}, ttl="1h") as box:
        box.files.write("note", "first")
        checkpoint = box.checkpoint()
        box.files.write("note", "second")
        with box.fork_many(2, checkpoint) as forks:
            assert [(fork.info.parent, fork.files.read("note")) for fork in forks] == [(box.id, b"first")] * 2
            kept = forks.pop()
        assert {found.id for found in client.list(labels={"by_sdk": "a b"})} == {box.id, kept.id}
        kept.remove()

        with pytest.raises(airlock.AirlockError):
            box.remove_checkpoint("..")
        box.rollback()
        assert [found.id for found in box.checkpoints()] == [checkpoint.id]
        box.remove_checkpoint(checkpoint)
        before = box.info.expires
        box.extend(60)
        assert box.info.expires - before == timedelta(minutes=1)
        for change, state in (box.pause, "paused"), (box.resume, "running"), (box.suspend, "suspended"):
            change()
            assert box.info.state == state
        with client.get("saved") as same:
            assert same.files.read_text("note") == "first"
        assert box.inspect().state == "running" and box.port(80).link.startswith("http://80-")


@lengthy
def test_volumes(client):
    assert client.volumes.create("sdk", size="64M").size == 64 << 20
    with client.create(volumes=[{"name": "sdk", "path": "/data"}]) as box:
        box.files.write("/data/note", "kept")
        assert client.volumes.get("sdk").writer == box.id
    with client.create(volumes=[{"name": "sdk", "path": "/data", "read_only": True}]) as box:
        assert box.run("cat /data/note; touch /data/more").stdout == "kept" and not box.files.exists(
            "/data/more"
        )
    assert "sdk" in [volume.name for volume in client.volumes.list()]
    client.volumes.remove("sdk")


@lengthy
@pytest.mark.also_on_fleet
def test_a_workspace_comes_back(client, tmp_path):
    app = harness.sdk.make_checkout(tmp_path / "app")
    with client.create(workspace=app, labels={"a": "b"}) as box:
        assert (box.info.labels, box.info.workspace["source"]) == ({"a": "b"}, str(app))
        with box.fork() as untouched:
            box.run("echo more >>kept; rm gone; echo evil >.envrc", check=True)
            diff = box.diff()
            assert untouched.diff().files == [] and untouched.diff(box).files == diff.files
        assert {file.path: file.status for file in diff.files} == {
            ".envrc": "added",
            "gone": "deleted",
            "kept": "modified",
        }
        assert "+more" in diff.patch

        with pytest.raises(airlock.AirlockError):
            box.apply(result=diff.base)
        assert not box.apply(dry_run=True).complete and (app / "gone").exists()
        applied = box.apply(result=diff.result)
        assert [file.path for file in applied.files if file.outcome == "held"] == [".envrc"]
        assert sorted(os.listdir(app)) == [".git", "kept"] and (app / "kept").read_text() == "one\nmore\n"
        assert box.apply(app, accept=[".envrc"]).complete and (app / ".envrc").exists()
        assert box.apply(branch="task", accept=".envrc").branch == "task"
    with pytest.raises(airlock.AirlockError, match="nowhere"):
        client.create(workspace=tmp_path / "nowhere")
    assert client.list() == []


@lengthy
def test_the_async_client(home):
    """In a process of its own, as it needs newer libraries than the system's Python has."""
    environment = {"AIRLOCK_HOME": home.path, "PYTHONPATH": harness.sdk.PYTHONPATH}
    argv = sys.executable, "-BS", "-Wdefault", ROOT / "tests/system/peers/sdk_async.py"
    result = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=seconds(120))
    assert (result.returncode, result.stderr) == (0, "")
    assert home.json("ls") == []


@lengthy
def test_streams_go_on_over_a_restart(own_home):
    own_home.serve()
    data = os.urandom(5 << 20)
    with (
        Airlock(home=own_home.path, reconnect_timeout=seconds(60)).create() as box,
        ThreadPoolExecutor() as pool,
    ):
        records, changes = box.audit(follow=True), box.files.watch("/tmp")
        seen = [next(records).seq]
        assert next(changes).event == "ready"
        copying = pool.submit(box.run, "head -c 1000; until [ -e go ]; do sleep 0.2; done; cat", input=data)
        with box.start("seq 1500000; sleep 3; echo end") as counting:
            first = next(iter(counting)).text
            wait_for(lambda: is_running(box, "until"), "the other command")
            own_home.role("server").kill()
            wait_for(own_home.is_answering, "the server")
            own_home.shutdown()
            rest = pool.submit(counting.wait)
            own_home.serve()
            assert first + rest.result().stdout == "".join(f"{n + 1}\n" for n in range(1500000)) + "end\n"
        box.files.write("go", "")
        assert copying.result().stdout_bytes == data
        assert next(changes).event == "overflow"
        changes.close()
    assert seen + [record.seq for record in records] == [record.seq for record in box.audit()]


@lengthy
def test_root_starts_a_server_and_tls_is_verified(own_home, tmp_path, variables):
    long = tmp_path / ("long" * 30)
    long.symlink_to(own_home.path)
    assert Airlock(home=long).list() == []
    own_home.shutdown()

    own_home.listen(tls="on")
    url, key = f"https://localhost:{own_home.port}", own_home("key", "create", "ci")
    assert Airlock(url, key, home=own_home.path).list() == []
    variables.setenv("AIRLOCK_HOME", str(tmp_path))
    variables.setenv("AIRLOCK_URL", url)
    variables.setenv("AIRLOCK_API_KEY", key)
    with pytest.raises(airlock.TransportError, match="AIRLOCK_CA_FILE"):
        Airlock().list()

    (tmp_path / "ca").write_text((own_home.path / "tls/ca.pem").read_text(), "utf-16", newline="\r\n")
    variables.setenv("AIRLOCK_CA_FILE", str(tmp_path / "ca"))
    with Airlock().create() as box:
        assert box.run(["cat"], input="over TLS").stdout == "over TLS"
    with pytest.raises(airlock.ForbiddenError):
        Airlock().secrets.set("A", "value", to="a.test")
    with pytest.raises(airlock.UnauthenticatedError):
        Airlock(api_key="alk_wrong").list()

    variables.delenv("AIRLOCK_API_KEY")
    variables.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "airlock").mkdir()
    (tmp_path / "airlock/keys.json").write_text(json.dumps({url: key.strip()}))
    assert Airlock(url + "/").list() == []
    with pytest.raises(airlock.UnauthenticatedError):
        Airlock(url.replace("localhost", "127.0.0.1")).list()


def test_mistakes_are_named(client, tmp_path, monkeypatch):
    with pytest.raises(airlock.InvalidError, match="memroy"):
        client.create(memroy="1G")
    with pytest.raises(airlock.NotFoundError, match="../secrets"):
        client.get("../secrets")
    for settings in (
        {"url": "example.com:7447"},
        {"api_key": "a\r\nb"},
        {"url": "https://a", "ca_file": __file__},
    ):
        with pytest.raises(airlock.InvalidError):
            Airlock(**settings)
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(airlock.TransportError, match="airlock serve"):
        Airlock(home=tmp_path).list()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(airlock.TransportError, match="cannot connect"):
            Airlock(f"http://127.0.0.1:{closed.getsockname()[1]}").list()


@lengthy
def test_only_what_is_safe_to_repeat_is_repeated(http):
    harness.sdk.play_an_unsteady_server(http)
    client = Airlock(f"http://127.0.0.1:{http.port}", retries=1)
    box = client.create()
    with pytest.raises(airlock.TransportError, match="may have taken effect"):
        box.run("true")
    with pytest.raises(airlock.UnavailableError):
        box.fork()
    with pytest.raises(airlock.QuotaExceededError):
        client.volumes.create("a")
    with pytest.raises(airlock.AirlockError, match="not Airlock's"):
        client.secrets.list()
    harness.sdk.check_the_retries(http)

    harness.sdk.script(http, "/v1/approvals", None)
    with pytest.raises(airlock.TransportError):
        Airlock(f"http://127.0.0.1:{http.port}", reconnect_timeout=0.3).approvals.list()
