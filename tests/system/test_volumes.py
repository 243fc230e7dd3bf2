"""Volumes: disks that outlive sandboxes, with one writer and any number of readers."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_pool import await_spares

from harness.api import Api
from harness.e2b import Clients
from harness.home import ROOT, Sandbox
from harness.timing import wait_for

WRITE, READ = "--volume=data:/data", "--volume=data:/data:ro"
DEVICE = "$(findmnt -no SOURCE /data)"
REMOUNT_WRITABLE = "import ctypes; assert ctypes.CDLL(None).mount(None, b'/data', None, 32, None) == 0"

# Keeps a file open. For each line in /dev/shm/ask it appends that line, and answers with the whole file.
HOLDER = """
import os, sys
file = os.open(sys.argv[1], int(sys.argv[2]))
os.mkfifo("/dev/shm/ask"), os.mkfifo("/dev/shm/answer")
if os.fork() == 0:
    while True:
        line = open("/dev/shm/ask", "rb").read().strip()
        try:
            if line == b"close":
                os.close(file)
            elif line:
                os.write(file, line), os.fsync(file)
            answer = os.pread(file, 99, 0).decode()
        except OSError as error:
            answer = error.strerror
        with open("/dev/shm/answer", "w") as out:
            out.write(answer)
"""


def hold_open(sandbox, path, writes):
    sandbox.home("exec", sandbox.id, "--", "python3", "-c", HOLDER, path, 0o2002 if writes else 0)


def through_open_file(sandbox, line=""):
    return sandbox(f"echo {line} >/dev/shm/ask; cat /dev/shm/answer")


def committed(home, script="cat /data/note", **options):
    return home("run", READ, "--", "sh", "-c", script, **options)


def listed(home, **options):
    return {volume["name"]: volume for volume in home.json("volume", "ls", **options)}


def assert_sound(home, tmp_path):
    """A reader copies the whole drive out, for fsck to look at on the test's side."""
    image = tmp_path / "volume.ext4"
    packed = committed(home, f"sudo cat {DEVICE} | gzip -1", text=False)
    image.write_bytes(subprocess.run(["gunzip"], input=packed, capture_output=True, check=True).stdout)
    check = subprocess.run(["e2fsck", "-fy", image], capture_output=True, text=True)
    problems = [line for line in check.stdout.splitlines() if "?" in line and "lost+found" not in line]
    assert check.returncode in (0, 1) and problems == [], check.stdout


@pytest.fixture
def home(shared_home):
    shared_home("volume", "create", "data", "--size=64M")
    yield shared_home
    shared_home.remove_sandboxes()
    if names := listed(shared_home):
        shared_home("volume", "rm", *names)


@pytest.fixture
def serve(own_home):
    """Gives the home, serving with these settings, and with the volume `data`."""

    def start(**settings):
        own_home.listen(**settings)
        own_home("volume", "create", "data", "--size=64M")
        return own_home

    return start


def test_a_volume_outlives_its_writer_and_readers_see_what_was_committed(home):
    first = "stat -c %U /data; ls -A /data; echo one >/data/note"
    assert home("run", WRITE, "--", "sh", "-c", first) == "user\n"

    writer = home.create(WRITE)
    assert writer("cat /data/note; echo two >/data/note; sync") == "one\n"
    reader = home.create(READ)
    assert reader("cat /data/note") == "one\n"
    assert f"has a writer already, the sandbox {writer.id}" in home.refuse("create", WRITE)
    assert (listed(home)["data"]["writer"], listed(home)["data"]["readers"]) == (writer.id, [reader.id])
    assert home.json("inspect", reader.id)["volumes"] == [
        {"name": "data", "path": "/data", "read_only": True}
    ]

    writer.do("checkpoint")
    assert (committed(home), reader("cat /data/note")) == ("two\n", "one\n")
    assert [record["action"] for record in writer.audit(kind="volume")] == ["mount", "commit"]
    assert writer.id in home.refuse("volume", "rm", "data")
    writer("echo three >/data/note")
    writer.do("rm")
    assert committed(home) == "three\n"
    assert reader.id in home.refuse("volume", "rm", "data")


