"""Forks."""

import pytest

from harness.timing import seconds, wait_for


def test_children_carry_on_as_themselves_and_outlive_their_parent(home):
    clean = home.footprint()
    parent = home.create("--name=parent", "--label=team=web")
    parent.count()
    parent("echo inherited | tee on-disk >/dev/shm/in-memory")
    children = parent.fork("-n", 3)
    assert len({(child.vmm.proc / "root/memory").stat().st_ino for child in children}) == 1
    assert parent.audit(kind="fork")[0]["children"] == [child.id for child in children]

    everyone = [parent, *children]
    assert len({sandbox("head -c 16 /dev/urandom | base64") for sandbox in everyone}) == 4
    for sandbox in everyone:
        sandbox("hostname | tee -a on-disk >>/dev/shm/in-memory")
    home("rm", parent.id)

    children[0].do("suspend")
    children += children[0].fork()
    assert children[0].state == "suspended"
    for child, author in zip(children, [*children[:3], children[0]], strict=True):
        assert (
            child("cat on-disk /dev/shm/in-memory").split() == ["inherited", author.id] * 2
            and child.counted()
        )
    described = home.json("inspect", children[1].id)
    assert (described["parent"], described["name"], described["labels"]) == (parent.id, None, {"team": "web"})
    assert children[1].audit()[0]["parent"] == parent.id
    home.remove_sandboxes()
    assert home.footprint() == clean


def test_the_parents_attached_command_loses_nothing_and_its_copy_runs_on(sandbox):
    with sandbox.start("seq 200000; touch finished") as command:
        output = command.stdout.read(100_000)
        (child,) = sandbox.fork()
        output += command.stdout.read()
        assert command.wait(seconds(60)) == 0
    assert output.split() == [b"%d" % number for number in range(1, 200001)]
    wait_for(lambda: child("ls") == "finished\n", "the child's copy")


@pytest.mark.lengthy
def test_children_inherit_the_policy_and_draw_on_the_same_budget(home, https, http, token):
    home("secret", "set", "FORKED", f"--to=api.test:{https.port}", input=token)
    parent = home.create_with(allow=[f"api.test:{https.port}"], secrets=["FORKED"], budget={"requests": 3})
    address = parent("getent hosts api.test").split()[0]
    fetch = f"curl -s --resolve api.test:{https.port}:{address} https://api.test:{https.port}"
    assert parent(fetch) == "hello\n"
    children = parent.fork("-n", 2)
    for child in children:
        assert "no rule allows" in child(f"curl -s other.test:{http.port}")
        assert child(fetch) == "hello\n" and len(child.audit(kind="response")) == 1
    assert "budget of 3 requests" in parent(fetch) and "budget of 3 requests" in children[0](fetch)
    assert [seen.headers["Authorization"] for seen in https.requests] == [f"Bearer {token}"] * 3
    assert http.connections == 0 and len(parent.audit(kind="response")) == 1

    home("policy", "allow", children[0].id, "other.test")
    assert home.json("policy", "get", children[1].id)["allow"] == [f"api.test:{https.port}"]
    home("secret", "rm", "FORKED")


@pytest.mark.any_vmm
def test_forking_a_checkpoint_or_a_paused_sandbox(home, sandbox):
    sandbox("echo then >note")
    checkpoint = sandbox.do("checkpoint")
    sandbox("echo now >note")
    sandbox.do("pause")
    assert sandbox.fork("--checkpoint", checkpoint)[0]("cat note") == "then\n"
    assert sandbox.fork()[0]("cat note") == "now\n"
    assert sandbox.state == "paused"
    assert "1 to 256" in home.refuse("fork", sandbox.id, "-n", 0)
    assert "whole number" in home.refuse("fork", sandbox.id, "-n", "many")


@pytest.mark.any_vmm
def test_no_key_gets_further_by_forking_or_waking(own_home):
    own_home.listen()
    agent, approver = own_home.key("agent"), own_home.key("approver", "--role=approver")
    parent = own_home("create", env=agent).strip()
    assert (
        own_home("exec", own_home("fork", parent, env=agent).strip(), "--", "echo", "mine", env=agent)
        == "mine\n"
    )
    own_home("policy", "allow", parent, "api.test")
    assert "an admin has changed" in own_home.refuse("fork", parent, env=agent)

    own_home("pause", parent)
    assert "may not resume" in own_home.refuse("ps", parent, env=approver)
    assert own_home.json("inspect", parent)["state"] == "paused"
