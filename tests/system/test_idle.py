"""The idle policy."""

import http.client
import time
from urllib.parse import urlsplit

import pytest

from harness.servers import Greeter, running
from harness.timing import seconds, wait_for

IDLE = seconds(1)


def states(sandbox):
    return [record["state"] for record in sandbox.audit(kind="lifecycle")]


@pytest.mark.lengthy
def test_an_idle_sandbox_is_paused_then_suspended_then_removed(home):
    clean = home.footprint()
    sandbox = home.create(f"--idle-pause={IDLE}s", f"--idle={3 * IDLE}s", f"--idle-remove={8 * IDLE}s")
    wait_for(lambda: home.json("ls") == [], "the removal")
    assert states(sandbox) == ["running", "paused", "suspended", "removed"]
    assert "idle" in sandbox.audit(state="removed")[0]["reason"]
    assert home.footprint() == clean


def test_a_command_a_file_call_and_a_port_request_each_wake_it(home):
    sandbox = home.create(f"--idle={IDLE}s")
    sandbox(
        "echo kept >note; python3 -m http.server 8000 >/dev/null 2>&1 &"
        "until curl -s localhost:8000; do sleep 0.2; done"
    )
    access = home.json("port", sandbox.id, 8000, "--url")
    url = urlsplit(access["url"])

    def fetch(token=access["token"]):
        connection = http.client.HTTPConnection("127.0.0.1", url.port, timeout=seconds(60))
        connection.request("GET", "/note", headers={"Host": url.netloc, "Airlock-Token": token})
        return connection.getresponse().read().decode()

    for wake in (lambda: sandbox("cat note"), lambda: home("file", "read", sandbox.id, "note"), fetch):
        sandbox.await_state("suspended")
        assert wake() == "kept\n"

    sandbox.await_state("suspended")
    assert "needs its token" in fetch("guess")
    home("policy", "allow", sandbox.id, "api.test")
    assert sandbox.state == "suspended"


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.parametrize("activity", ["attached", "detached", "watch", "connection"])
def test_what_keeps_a_sandbox_awake(home, activity):
    with running(Greeter()) as greeter:
        sandbox = home.create(f"--idle={2 * IDLE}s", f"--allow=api.test:{greeter.port}")
        holder = None
        if activity == "attached":
            holder = sandbox.start("exec sleep 1000")
        elif activity == "watch":
            holder = home.start("file", "watch", sandbox.id, ".")
        elif activity == "detached":
            sandbox.detach("exec sleep 1000")
        else:
            sandbox(f"bash -c 'exec 3</dev/tcp/api.test/{greeter.port}; sleep 1000 &'")
        time.sleep(5 * IDLE)
        assert states(sandbox) == ["running"]
        if holder:
            with holder:
                holder.kill()
        else:
            sandbox("pkill sleep")
        sandbox.await_state("suspended")


@pytest.mark.any_vmm
def test_defaults_and_bad_values(home):
    assert home.json("inspect", home.create().id)["idle"] == 30 * 60
    assert home.json("inspect", home.create("--idle=never").id)["idle"] == 0
    assert "at least 1s" in home.refuse("create", "--idle=5ms")
    assert "not a duration" in home.refuse("create", "--idle-remove=soon")
    assert "1 to 100" in home.refuse("create", "--checkpoint-keep=0")