def test_a_rollback_leaves_the_volume_alone_and_its_stale_mount_reaches_nothing(home, tmp_path):
    writer = home.create(WRITE)
    writer("cd /data; printf old >held; mkdir before; for n in $(seq 200); do echo $n >before/$n; done")
    hold_open(writer, "/data/held", writes=True)
    writer.do("checkpoint")
    writer("cd /data; rm -r before held; mkdir after; for n in $(seq 300); do echo $n >after/$n; done")
    state = "cd /data; ls; cat after/* | md5sum"
    expected = writer(state)

    writer.do("rollback")
    assert writer(state) == expected
    assert through_open_file(writer, "stale") == "Input/output error"
    through_open_file(writer, "close")  # at which the old filesystem writes its superblock
    writer("sync; echo new >/data/after/new; rm /data/after/new")
    writer.do("rm")
    assert committed(home, state) == expected
    assert_sound(home, tmp_path)


@pytest.mark.lengthy
def test_writes_from_before_the_detach_do_not_reach_the_volume(home, tmp_path):
    """A program writes through a mount in its own namespace, from the moment that the guest is restored."""
    writer = home.create(WRITE)
    writer("echo old >/data/note")
    scribble = "while :; do echo stale >note; mkdir -p stale/$((n=n+1)); sync -f .; done 2>/dev/null"
    writer.detach(f"unshare -m sh -c 'cd /data; {scribble}'", "--user=root")
    wait_for(lambda: writer.attempt("test -d /data/stale/2").returncode == 0, "the first writes")
    writer.do("checkpoint")
    writer("pkill -f 'echo stal[e]'; sleep 1; cd /data; rm -r stale; echo new >note", "--user=root")
    writer.do("rollback")
    assert (
        writer("pgrep -f 'echo stal[e]' >/dev/null && sleep 2; sync; cd /data; ls; cat note") == "note\nnew\n"
    )
    writer.do("rm")
    assert committed(home, "ls /data; cat /data/note") == "note\nnew\n"
    assert_sound(home, tmp_path)


@pytest.mark.lengthy
def test_root_in_a_reader_changes_only_its_own_copy(home):
    home("run", WRITE, "--", "sh", "-c", "echo kept >/data/note")
    reader, other = home.create(READ), home.create(READ)
    assert "Read-only file system" in reader.attempt("echo lost >/data/note", "--user=root").stderr
    reader.python(REMOUNT_WRITABLE, "--user=root")
    assert reader("echo lost >/data/note; sync; cat /data/note") == "lost\n"
    reader.do("checkpoint")
    assert committed(home) == "kept\n"
    reader.do("suspend")
    assert reader("cat /data/note") == other("cat /data/note") == "kept\n"
    reader(f"dd if=/dev/zero of={DEVICE} bs=1M count=8 conv=fsync", "--user=root")
    reader.do("rm")
    assert committed(home) == "kept\n"


@pytest.mark.lengthy
def test_a_suspend_commits_keeps_the_claim_and_keeps_files_open(home, tmp_path):
    writer = home.create(WRITE)
    writer("printf a >/data/note")
    hold_open(writer, "/data/note", writes=True)
    writer.do("suspend")
    reader = home.create(READ)
    hold_open(reader, "/data/note", writes=False)
    assert "has a writer already" in home.refuse("create", WRITE)
    reader.do("suspend")
    assert through_open_file(reader) == "a"

    assert through_open_file(writer, "b") == "ab"
    writer.do("pause")
    writer.do("suspend")
    assert through_open_file(writer, "c") == "abc"

    # The volume has changed since the reader mounted it, so it is mounted afresh.
    reader.do("suspend")
    assert (reader("cat /data/note"), through_open_file(reader)) == ("ab", "Input/output error")
    writer.do("suspend")
    writer.do("resume", "--boot")
    assert writer("printf d >>/data/note; cat /data/note") == "abcd"
    writer.do("suspend")
    writer.do("rm")
    assert committed(home) == "abcd"
    assert_sound(home, tmp_path)


