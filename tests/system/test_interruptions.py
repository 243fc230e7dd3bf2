"""Operations that are cut short, by the server's death or by a full disk."""

import random
import time

import pytest

from harness.home import Sandbox
from harness.timing import FACTOR, seconds, wait_for

OPERATIONS = ["pause", "suspend", "resume", "checkpoint", "rollback", "fork"]
ROUNDS = [
    pytest.param(2 if FACTOR > 1 else 3, id="briefly"),
    pytest.param(15, id="at-length", marks=pytest.mark.slow),
]


def interrupt_at_random(home, operation, rounds, disturb, recover):
    """After each round the sandbox must open, as it was before the operation or as it is after it."""
    rng = random.Random(f"{operation} {rounds}")
    clean = home.footprint()
    sandbox = home.create()
    sandbox.count()
    sandbox("echo first | tee on-disk >/dev/shm/in-memory")
    first = sandbox.do("checkpoint")
    command = [operation, sandbox.id, *{"rollback": [first], "fork": ["-n", 2]}.get(operation, [])]

    duration = None
    for number in range(rounds + 1):
        sandbox(f"echo {number} | tee on-disk >/dev/shm/in-memory; sync")
        if operation == "resume":
            sandbox.do("suspend")
        started = time.monotonic()
        with home.start(*command) as client:
            if duration:  # the first round only measures
                time.sleep(duration * (number - rng.random()) / rounds)
                disturb()
            succeeded = client.wait(seconds(120)) == 0
            complaint = client.stderr.read().decode()
        duration = duration or time.monotonic() - started
        recover(complaint)

        outcomes = [[str(number)] * 2]
        if operation == "rollback":
            outcomes = [["first"] * 2] + outcomes * (not succeeded)
        wait_for(
            lambda: not {"starting", "removing"} & {each["state"] for each in home.json("ls")}, "the sweep"
        )
        for each in (Sandbox(home, each["id"]) for each in home.json("ls")):
            assert each("cat on-disk /dev/shm/in-memory").split() in outcomes and each.counted(), complaint
            if each.id != sandbox.id:
                home("rm", each.id)
        if (latest := home.json("checkpoints", sandbox.id)[-1]["id"]) != first:
            sandbox.do("rollback")
            assert sandbox("cat on-disk /dev/shm/in-memory").split() in outcomes
            sandbox.do("checkpoints", "--rm", latest)
        else:
            assert not (operation == "checkpoint" and succeeded)

    home("rm", sandbox.id)
    assert home.footprint() == clean


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.lengthy
def test_the_server_is_killed(own_home, operation, rounds):
    own_home.serve()
    server = own_home.role("server")

    def recover(complaint):
        nonlocal server
        wait_for(own_home.is_answering, "the next server")
        server = own_home.role("server")

    interrupt_at_random(own_home, operation, rounds, lambda: server.kill(), recover)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["launcher", "vault", "dialer"])
@pytest.mark.parametrize("operation", ["suspend", "resume", "rollback"])
def test_another_role_is_killed(own_home, operation, role):
    own_home.configure(encrypt_saves=True)
    own_home("ls")
    interrupt_at_random(
        own_home, operation, 4, lambda: own_home.role(role).kill(), lambda complaint: own_home("secret", "ls")
    )


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.lengthy
def test_the_disk_fills(small_disk, operation, rounds):
    home = small_disk("1500M")
    filler = home.path / "filler"
    home.serve()

    def recover(complaint):
        filler.unlink(missing_ok=True)
        assert complaint.count("\n") <= 1

    interrupt_at_random(home, operation, rounds, home.fill, recover)


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_checkpoint_that_would_not_fit_takes_no_space_from_the_others(small_disk):
    home = small_disk("1500M")
    sandbox = home.create()
    sandbox("head -c 200M /dev/zero >/dev/shm/large")
    home.fill(leave=200 << 20)
    assert "the disk is full" in home.refuse("checkpoint", sandbox.id)
    assert (sandbox.work / "changes").stat().st_blocks == 0 and sandbox("echo fine") == "fine\n"


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_jail_that_could_not_be_removed_at_a_suspension_goes_later(own_home):
    sandbox = own_home.create()
    obstacle = own_home.path / "jails" / own_home.vmm / sandbox.id / "obstacle"
    with own_home.obstacle(obstacle):
        assert "cannot remove" in own_home.refuse("suspend", sandbox.id)
    wait_for(lambda: not obstacle.parent.exists() and not (sandbox.work / "disk").exists(), "the second try")
    assert sandbox.state == "suspended" and sandbox("echo back") == "back\n"
