"""Sandboxes that are kept ready."""

import json
import re
from collections import Counter

import pytest

from harness.api import Api
from harness.fleet import Fleet
from harness.home import Sandbox
from harness.timing import wait_for


def spares(home):
    with Api(home) as api:
        return sum(
            map(
                int,
                re.findall(r"^airlock_spares\S+ (\d+)", api.open("GET", "/metrics").read().decode(), re.M),
            )
        )


def await_spares(home, count):
    """Returns their ids."""

    def ids():
        listed = {sandbox["id"] for sandbox in home.json("ls")}
        return {path.name for path in home.path.glob("state/sandboxes/*")} - listed

    wait_for(lambda: spares(home) == len(ids()) == count, f"{count} spares", 120)
    return ids()


def serve(home, **settings):
    home.configure(**home.settings, **settings)
    home.serve()


def test_a_spare_is_used_once_and_with_the_policy_of_its_create(own_home, https, token):
    serve(own_home, pool={"base": 2})
    ready, host = await_spares(own_home, 2), f"api.test:{https.port}"
    assert own_home.json("ls") == []
    own_home("secret", "set", "TOKEN", f"--to={host}", input=token)
    first = own_home.create(f"--allow={host}", "--secret=TOKEN", "--env=MINE=1", "--name=first")
    second = own_home.create()
    assert {first.id, second.id} == ready

    assert first(f"touch used; hostname; echo $MINE; curl -s https://{host}/") == f"{first.id}\n1\nhello\n"
    assert [seen.headers["Authorization"] for seen in https.requests] == [f"Bearer {token}"]
    assert "no rule allows" in second(f"curl -s https://{host}/")
    assert first("head -c16 /dev/urandom", text=False) != second("head -c16 /dev/urandom", text=False)
    assert [record["program"] for record in first.audit(kind="command")] == ["sh", "sh"]

    first.do("suspend")
    (child,) = first.fork()
    assert child("ls") == "used\n"
    own_home.remove_sandboxes()
    assert not await_spares(own_home, 2) & ready
    assert own_home.create()("ls") == ""


def test_a_spare_whose_gateway_has_died_gets_another(own_home, https):
    serve(own_home, pool={"base": 1})
    spare, host = Sandbox(own_home, *await_spares(own_home, 1)), f"api.test:{https.port}"
    spare.gateway.kill()
    wait_for(lambda: not spare.processes(gateway=True), "the gateway to exit")
    assert own_home.create(f"--allow={host}").id == spare.id
    assert spare(f"curl -s https://{host}/") == "hello\n"


@pytest.mark.any_vmm
def test_by_default_the_pool_follows_what_is_created(own_home):
    (own_home.path / "config.yaml").write_text(json.dumps({"vmm": own_home.vmm}))
    own_home.serve()
    for _ in range(2):
        assert spares(own_home) == 0
        own_home("run", "--memory=512M", "--", "sleep", "1")
    ready = await_spares(own_home, 1)
    assert own_home.create().id not in ready
    assert own_home("create", "--memory=512M", env={"AIRLOCK_TENANT": "other"}).strip() not in ready
    taken = own_home.create("--memory=512M")
    assert {taken.id} == ready and taken("hostname") == f"{taken.id}\n"
    own_home.remove_sandboxes(env={"AIRLOCK_TENANT": "other"})


