"""Saves in a folder or a bucket: what gets there, what is deleted, and what a failing store costs."""

import os
import pty
import re
import secrets
import select
import shutil
import subprocess

import pytest

from harness import host
from harness.home import Home, Sandbox, copy
from harness.s3 import answer, damage_answer, drop_answer, hold, only
from harness.saves import read_save
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm

FILL = "head -c 24M /dev/urandom >data; sync"
DIGEST = "sha256sum data"
COLD = {"cache_size": "0"}  # so that every resume downloads


def own_files(home):
    """The size of each file in state/objects, by name."""
    sizes = {}
    for path in (home.path / "state/objects").iterdir():
        try:
            sizes[path.name] = path.stat().st_size
        except FileNotFoundError:
            return own_files(home)
    return sizes


def owned(home):
    return {name for name in own_files(home) if re.fullmatch("[0-9a-f]{32}", name)}


def await_move(home):
    wait_for(
        lambda: not any(own_files(home).get(name) for name in owned(home)), "all to be in the store", 120
    )


def filled(home):
    sandbox = home.create()
    return sandbox, sandbox(f"{FILL}; {DIGEST}")


def settled(home, bucket):
    """The objects in the bucket, once they are those that the home owns."""
    await_move(home)
    wait_for(lambda: set(bucket.objects()) == owned(home), "the bucket to hold what the home owns", 120)
    return owned(home)


@pytest.mark.lengthy
def test_a_sandbox_wakes_from_a_bucket_that_shows_nothing_of_it(own_home, bucket, token):
    bucket.attach(own_home, **COLD)
    name = "n" + secrets.token_hex(8)
    sandbox = own_home.create(f"--name={name}")
    sandbox.do("checkpoint")  # which also stores the template's snapshot
    digest = sandbox(f"{FILL}; {DIGEST}")
    sandbox(f"yes {token} | head -c 1M | tee /dev/shm/{token} >{token}")
    sandbox.count()
    before = settled(own_home, bucket)
    sandbox.do("suspend")

    added = {name: size for name, size in bucket.objects().items() if name not in before}
    assert sum(added.values()) > 24 << 20 and not any(own_files(own_home).get(name) for name in added)
    assert all(re.fullmatch("(home-)?[0-9a-f]{32}", name) for name in bucket.names())
    needles = [
        token.encode(),
        name.encode(),
        sandbox.id.encode(),
        b"Linux version",
        b"\x28\xb5\x2f\xfd\x04\x00",
    ]
    assert not host.found_in(map(bucket.read, bucket.objects()), needles)

    bucket.proxy.requests.clear()
    sandbox.do("resume")
    assert any(seen.headers["Range"] for seen in bucket.proxy.requests if seen.is_for_object)
    assert sandbox(DIGEST) == digest and sandbox.counted()

    own_home("rm", sandbox.id)
    wait_for(lambda: not added.keys() & bucket.objects().keys(), "its objects to go", 120)