@pytest.mark.lengthy
def test_forks_get_it_read_only_and_a_template_does_not_carry_it(home, tmp_path):
    parent = home.create(WRITE)
    parent("printf parent >/data/note")
    hold_open(parent, "/data/note", writes=True)
    for child in parent.fork("--count=2"):
        assert child("cat /data/note") == "parent"
        assert "Read-only file system" in child.attempt("touch /data/child", "--user=root").stderr
        assert through_open_file(child, "child") == "Input/output error"
        child.do("rm")
    assert through_open_file(parent, "!") == "parent!"

    home("template", "save", "with-volume", parent.id)
    parent("printf later >/data/note")
    parent.do("rm")
    without = home.create("--template=with-volume")
    assert without("ls -A /data; findmnt /data; true") == ""
    assert through_open_file(without, "stale") == "Input/output error"
    again = home.create("--template=with-volume", WRITE)
    home("template", "rm", "with-volume")
    assert (again("cat /data/note"), through_open_file(again, "stale")) == ("later", "Input/output error")
    again.do("rm")
    assert_sound(home, tmp_path)


@pytest.mark.lengthy
def test_open_files_can_take_all_the_drives_until_they_are_closed(home):
    writer = home.create(WRITE)
    writer("echo kept >/data/note")
    for round in range(6):
        writer("cd /data; sleep 9999 &")
        writer.do("checkpoint")
        if round < 5:
            writer.do("rollback")
    assert "end those programs" in home.refuse("rollback", writer.id)
    assert "Read-only file system" in writer.attempt("touch /data/astray", "--user=root").stderr
    writer("pkill sleep; while pgrep sleep; do :; done")
    writer.do("pause")
    writer.do("resume")
    assert writer("cat /data/note; findmnt -no FSTYPE /data") == "kept\next4\n"


@pytest.mark.lengthy
def test_it_is_committed_however_the_writer_ends(home):
    def write(word, *options):
        writer = home.create(WRITE, *options)
        writer(f"echo {word} >>/data/note")
        return writer

    write("paused").do("pause")
    home.remove_sandboxes()

    failed = write("failed")
    failed("sync")
    failed.vmm.kill()
    failed.await_state("failed")
    failed.do("resume", "--boot")
    failed("echo booted >>/data/note; sync")
    failed.vmm.kill()
    failed.await_state("failed")
    failed.do("rm")

    # The next create waits for the removal that the killed client has caused.
    with home.start("run", WRITE, "--", "sh", "-c", "echo killed >>/data/note; echo; sleep 999") as client:
        client.stdout.readline()
        client.kill()
    wait_for(lambda: {each["state"] for each in home.json("ls")} <= {"removing"}, "the removal to begin")
    write("idle", "--idle-remove=5s")
    wait_for(lambda: home.json("ls") == [], "the idle sandbox to go")
    home.attempt("run", WRITE, "--ttl=15s", "--", "sh", "-c", "echo expired >>/data/note; sleep 999")
    wait_for(lambda: home.json("ls") == [], "the expired sandbox to go")
    assert committed(home).split() == ["paused", "failed", "booted", "killed", "idle", "expired"]


@pytest.mark.lengthy
def test_one_of_several_writers_wins_and_keeps_its_claim_through_a_restart(serve):
    home = serve()
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: home.attempt("create", WRITE), range(4)))
    assert sorted("has a writer already" in result.stderr for result in results) == [False, True, True, True]
    writer = Sandbox(home, "".join(result.stdout for result in results).strip())
    writer("printf a >/data/note")
    hold_open(writer, "/data/note", writes=True)

    home.shutdown()
    home.serve()
    assert writer.id in home.refuse("create", WRITE)
    assert through_open_file(writer, "b") == "ab"

    home.shutdown()
    for file in home.path.glob("state/state.db*"):
        file.unlink()
    home.serve()
    assert "airlock recover" in home.refuse("create", WRITE)
    home("recover")
    writer("printf c >>/data/note")
    writer.do("rm")
    assert committed(home) == "abc"


