"""With a store, templates' images live there, and the home has only a cache of them."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.images import Image, busybox
from harness.s3 import answer, hold, only
from harness.saves import read_save
from harness.timing import wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

SMALL = ["--memory=256M", "--disk=256M"]
MIB = 1 << 20


@pytest.fixture
def context(publish, tmp_path):
    """For a small template with 20 MiB of noise."""
    image = publish(Image(busybox()))
    (folder := tmp_path / "context").mkdir()
    (folder / "noise").write_bytes(os.urandom(20 * MIB))
    (folder / "Dockerfile").write_text(f"FROM {image}\nCOPY noise /noise\n")
    return folder


def images(home):
    """os.walk() passes over folders that vanish."""
    return [folder for folder, _, files in os.walk(home.path / "state") if "image" in files]


def objects_of(home, name):
    return {
        each.name for each in read_save(home.path / f"state/templates/default/{name}:latest/image-save")[1]
    }


def template_bytes(home):
    return sum(row["bytes"] for row in home.json("df") if row["kind"] == "template" and row["tenant"])


def fetches(bucket, names):
    return [
        (seen.path, seen.headers["Range"])
        for seen in bucket.proxy.requests
        if seen.method == "GET" and seen.path.rpartition("/")[2] in names
    ]


def test_an_image_is_in_the_home_only_while_it_is_used(own_home, bucket, context):
    home, noise = own_home, (context / "noise").read_bytes()
    bucket.attach(home, cache_size="0")
    home.build("app", context, *SMALL)
    stored = objects_of(home, "app")
    assert sum(bucket.objects()[name] for name in stored) > len(noise)
    size, snapshots = template_bytes(home), sorted(os.listdir(home.work / "snapshots"))
    home("template", "tag", "app", "alias")
    home("template", "prune")
    wait_for(lambda: not images(home), "the eviction")
    assert objects_of(home, "alias") == stored and abs(template_bytes(home) - size) < MIB < size

    # Two creates wait for one download, and both show its progress.
    bucket.proxy.fault = only("GET", hold, after=1)
    with ThreadPoolExecutor() as pool:
        creates = [pool.submit(home.create, "--template=app") for _ in range(2)]
        wait_for(lambda: sum(bool(each["transfer"]) for each in home.json("ls")) == 2, "their progress")
        bucket.proxy.proceed.set()
        first, second = (each.result() for each in creates)
    assert len(fetches(bucket, stored)) == len(set(fetches(bucket, stored))) > 1
    assert sorted(os.listdir(home.work / "snapshots")) == snapshots

    first.count()
    home("rm", second.id)
    home("template", "rm", "app")
    first.do("suspend")
    wait_for(lambda: not images(home), "the eviction")
    (context / "Dockerfile").write_text("FROM alias\nRUN wc -c </noise >/size\n")
    home.build("more", context, *SMALL)
    assert int(home("run", "--template=more", "--", "cat", "/size")) == len(noise)
    home("template", "rm", "alias", "more")
    home("template", "prune")
    wait_for(lambda: not images(home), "the eviction")

    (child,) = first.fork()
    assert child.counted() and child("cat /noise", text=False) == noise
    home("rm", child.id)
    wait_for(lambda: not images(home), "the eviction")
    first.do("resume", "--boot")
    assert first("cat /noise", text=False) == noise
    home("rm", first.id)
    wait_for(lambda: not bucket.objects() and not images(home), "the collection")


def test_an_older_template_moves_and_counts_and_the_least_recently_used_goes(own_home, bucket, context):
    home = own_home
    home.build("one", context, *SMALL)
    (context / "noise").write_bytes(os.urandom(20 * MIB))
    home.build("two", context, *SMALL)
    home("template", "prune")
    size = template_bytes(home)
    home.shutdown()

    # The store refuses the rest of an upload, which is later resumed.
    bucket.proxy.fault = only("PUT", answer(403, "AccessDenied"), after=1)
    bucket.attach(home, cache_size=f"{size * 3 // 4 // MIB}M")
    wait_for(lambda: "not all has moved" in (home.path / "test.log").read_text(), "the failure", 120)
    early = set(bucket.objects())
    home.shutdown()
    bucket.proxy.fault = None
    bucket.attach(home)
    wait_for(lambda: len(images(home)) == 1 and "images/cache" in images(home)[0], "the move", 120)
    assert early and early <= objects_of(home, "one")

    for name, other in ("one", "two"), ("two", "one"):
        home("run", f"--template={name}", "--", "echo")
        wait_for(lambda: len(images(home)) == 1, f"the eviction of {other}")
        bucket.proxy.requests.clear()
        home("run", f"--template={name}", "--", "echo")
        assert not fetches(bucket, objects_of(home, name))
    assert abs(template_bytes(home) - size) < MIB

    home.shutdown()
    bucket.attach(home, quota={"disk": f"{256 + size * 3 // 4 // MIB}M"})
    assert "quota" in home.refuse("create", "--template=two")
    home("template", "rm", "one")
    home.create("--template=two")


def test_tenants_share_a_stock_image_under_the_installations_key(own_home, tmp_path):
    home = own_home
    home.configure(store=str(tmp_path / "store"), cache_size="0")
    saves = []
    for tenant in "default", "other":
        env = {"AIRLOCK_TENANT": tenant}
        id = home("create", *SMALL, env=env).strip()
        home("suspend", id, env=env, limit=600)
        saves.append(home.path / "state/sandboxes" / id / "image-save")
        assert not saves[-1].with_name("image").exists()
        assert home("exec", id, "--", "echo", "awake", env=env) == "awake\n"
        home("suspend", id, env=env)
    assert saves[0].samefile(saves[1]) and read_save(saves[0])[0]["owner"] == "@installation"
    assert sorted(os.listdir(home.path / "vault/tenants")) == ["@installation", "default", "other"]
    assert "cannot name a tenant" in home.refuse("ls", env={"AIRLOCK_TENANT": "@installation"})
    assert (home.path / "images/templates/base/image").exists()
    home("rm", id, env=env)