@pytest.mark.lengthy
def test_a_failing_store_loses_nothing(own_home, bucket):
    bucket.attach(own_home, **COLD)
    sandbox, digest = filled(own_home)
    sandbox.count()
    await_move(own_home)
    for fault, words in [
        (answer(507, "Full"), "it is full"),
        (answer(503, "SlowDown"), "check that it is up"),
    ]:
        bucket.proxy.fault = only("PUT", fault, after=1)
        assert words in own_home.refuse("suspend", sandbox.id)
        assert sandbox.state == "running" and sandbox.counted()
    bucket.proxy.fault = None
    sandbox.do("suspend")

    for fault, words in [(answer(503, "SlowDown"), "check that it is up"), (damage_answer, "damaged")]:
        bucket.proxy.fault = only("GET", fault)
        assert words in own_home.refuse("resume", sandbox.id)
    bucket.proxy.fault = None
    largest = max(sizes := bucket.objects(), key=lambda name: (name in owned(own_home), sizes[name]))
    kept = {name: bucket.read(name) for name in sizes if sizes[name] > sizes[largest] // 2}
    for name in kept:
        bucket.remove(name)
    assert "is missing from the store" in own_home.refuse("resume", sandbox.id)
    for name, data in kept.items():
        bucket.write(name, data)

    bucket.proxy.fault = only("GET", damage_answer, times=1, after=1)
    sandbox.do("resume")
    assert sandbox(DIGEST) == digest and sandbox.counted()


@pytest.mark.lengthy
def test_puts_that_land_unheard_of_are_cleaned_up_after_a_crash(own_home, bucket):
    bucket.attach(own_home)
    sandbox, digest = filled(own_home)
    await_move(own_home)
    bucket.proxy.fault = only("PUT", drop_answer)
    with own_home.start("checkpoint", sandbox.id) as command:
        strays = wait_for(lambda: set(bucket.objects()) - owned(own_home), "a put to land", 120)
        own_home.role("server").kill()
        assert command.wait(seconds(120)) != 0
    bucket.proxy.fault = None
    assert not strays & settled(own_home, bucket)
    sandbox.do("checkpoint")
    assert sandbox(DIGEST) == digest


@pytest.mark.lengthy
def test_a_transfer_shows_its_progress_and_outlives_the_mover(own_home, bucket):
    bucket.attach(own_home, **COLD)
    sandbox, digest = filled(own_home)
    await_move(own_home)
    for action, method, word in ("suspend", "PUT", "Saving"), ("resume", "GET", "Restoring"):
        bucket.proxy.proceed.clear()
        bucket.proxy.fault = only(method, hold, after=2)
        screen, terminal = pty.openpty()
        with own_home.start(action, sandbox.id, stderr=terminal) as command:
            shown = ""
            while not re.search(rf"\r{word}: \d+ of [1-9]\d* MiB", shown):
                assert select.select([screen], [], [], seconds(120))[0], shown
                shown += os.read(screen, 4096).decode()
            own_home.role("mover").kill()
            bucket.proxy.proceed.set()
            assert command.wait(seconds(120)) == 0
        while select.select([screen], [], [], 0)[0]:
            shown += os.read(screen, 4096).decode()
        assert re.search(r"\r +\r$", shown)
        os.close(screen)
        os.close(terminal)
    assert sandbox(DIGEST) == digest


@pytest.mark.lengthy
def test_earlier_saves_move_to_a_folder_and_a_changed_setting_loses_nothing(own_home, tmp_path):
    def serve(**settings):
        own_home.shutdown()
        own_home.configure(**COLD, **settings)
        own_home.serve()

    first, second = tmp_path / "first", tmp_path / "second"
    serve()
    sandbox, digest = filled(own_home)
    sandbox.do("suspend")
    serve(store=str(first))
    await_move(own_home)
    assert owned(own_home) <= set(os.listdir(first / "airlock/objects"))
    assert (first / "airlock").stat().st_mode & 0o777 == 0o700
    assert own_home.role("mover").namespace("net") != host.Process(os.getpid()).namespace("net")

    serve()
    assert f"the store {first}, which config.yaml no longer names" in own_home.refuse("resume", sandbox.id)
    serve(store=str(second))
    assert f"saves were put in {first}" in own_home.refuse("resume", sandbox.id)
    assert not second.exists()
    shutil.copytree(first, second, copy_function=shutil.copyfile)
    sandbox.do("resume")
    sandbox.do("suspend")
    shutil.rmtree(first)
    assert sandbox(DIGEST) == digest


@pytest.mark.lengthy
def test_a_folder_on_a_full_or_vanished_disk_is_refused(own_home, tmp_path):
    disk, parked = tmp_path / "disk", tmp_path / "parked"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400M", "tmpfs", disk], check=True)
    try:
        own_home.configure(store=str(disk))
        own_home.serve()
        sandbox, digest = filled(own_home)
        await_move(own_home)
        host.fill(disk / "filler")
        assert f"cannot use the store {disk}: it is full" in own_home.refuse("checkpoint", sandbox.id)
        (disk / "filler").unlink()
        assert not list(disk.rglob("*.partial"))
        own_home.shutdown()
        copy(disk, parked)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)

    own_home.serve()
    assert "is missing; mount its disk" in own_home.refuse("checkpoint", sandbox.id)
    assert os.listdir(disk) == []
    (parked / "airlock").rename(disk / "airlock")
    sandbox.do("checkpoint")
    assert sandbox(DIGEST) == digest