def test_spares_are_replaced_and_leave_nothing_behind(own_home):
    serve(own_home, pool={"base": 1})
    (dead,) = await_spares(own_home, 1)
    (vmm,) = (p for p in own_home.processes() if dead in p.argv and "gateway" not in p.argv)
    vmm.kill()
    wait_for(lambda: not (own_home.path / "state/sandboxes" / dead).exists(), "its removal")
    (orphan,) = await_spares(own_home, 1)

    own_home.role("server").kill()
    wait_for(lambda: not (own_home.path / "state/sandboxes" / orphan).exists(), "the sweep")
    await_spares(own_home, 1)
    own_home.shutdown()
    left = own_home.footprint()
    assert not (left["processes"] or left["cgroups"] or list(own_home.path.glob("state/sandboxes/*")))


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_spares_give_way_when_the_host_is_full(own_home):
    serve(own_home, pool={"base": 5}, capacity={"memory": "2G"})
    ready = await_spares(own_home, 2)
    assert own_home.create("--memory=512M").id not in ready
    assert await_spares(own_home, 1) < ready


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_tenants_template_is_kept_for_it_alone_and_never_stale(own_home):
    serve(own_home, pool={"default/mine": 1})
    source = own_home.create()
    ready = set()
    for version in "12":
        source(f"echo {version} >version")
        own_home("template", "save", "mine", source.id)
        wait_for(lambda former=ready: await_spares(own_home, 1) != former, "a new spare")
        ready = await_spares(own_home, 1)
    own_home.refuse("create", "--template=mine", env={"AIRLOCK_TENANT": "other"})
    taken = own_home.create("--template=mine")
    assert ({taken.id}, taken("cat version")) == (ready, "2\n")
    own_home("template", "rm", "mine")
    await_spares(own_home, 0)


def mapped_memory(sandbox):
    lines = (sandbox.vmm.proc / "maps").read_text().splitlines()
    (inode,) = {line.split()[4] for line in lines if line.endswith("/memory")}
    return inode


@pytest.mark.lengthy
def test_tenants_share_no_pages_from_a_stock_template_or_the_pool(own_home):
    serve(own_home, pool={"base": 1, "acme/base": 1})
    ready = await_spares(own_home, 2)

    def create(tenant):
        return Sandbox(own_home, own_home("create", env={"AIRLOCK_TENANT": tenant}).strip())

    guests = {tenant: [create(tenant), create(tenant)] for tenant in ("other", "acme", "default")}
    files = {tenant: {mapped_memory(guest) for guest in pair} for tenant, pair in guests.items()}
    for tenant in ("other", "acme"):
        assert guests[tenant][1]("echo fine", env={"AIRLOCK_TENANT": tenant}) == "fine\n"
        own_home.remove_sandboxes(env={"AIRLOCK_TENANT": tenant})
    assert all(len(own) == 1 for own in files.values()) and len(set.union(*files.values())) == 3
    assert ready == {guests["acme"][0].id, guests["default"][0].id}


@pytest.fixture
def own_fleet(postgres, s3_server, clone_seed, vmm):
    """It has a control server, and no node yet."""
    with Fleet.started(postgres, s3_server, clone_seed, vmm, 1, ()) as fleet:
        yield fleet


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_fleets_node_follows_demand_and_its_spare_moves_like_any_sandbox(own_fleet):
    home, node = own_fleet.home, own_fleet.add_node("pooled", pool="auto")
    for _ in range(2):
        home("run", "--", "sleep", "1")
    wait_for(lambda: spares(home) == 1, "a spare", 120)
    ready = {path.name for path in node.path.glob("state/sandboxes/*")}
    own_fleet.add_node("other")
    taken = home.create()
    assert taken.id in ready
    taken("echo kept >note")
    home("node", "drain", "pooled")
    assert (own_fleet.node_of(taken), taken("cat note")) == ("other", "kept\n")
    assert home.json("audit", taken.id, "--verify")["intact"]


@pytest.mark.any_vmm
def test_spans_show_that_a_create_from_a_spare_starts_no_vmm(own_home):
    def counts():
        with Api(own_home) as api:
            text = api.open("GET", "/metrics").read().decode()
        return Counter(
            {name: int(n) for name, n in re.findall(r'span_seconds_count{span="(\w+)"} (\d+)', text)}
        )

    serve(own_home, pool={"base": 1}, capacity={"sandboxes": 1})
    await_spares(own_home, 1)
    before = counts()
    assert before == Counter(["files", "jail", "vmm_start", "gateway", "guest"])
    sandbox = own_home.create()
    assert counts() - before == Counter(["gateway", "flush"])
    own_home("rm", sandbox.id)
    assert counts() - before >= Counter(["removal", "vmm_exit"])
