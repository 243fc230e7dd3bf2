"""Checkpoints, rollbacks, and templates that are made of them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from harness.home import IS_SANITIZED
from harness.saves import read_save
from harness.timing import seconds, wait_for


def checkpoints(sandbox):
    return sandbox.home.json("checkpoints", sandbox.id)


def test_any_checkpoint_brings_back_its_memory_files_and_processes(home):
    clean = home.footprint()
    sandbox = home.create()
    sandbox.count()
    taken = []
    for word in ("one", "two", "three"):
        sandbox(f"echo {word} | tee on-disk >/dev/shm/in-memory")
        taken.append(sandbox.do("checkpoint"))
    assert [checkpoint["id"] for checkpoint in checkpoints(sandbox)] == taken

    sandbox.do("checkpoints", "--rm", taken[1])  # none depends on another
    assert "no checkpoint" in home.refuse("rollback", sandbox.id, taken[1])
    assert "no checkpoint" in home.refuse("rollback", sandbox.id, "../disk")
    for arguments, word in ([taken[0]], "one"), ([], "three"), ([taken[0]], "one"):
        with sandbox.start("pkill -x sleep; rm on-disk /dev/shm/*; echo gone; exec sleep 1000") as command:
            assert command.stdout.readline() == b"gone\n"
            sandbox.do("rollback", *arguments)
            assert command.wait(seconds(30)) == 125 and b"rolled back" in command.stderr.read()
        assert sandbox("cat on-disk /dev/shm/in-memory").split() == [word, word] and sandbox.counted()

    draws = set()
    for _ in range(2):
        sandbox.do("rollback")
        draws.add(sandbox("head -c 16 /dev/urandom | base64"))
    assert len(draws) == 2
    home("rm", sandbox.id)
    assert home.footprint() == clean


def test_a_checkpoint_holds_only_what_changed_and_df_shows_it(home, sandbox):
    digest = sandbox("head -c 20M /dev/urandom | tee /dev/shm/noise | md5sum")
    checkpoint = home.json("checkpoint", sandbox.id)
    _, listed = read_save(sandbox.folder / "checkpoints" / checkpoint["id"])
    size = sum(each.size for each in listed if not each.is_template)
    assert 20 << 20 < checkpoint["memory_bytes"] <= size < 30 << 20
    assert {"vmm_version", "cpu", "host_kernel", "guest_kernel"} <= {
        k for k, v in checkpoint["platform"].items() if v
    }

    (row,) = (row for row in home.json("df") if row["kind"] == "checkpoint")
    assert (row["sandbox"], row["name"]) == (sandbox.id, checkpoint["id"]) and 0 <= row[
        "bytes"
    ] - size < 1 << 20
    assert checkpoint["id"] in home("df")
    sandbox.do("rollback")
    assert sandbox("md5sum </dev/shm/noise") == digest


@pytest.mark.lengthy
def test_a_rollback_brings_back_no_older_policy_and_no_spent_budget(home, http):
    rules = [{"host": f"{name}.test:{http.port}", "inspect": True} for name in ("api", "other")]
    sandbox = home.create_with(allow=rules, budget={"requests": 2})
    sandbox.do("checkpoint")
    assert sandbox(f"curl -s other.test:{http.port}") == "hello\n"
    sandbox.set_policy(allow=rules[:1], budget={"requests": 2})
    sandbox.do("rollback")
    assert "no rule allows" in sandbox(f"curl -s other.test:{http.port}")
    assert sandbox(f"curl -s api.test:{http.port}") == "hello\n"
    sandbox.do("rollback")
    assert "budget of 2 requests" in sandbox(f"curl -s api.test:{http.port}")
    assert len(http.requests) == len(sandbox.audit(kind="rollback")) == 2
    home("audit", sandbox.id, "--verify")


@pytest.mark.lengthy
def test_rolling_checkpoints_keep_the_newest_and_bring_back_a_dead_vmm(home):
    sandbox = home.create(f"--checkpoint-every={seconds(1)}s", "--checkpoint-keep=2")
    sandbox.count()
    by_hand = sandbox.do("checkpoint")
    wait_for(lambda: len(sandbox.audit(kind="checkpoint", automatic=True)) >= 4, "four checkpoints")
    sandbox.do("pause")
    newest = [record["checkpoint"] for record in sandbox.audit(kind="checkpoint", automatic=True)][-2:]
    assert [checkpoint["id"] for checkpoint in checkpoints(sandbox)] == sorted([by_hand, *newest])

    sandbox.vmm.kill()
    sandbox.await_state("failed")
    assert "airlock rollback" in home.refuse("resume", sandbox.id)
    sandbox.do("rollback")
    assert sandbox.counted() and "reason" not in home.json("inspect", sandbox.id)


@pytest.mark.lengthy
def test_a_sandbox_that_was_running_at_a_reboot_can_be_booted_from_its_disk(own_home):
    sandbox = own_home.create()
    sandbox("echo kept >note; sync")
    assert "still in memory" in own_home.refuse("resume", sandbox.id, "--boot")
    own_home.power_off()
    assert [listed["state"] for listed in own_home.json("ls")] == [
        "failed"
    ]  # in the new server's first answer
    assert "no checkpoint" in own_home.refuse("rollback", sandbox.id)
    sandbox.do("resume", "--boot")
    sandbox.do("suspend")
    assert sandbox("cat note; hostname") == f"kept\n{sandbox.id}\n"


@pytest.mark.lengthy
def test_a_checkpoint_as_a_template(own_home):
    home = own_home
    source = home.create("--env=COLOUR=green", "--memory=512M")
    source.count()
    source("echo kept >note")
    checkpoint = source.do("checkpoint")
    source("rm note")
    home("template", "save", "ready", source.id, checkpoint)
    home("rm", source.id)
    assert [(t["name"], t["memory"]) for t in home.json("template", "ls")] == [
        ("base", 1 << 30),
        ("ready", 512 << 20),
    ]

    sandbox = home.create("--template=ready")
    assert (
        sandbox("cat note; echo $COLOUR; hostname").split() == ["kept", "green", sandbox.id]
        and sandbox.counted()
    )
    larger = home.attempt(
        "run", "--template=ready", "--memory=600M", "--", "sh", "-c", "cat note; ls /dev/shm"
    )
    assert larger.stdout == "kept\n" and "not its processes" in larger.stderr
    assert "its own disk" in home.refuse("create", "--template=ready", "--disk=1G")

    sandbox.do("suspend")
    home("template", "rm", "ready")
    assert sandbox.counted()
    home("rm", sandbox.id)
    assert {
        row["name"].split("-")[0] for row in home.json("df") if row["kind"] in ("template", "snapshot")
    } == {"base"}


@pytest.mark.any_vmm
def test_templates_and_saves_belong_to_their_tenant(own_home):
    own_home.listen(tenants={"acme": {"disk": "10G"}})
    acme, rival = (own_home.key("boss", "--role=admin", f"--tenant={name}") for name in ("acme", "rival"))
    theirs = own_home("create", env=rival).strip()
    own_home("template", "save", "private", theirs, env=rival)
    assert "common to all" in own_home.refuse("template", "save", "base", theirs, env=rival)
    assert "cannot name" in own_home.refuse("template", "save", "..", theirs, env=rival)

    assert [template["name"] for template in own_home.json("template", "ls", env=acme)] == ["base"]
    assert own_home.json("df", env=acme) == []
    assert "no template" in own_home.refuse("create", "--template=private", env=acme)
    assert "no template" in own_home.refuse("template", "rm", "private", env=acme)
    assert "no sandbox" in own_home.refuse("template", "save", "stolen", theirs, env=acme)
    assert "quota" in own_home.refuse("checkpoint", own_home("create", env=acme).strip(), env=acme)


@pytest.mark.any_vmm
@pytest.mark.skipif(IS_SANITIZED, reason="ASan has an allocator of its own")
@pytest.mark.lengthy
def test_the_server_gives_back_the_memory_that_saves_took(own_home):
    ids = [own_home.create("--memory=256M").id for _ in range(4)]
    for id in ids:
        own_home("exec", id, "--", "sh", "-c", "head -c 8M /dev/urandom >noise && sync")
    server = own_home.role("server")
    before = server.private_memory()
    with ThreadPoolExecutor(len(ids)) as threads:
        for command in ("checkpoint", "suspend", "resume") * 2:
            list(threads.map(partial(own_home, command), ids))
    wait_for(lambda: server.private_memory() - before < 2 << 20, "the server to shrink")
