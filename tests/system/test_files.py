"""Files and folders, in both directions."""

import hashlib
import io
import json
import os
import random
import signal
import stat
import subprocess
import tarfile

import pytest

from harness.api import Api
from harness.mcp import STATELESS, call, stdio, text_of
from harness.timing import seconds, wait_for


def survey(folder):
    """Everything about a tree that a copy should keep."""

    def describe(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        content = (path.read_bytes(), status.st_nlink) if path.is_file() else None
        return stat.S_IMODE(status.st_mode), int(status.st_mtime), content

    return {str(path.relative_to(folder)): describe(path) for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def tree(tmp_path):
    top = tmp_path / "tree"
    (top / "sub/empty").mkdir(parents=True)
    (top / "run.sh").write_text("#!/bin/sh\n")
    (top / "run.sh").chmod(0o751)
    (top / "sub/data").write_bytes(random.Random(5).randbytes(300_000))
    (top / ("naïve\nname " + "x" * 200)).write_text("")
    (top / os.fsdecode(b"\xff")).write_text("not UTF-8")
    (top / "link").symlink_to("sub/data")
    (top / "dangling").symlink_to("/no/such/place")
    os.link(top / "sub/data", top / "twin")
    os.utime(top / "run.sh", (0, 86400))
    (top / "sub").chmod(0o555)
    return top


def test_a_folder_comes_back_as_it_went(home, sandbox, tree, tmp_path):
    home("cp", tree, f"{sandbox.id}:")
    assert sandbox("stat -c '%U %a' tree/run.sh; readlink tree/link") == "user 751\nsub/data\n"
    home("cp", f"{sandbox.id}:tree", tmp_path / "back")
    assert survey(tmp_path / "back") == survey(tree)

    home("cp", f"{sandbox.id}:tree/sub", tmp_path / "back/sub/empty")
    home("cp", f"{sandbox.id}:tree/run.sh", tmp_path / "renamed")
    assert (tmp_path / "back/sub/empty/sub/data").exists()
    assert (tmp_path / "renamed").read_text() == "#!/bin/sh\n"


def test_each_file_operation(home, sandbox):
    def file(action, *arguments, **options):
        return home("file", action, sandbox.id, *arguments, **options)

    data = random.Random(6).randbytes(200_000)
    file("write", "a b/c&d", "--mode=600", input=data, text=False)
    assert file("read", "/home/user/a b/c&d", text=False) == data
    file("mkdir", "a b/deep/er")
    file("mv", "a b/c&d", "a b/moved")
    listed = json.loads(file("ls", "a b", "--json"))
    assert [(entry["name"], entry["type"]) for entry in listed] == [("deep", "folder"), ("moved", "file")]
    assert json.loads(file("stat", "a b/moved", "--json")) == listed[1]
    assert (listed[1]["size"], listed[1]["mode"], listed[1]["uid"]) == (len(data), "0600", 1000)

    assert "not empty" in home.refuse("file", "rm", sandbox.id, "a b")
    file("rm", "-r", "a b")
    assert "No such file" in home.refuse("file", "read", sandbox.id, "a b/moved")
    assert "Permission denied" in home.refuse(
        "file", "write", sandbox.id, "/etc/passwd", input="x" * 3_000_000
    )
    assert file("read", "/etc/shadow", "--user=root").startswith("root:")


@pytest.mark.any_vmm
def test_the_kernels_files_are_copied_whatever_size_they_claim(home, sandbox, tmp_path):
    for path in "/etc/hostname", "/proc/version", "/sys/class/net/eth0/address":
        home("cp", f"{sandbox.id}:{path}", tmp_path / "copy")
        assert (tmp_path / "copy").read_text() == home("file", "read", sandbox.id, path)
        assert (tmp_path / "copy").read_text() == sandbox(f"cat {path}") != ""
    with stdio(home, "--sandbox", sandbox.id) as server:
        answer = server.ask(call("read_file", version=STATELESS, path="/etc/hostname"))
        assert text_of(answer) == f"{sandbox.id}\n"
    home("cp", f"{sandbox.id}:/proc/sys/kernel/random", tmp_path)
    assert (tmp_path / "random/boot_id").read_text() == sandbox("cat /proc/sys/kernel/random/boot_id")

    assert "cannot read" in home.refuse("cp", f"{sandbox.id}:/sys/class/net/lo/speed", tmp_path)
    assert "over 32 MiB" in home.refuse("cp", f"{sandbox.id}:/proc/self/pagemap", tmp_path, "--user=root")
    sandbox("mkfifo pipe")
    assert "is a pipe" in home.refuse("file", "read", sandbox.id, "pipe")
    assert sorted(os.listdir(tmp_path)) == ["copy", "random"]


@pytest.mark.any_vmm
def test_e2b_reads_the_kernels_files_too(e2b):
    source = """from e2b import Sandbox
with Sandbox.create() as sandbox:
    for path in "/etc/hostname", "/sys/class/net/eth0/address":
        assert sandbox.files.read(path) == sandbox.commands.run(f"cat {path}").stdout != ""
"""
    e2b.python("-", input=source)


@pytest.mark.any_vmm
def test_a_deep_folder_is_copied_or_refused(home, sandbox, tmp_path):
    deepest = tmp_path / ("d/" * 500)
    subprocess.run(["mkdir", "-p", deepest], check=True)
    home("cp", tmp_path / "d", f"{sandbox.id}:")
    home("cp", f"{sandbox.id}:d", tmp_path / "back")
    assert (tmp_path / "back" / ("d/" * 499)).is_dir()
    (deepest / ("d/" * 20)).mkdir(parents=True)
    assert "too deep" in home.refuse("cp", tmp_path / "d", f"{sandbox.id}:")
    subprocess.run(["rm", "-r", tmp_path / "d", tmp_path / "back"], check=True)


def test_a_write_is_all_or_nothing(home, sandbox):
    sandbox("echo old > real; chmod 640 real; ln -s real link")
    with home.start("file", "write", sandbox.id, "link", stdin=subprocess.PIPE) as writer:
        writer.stdin.write(bytes(500_000))
        wait_for(lambda: ".airlock-" in sandbox("ls -A"), "the draft")
        assert sandbox("cat real") == "old\n"
        writer.kill()
    wait_for(lambda: ".airlock-" not in sandbox("ls -A"), "the draft to go")
    assert sandbox("cat real") == "old\n"

    home("file", "write", sandbox.id, "link", input="new\n")
    assert sandbox("cat real; stat -c %a real; readlink link") == "new\n640\nreal\n"


def test_watching(home, sandbox):
    sandbox("mkdir watched")
    with home.start("file", "watch", sandbox.id, "watched", "-r", "--json") as watcher:
        changes = ((change["event"], change["path"]) for change in map(json.loads, watcher.stdout))
        assert next(changes) == ("ready", "watched")
        sandbox("mkdir -p watched/new/er && touch watched/new/er/file")
        assert ("create", "watched/new/er/file") in changes
        sandbox("echo x >> watched/new/er/file; rm -r watched")
        assert ("write", "watched/new/er/file") in changes
        assert ("remove", "watched") in changes
        assert watcher.wait(seconds(30)) == 0


def test_archives_are_ordinary_tar_streams(home, sandbox, tree):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(tree / "sub", "sub")
        tar.add(tree / "run.sh", "naïve.sh")
    with Api(home) as api:
        path = f"/v1/sandboxes/{sandbox.id}/archive?path=unpacked"
        assert api.call("PUT", path, archive.getvalue()) == (204, None)
        with tarfile.open(fileobj=api.open("GET", path), mode="r|") as tar:
            assert tar.getnames() == [
                "unpacked" + name for name in ("", "/naïve.sh", "/sub", "/sub/data", "/sub/empty")
            ]


def test_a_copy_that_fails_part_way_says_why(home, sandbox, tmp_path):
    sandbox("mkdir d && head -c 100000 /dev/zero > d/a && touch d/b && chmod 0 d/b")
    assert "d/b: Permission denied" in home.refuse("cp", f"{sandbox.id}:d", tmp_path)
    assert "No such file" in home.refuse("cp", tmp_path / "absent", f"{sandbox.id}:")
    assert "ID:PATH" in home.refuse("cp", tmp_path, tmp_path)


def test_a_guest_cannot_make_a_copy_write_outside_its_destination(home, sandbox, tmp_path):
    outside, destination = tmp_path / "outside", tmp_path / "destination"
    outside.mkdir()
    (outside / "victim").write_text("untouched")
    sandbox(
        f"mkdir d && ln -s {outside} d/folder && ln -s {outside}/victim d/file"
        " && cp /bin/sh d && chmod 4755 d/sh"
    )
    home("cp", f"{sandbox.id}:d/.", destination)
    assert stat.S_IMODE((destination / "sh").stat().st_mode) == 0o755

    sandbox("cd d && rm folder file && mkdir folder && echo evil | tee folder/victim file")
    assert "not followed" in home.refuse("cp", f"{sandbox.id}:d/.", destination)
    assert (destination / "file").read_text() == "evil\n"
    assert [path.read_text() for path in outside.iterdir()] == ["untouched"]


def test_out_is_copied_after_success_failure_and_ctrl_c(home, tree, tmp_path):
    options = ["--copy", f"{tree}:app", "--out", f"app/result:{tmp_path}/result"]

    def script(word, ending):
        return [
            "--",
            "sh",
            "-c",
            f"mkdir app/result && app/run.sh && echo > app/result/{word} && echo && {ending}",
        ]

    assert home.attempt("run", *options, *script("passed", "true")).returncode == 0
    assert home.attempt("run", *options, *script("failed", "exit 3")).returncode == 3
    with home.start("run", *options, *script("interrupted", "exec sleep 1000")) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert run.wait(seconds(60)) == 130
    assert sorted(os.listdir(tmp_path / "result")) == ["failed", "interrupted", "passed"]
    assert "app/result" in home.refuse("run", *options, "--", "true")
    assert "no /absent to copy" in home.refuse("create", "--copy=/absent:x")
    assert home.json("ls") == []


@pytest.mark.slow
def test_a_huge_file_and_a_huge_tree_pass_in_constant_server_memory(own_home, tmp_path):
    source, block = tmp_path / "source", random.Random(7).randbytes(1 << 20)
    for number in range(50_000):
        (source / str(number // 500)).mkdir(parents=True, exist_ok=True)
        (source / str(number // 500) / str(number)).write_text(str(number))
    with open(tmp_path / "huge", "wb") as file:
        for number in range(2048):
            file.write(block[number:] + block[:number])

    sandbox = own_home.create()
    before = own_home.role("server").peak_memory()
    for name in ("source", "huge"):
        own_home("cp", tmp_path / name, f"{sandbox.id}:", limit=900)
        own_home("cp", f"{sandbox.id}:{name}", tmp_path / f"{name}.back", limit=900)
    assert own_home.role("server").peak_memory() - before < 8 << 20

    assert survey(tmp_path / "source.back") == survey(source)
    digests = set()
    for name in ("huge", "huge.back"):
        with open(tmp_path / name, "rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").digest())
        (tmp_path / name).unlink()
    assert len(digests) == 1


@pytest.mark.any_vmm
def test_one_out_cannot_lie_inside_an_earlier_one(home, tmp_path):
    outs = [f"--out=a:{tmp_path}/results", f"--out=b:{tmp_path}/x/../results/logs"]
    assert "inside an earlier --out" in home.refuse("run", *outs, "--", "true")
    home("run", *reversed(outs), "--", "mkdir", "a", "b")


@pytest.mark.any_vmm
def test_a_tilde_is_the_users_home(home, sandbox, tmp_path):
    (note := tmp_path / "note").write_text("text")
    for place in "~/renamed", "~", "./~literal":
        home("cp", note, f"{sandbox.id}:{place}")
    home("cp", "--user=root", note, f"{sandbox.id}:~/")
    home("file", "mv", sandbox.id, "~/renamed", "~/moved")
    assert sandbox("cd; LC_ALL=C ls").split() == ["moved", "note", "~literal"]
    assert sandbox("cat /root/note", "--user=root") == "text"

    (back := tmp_path / "back").mkdir()
    home("cp", f"{sandbox.id}:~/moved", tmp_path)
    home("cp", f"{sandbox.id}:~/", back)
    assert (tmp_path / "moved").read_text() == (back / "note").read_text() == "text"
