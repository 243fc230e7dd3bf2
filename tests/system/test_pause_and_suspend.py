"""Pausing, suspending and resuming."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import Greeter, running
from harness.timing import seconds, wait_for


@pytest.mark.lengthy
def test_a_counter_and_unsynced_files_survive_twenty_rounds(home):
    clean = home.footprint()
    sandbox = home.create()
    sandbox.count()
    counts = []
    for number in range(20):
        sandbox(f"echo {number} >>on-disk; echo {number} >>/dev/shm/in-memory")
        if number % 2:
            sandbox.do("pause")
        sandbox.do("suspend")
        footprint = home.footprint()
        assert (sandbox.state, footprint["processes"], footprint["cgroups"]) == ("suspended", [], [])
        sandbox.do("resume")
        assert sandbox.state == "running"
        counts.append(sandbox.counted())
    assert counts == sorted(set(counts))
    assert sandbox("cat on-disk /dev/shm/in-memory").split() == [str(number) for number in range(20)] * 2

    sandbox.do("suspend")
    home("rm", sandbox.id)
    assert home.footprint() == clean
    assert [record["state"] for record in sandbox.audit(kind="lifecycle")][-2:] == ["suspended", "removed"]


@pytest.mark.lengthy
@pytest.mark.parametrize(("action", "state"), [("pause", "paused"), ("suspend", "suspended")])
def test_the_clock_is_right_for_the_command_that_wakes_it(sandbox, action, state):
    sandbox.do(action)
    sandbox.do(action)
    time.sleep(seconds(2) + 3)
    earliest = time.time()
    assert earliest - 1 - seconds(0.3) < float(sandbox("date +%s.%N")) < time.time() + 1
    assert [record["state"] for record in sandbox.audit(kind="lifecycle")] == ["running", state, "running"]


def test_a_paused_guest_takes_no_processor_time_even_across_a_restart(own_home):
    sandbox = own_home.create()
    sandbox.detach("while :; do :; done")
    vmm = sandbox.vmm
    sandbox.do("pause")
    own_home.shutdown()
    assert sandbox.state == "paused"
    before = vmm.cpu_ticks()
    time.sleep(2)
    assert vmm.cpu_ticks() - before < 20
    sandbox.do("resume")
    wait_for(lambda: vmm.cpu_ticks() - before > 50, "it to spin again")


def test_an_attached_command_loses_nothing_whatever_races_with_it(home, sandbox, tmp_path):
    data, done = random.Random(7).randbytes(3_000_000), threading.Event()
    (tmp_path / "input").write_bytes(data)

    def meddle(seed):
        rng = random.Random(seed)
        for _ in range(8):
            sandbox.do(rng.choice(["pause", "suspend", "resume", "checkpoint"]))
            time.sleep(rng.uniform(0, seconds(0.1)))

    def write():
        written = []
        while not done.is_set():
            written.append(str(len(written)))
            sandbox(f"echo {written[-1]} >>log")
        return written

    with (
        open(tmp_path / "input", "rb") as stdin,
        sandbox.start("cat", "-i", stdin=stdin) as command,
        ThreadPoolExecutor() as pool,
    ):
        received = command.stdout.read(1)
        writer, meddlers = pool.submit(write), [pool.submit(meddle, seed) for seed in (1, 2)]

        def sip():
            pieces = []
            while not done.wait(seconds(0.05)):
                pieces.append(command.stdout.read(20_000))
            return b"".join(pieces) + command.stdout.read()

        reader = pool.submit(sip)
        try:
            for meddler in meddlers:
                meddler.result()
        finally:
            done.set()
            sandbox.do("resume")
        assert received + reader.result() == data and command.wait(seconds(60)) == 0
        assert writer.result() == sandbox("cat log").split()


def test_a_suspended_sandbox_survives_a_reboot_with_its_policy(own_home, https, http, token):
    own_home("secret", "set", "TOKEN", f"--to=api.test:{https.port}", input=token)
    sandbox = own_home.create(
        f"--allow=api.test:{https.port}", f"--allow=other.test:{http.port}", "--secret=TOKEN"
    )
    sandbox.count()
    address = sandbox("getent hosts api.test").split()[0]
    sandbox.do("suspend")
    sandbox.set_policy(allow=[f"api.test:{https.port}"], secrets=["TOKEN"])
    assert sandbox.state == "suspended"
    own_home.power_off()

    assert sandbox.state == "suspended" and sandbox.counted()
    assert (
        sandbox(f"curl -s --resolve api.test:{https.port}:{address} https://api.test:{https.port}")
        == "hello\n"
    )
    assert https.requests[-1].headers["Authorization"] == f"Bearer {token}"
    assert "no rule allows" in sandbox(f"curl -s other.test:{http.port}") and http.connections == 0
    own_home("audit", sandbox.id, "--verify")


def test_a_program_hears_that_its_connection_did_not_survive(home):
    with running(Greeter()) as greeter:
        sandbox = home.create(f"--allow=api.test:{greeter.port}")
        with sandbox.start(f"bash -c 'cat </dev/tcp/api.test/{greeter.port}'") as reader:
            assert reader.stdout.read(1)
            sandbox.do("suspend")
            sandbox.do("resume")
            assert reader.wait(seconds(30)) == 1 and b"abort" in reader.stderr.read()


@pytest.mark.lengthy
def test_memory_that_a_guest_frees_goes_back_to_the_host(sandbox):
    sandbox.do("suspend")
    sandbox("head -c 300M /dev/zero >/dev/shm/large", limit=300)
    vmm = sandbox.vmm
    full = vmm.private_memory()
    sandbox("rm /dev/shm/large")
    wait_for(lambda: vmm.private_memory() < full - (200 << 20), "the memory to come back", limit=120)
    sandbox.do("suspend")
    assert sandbox("head -c 300M /dev/zero | tee /dev/shm/large | wc -c", limit=300) == f"{300 << 20}\n"


@pytest.mark.any_vmm
def test_a_suspended_sandbox_frees_its_share_of_the_host_and_needs_it_back(own_home):
    own_home.configure(capacity={"memory": "1G"})
    first = own_home.create()
    first.do("suspend")
    second = own_home.create()
    assert "capacity" in own_home.refuse("resume", first.id)
    assert "capacity" in own_home.refuse("fork", second.id)
    second.do("suspend")
    assert first("echo back") == "back\n"