@pytest.mark.lengthy
def test_a_removal_waits_for_a_commit_that_fails(serve):
    home = serve()
    objects = home.path / "state/objects"
    for way_out in ("repair", "remove the volume"):
        writer = home.create(WRITE)
        writer("echo kept >/data/note")
        mode = objects.stat().st_mode
        objects.chmod(0o500)
        assert "cannot commit the volume data" in home.refuse("rm", writer.id)
        assert "cannot commit the volume data" in home.json("inspect", writer.id)["reason"]
        assert "cannot be removed yet" in home.refuse("create", WRITE)
        if way_out == "repair":
            home.shutdown()
            objects.chmod(mode)
            home.serve()
            wait_for(lambda: home.json("ls") == [], "the removal")
            assert committed(home) == "kept\n"
        else:
            home("volume", "rm", "data")
            wait_for(lambda: home.json("ls") == [], "the removal")
            objects.chmod(mode)


@pytest.mark.lengthy
def test_a_writer_that_is_removed_on_a_full_disk_is_cut_off_and_loses_nothing(small_disk):
    home = small_disk("1500M")
    home("volume", "create", "data", "--size=64M")
    writer = home.create(WRITE)
    writer("sysctl -q vm.dirty_writeback_centisecs=0; echo unsynced >/data/note", "--user=root")
    home.fill(leave=20 << 20)
    writer.await_state("paused")
    assert "free some space" in home.refuse("rm", writer.id)
    assert writer.processes(gateway=True) == []
    home.role("server").kill()
    (home.path / "filler").unlink()
    wait_for(lambda: home.attempt("ls", "--json").stdout.strip() == "[]", "the removal", 120)
    assert committed(home) == "unsynced\n"


@pytest.mark.lengthy
def test_four_volumes_on_a_spare_and_one_larger_than_its_disk(serve):
    home = serve(pool={"base": 1})
    for name, size in (("b", "65M"), ("c", "1G"), ("large", "40G")):
        before = await_spares(home, 1)
        home("volume", "create", name, f"--size={size}")
    wait_for(lambda: await_spares(home, 1) != before, "a spare that can hold it")
    (spare,) = await_spares(home, 1)
    mounts = WRITE, "--volume=b:/home/user/.cache/b c", "--volume=c:/c:ro", "--volume=large:/mnt/large"
    sandbox = home.create(*mounts, "--disk-rate=50M")
    assert sandbox.id == spare
    assert sandbox("stat -c %U ~/.cache ~/.cache/* /c /mnt/large").split() == ["user"] * 4
    last_block = f"sudo dd of=$(findmnt -no SOURCE /mnt/large) bs=4K seek={(40 << 18) - 1} conv=fsync"
    sandbox(f"echo b >~/.cache/'b c'/note; echo far | {last_block}")
    sandbox.do("checkpoint")
    sandbox.do("rollback")
    assert sandbox("cat ~/.cache/*/note") == "b\n"
    sandbox.do("rm")
    assert home("run", "--volume=b:/b:ro", "--", "cat", "/b/note") == "b\n"