@pytest.mark.lengthy
def test_a_copy_of_a_home_deletes_nothing_that_the_original_needs(own_home, bucket, new_path):
    bucket.attach(own_home, **COLD)
    sandbox, digest = filled(own_home)
    sandbox.do("suspend")
    before = settled(own_home, bucket)
    own_home.shutdown()

    copy(own_home.path, path := new_path())
    twin = Home(path)
    try:
        bucket.attach(twin, **COLD)
        assert owned(twin) == set()
        assert Sandbox(twin, sandbox.id)(DIGEST) == digest
        twin("suspend", sandbox.id)
        added = owned(twin)
        twin("rm", sandbox.id)
        wait_for(lambda: len(added & set(bucket.objects())) < len(added), "its own objects to go", 120)
    finally:
        twin.destroy()
    assert before <= set(bucket.objects())

    own_home.path = own_home.path.rename(new_path())
    bucket.attach(own_home)
    assert owned(own_home) and sandbox(DIGEST) == digest


@pytest.mark.lengthy
def test_a_copy_from_before_the_store_does_not_come_to_depend_on_the_original(own_home, bucket, new_path):
    sandbox, digest = filled(own_home)
    checkpoint = sandbox.do("checkpoint")
    sandbox.do("suspend")
    own_home.shutdown()

    copy(own_home.path, path := new_path())
    twin = Sandbox(Home(path), sandbox.id)
    try:
        bucket.attach(twin.home, **COLD)
        twin.do("resume")
        twin.do("suspend")
        bucket.attach(own_home)
        await_move(own_home)
        originals = owned(own_home)
        own_home("rm", sandbox.id)
        wait_for(lambda: len(originals & set(bucket.objects())) < len(originals) - 2, "the collection", 120)
        assert twin(DIGEST) == digest
        twin.do("rollback", checkpoint)
        assert twin(DIGEST) == digest
    finally:
        twin.home.destroy()


@pytest.mark.lengthy
def test_a_home_that_has_lost_its_store_puts_all_that_it_needs_in_the_next(own_home, tmp_path):
    own_home.configure(store=str(tmp_path / "lost"), **COLD)
    sandbox, digest = filled(own_home)
    sandbox.do("checkpoint")
    own_home.shutdown()
    shutil.rmtree(tmp_path / "lost")
    (own_home.path / "state/objects/owner.json").unlink()

    own_home.configure(store=str(tmp_path / "next"), **COLD)
    sandbox.do("suspend")
    needed = {each.name for part in ("save", "image-save") for each in read_save(sandbox.folder / part)[1]}
    assert needed <= set(os.listdir(tmp_path / "next/airlock/objects")) and sandbox(DIGEST) == digest


@pytest.mark.lengthy
def test_no_policy_opens_the_store_to_a_guest(own_home, bucket, http):
    own_home.configure(**own_home.settings, store=bucket.store)
    own_home.serve(env=bucket.variables | {"AWS_ENDPOINT_URL_S3": bucket.endpoint})
    sandbox = own_home.create("--allow=api.test:*", "--allow=127.0.0.1:*")
    assert sandbox(f"curl -s http://api.test:{http.port}/") == "hello\n"
    assert "leads to Airlock's store" in sandbox(f"curl -s http://api.test:{bucket.proxy.port}/from-guest")
    assert not [seen for seen in bucket.proxy.requests if "from-guest" in seen.path]