@pytest.mark.lengthy
def test_a_commit_stores_what_changed_and_freed_space_comes_back(serve):
    home = serve(cache_size=0)  # so that each mount unpacks what was stored

    def stored():
        return sum(path.stat().st_size for path in home.path.glob("state/objects/*"))

    def write(script):
        return home("run", "--volume=big:/big", "--", "sh", "-c", f"cd /big; {script}")

    home("volume", "create", "big", "--size=1G")
    empty = stored()
    digest = write("head -c 64M /dev/urandom >a; md5sum a")
    assert write("md5sum a; head -c 1M /dev/urandom >b") == digest
    (row,) = (row for row in home.json("df") if (row["kind"], row["name"]) == ("volume", "big"))
    assert 65 << 20 < row["bytes"] < 68 << 20
    write("rm a")
    wait_for(lambda: stored() < empty + (12 << 20), "the space to come back")
    home("volume", "rm", "big")
    wait_for(lambda: stored() < empty, "its objects to go")


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_quotas_tenants_and_the_keys_policy(serve):
    home = serve(tenants={"acme": {"disk": "11G"}})
    acme = home.key("lead", "--tenant=acme", "--role=admin")
    assert listed(home, env=acme) == {} and "no volume" in home.refuse("create", READ, env=acme)
    for name in ("data", "reference", "private"):
        home("volume", "create", name, "--size=300M", env=acme)
    home.shutdown()
    home.serve("--listen", f"127.0.0.1:{home.port}")
    assert "quota" in home.refuse("volume", "create", "big", "--size=10500M", env=acme)
    home("volume", "create", "filler", "--size=1G", env=acme)
    assert "quota" in home.refuse("create", env=acme)
    home("volume", "rm", "filler", env=acme)

    agent = home.key("bot", "--tenant=acme", "--policy=-", input="volumes: [data, reference:ro]")
    assert set(listed(home, env=agent)) == {"data", "reference"}
    assert "does not name the volume private" in home.refuse("create", "--volume=private:/p:ro", env=agent)
    assert "may only read" in home.refuse("create", "--volume=reference:/r", env=agent)
    assert "may not" in home.refuse("volume", "create", "mine", env=agent)
    assert "may not" in home.refuse("volume", "rm", "data", env=agent)
    home("run", WRITE, "--volume=reference:/r:ro", "--", "sh", "-c", "echo acme >/data/note", env=agent)
    assert (committed(home, env=acme), committed(home, "ls /data")) == ("acme\n", "")


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("volume create data", "already"),
        ("volume create ../up", "cannot name a volume"),
        ("volume create tiny --size=1M", "64M to 4T"),
        ("volume rm absent", "no volume"),
        ("create --volume=absent:/data", "airlock volume create"),
        ("create --volume=data", "NAME:PATH"),
        ("create --volume=data:/data:readonly", "NAME:PATH"),
        ("create --volume=./src:/src", "--copy"),
        ("create --volume=data:relative", "absolute path"),
        ("create --volume=data:/a/..", "absolute path"),
        ("create --volume=data:/proc/1", "outside /dev"),
        ("create --volume=data:/a --volume=data:/b:ro", "twice"),
        ("create --volume=data:/a --volume=other:/a/b", "overlap"),
        ("create " + " ".join(f"--volume=v{n}:/{n}" for n in range(5)), "at most 4"),
        pytest.param("create --volume=data:/etc/passwd", "not a folder", marks=pytest.mark.lengthy),
    ],
)
def test_mistakes_are_named(home, command, words):
    assert words in home.refuse(*command.split())
    assert home.json("ls") == [] and listed(home)["data"]["writer"] is None


@pytest.mark.any_vmm
def test_a_damaged_volume_is_listed_and_can_be_removed(home):
    (home.path / "state/volumes/default/data/save").write_text("airlock-save 02\n")
    assert "the volume data is damaged" in home.refuse("create", READ)
    (home.path / "state/volumes/default/data/volume.json").write_text("{")
    with Api(home) as api:
        assert api.call("GET", "/v1/volumes")[1]["volumes"] == [{"name": "data", "damaged": True}]
    home("volume", "rm", "data")


@pytest.mark.lengthy
def test_e2b_clients_use_volumes(serve):
    home = serve()
    admin = Clients(home)
    script = ROOT / "tests/system/peers/e2b_volumes.py"
    token = admin.python(script, "admin", limit=600).strip()
    assert home("run", "--volume=shared:/v:ro", "--", "cat", "/v/from-sandbox") == "sandbox\n"
    Clients(home, ["--volume=shared:ro"]).python(script, "reader", token, limit=300)
    wait_for(lambda: home.json("ls") == [], "the helpers to go")
    assert sorted(listed(home)) == ["data", "shared"]


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_e2bs_javascript_sdk_uses_volumes(serve):
    source = """
        import { Sandbox, Volume } from "e2b";
        const volume = await Volume.create("js");
        await volume.writeFile("/a/b.txt", "from outside", { force: true });
        const sandbox = await Sandbox.create({ volumeMounts: { "/mnt/js": volume } });
        await sandbox.commands.run("tr a-z A-Z </mnt/js/a/b.txt >/mnt/js/c.txt");
        await sandbox.kill();
        const names = (await volume.list("/")).map((each) => each.name);
        console.log(await volume.readFile("/c.txt"), names.join());
        console.log(await Volume.destroy(volume.volumeId));
    """
    assert Clients(serve()).node(source) == "FROM OUTSIDE a,c.txt\ntrue\n"
