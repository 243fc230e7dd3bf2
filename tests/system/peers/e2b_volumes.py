"""E2B's volume calls, through its Python SDK. The first argument picks the part."""

import contextlib
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox, Volume
from e2b.exceptions import AuthenticationException, NotFoundException, SandboxException, VolumeException


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind}")


def content(volume):
    assert volume.list("/") == []
    made = volume.write_file("/note", "first")
    assert (made.path, made.type, made.size, made.mode, made.uid) == ("/note", "file", 5, 0o644, 1000)
    with raises(VolumeException, "force"):
        volume.write_file("/note", "refused")
    with raises(NotFoundException):
        volume.make_dir("/a/b")
    folder = volume.make_dir("/a/b", uid=7, gid=8, mode=0o750, force=True)
    assert (folder.type, folder.uid, folder.gid, folder.mode) == ("directory", 7, 8, 0o750)

    large = os.urandom(3 << 20)
    volume.write_file("/a/large", io.BytesIO(large))
    assert b"".join(volume.read_file("a/large", format="stream")) == large
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda name: volume.write_file(f"/a/b/{name}", ""), "xyz"))
    assert volume.read_file("/a/b/x") == ""
    assert [each.path for each in volume.list("/", depth=2)] == ["/a", "/a/b", "/a/large", "/note"]
    assert [each.name for each in volume.list("/a/b")] == ["x", "y", "z"]
    changed = volume.update_metadata("/note", mode=0o600)
    assert (changed.mode, changed.uid) == (0o600, 1000) and changed.ctime >= changed.mtime
    volume.remove("/a")
    assert not volume.exists("/a")
    with raises(VolumeException, "top folder"):
        volume.remove("/")


def mounts(volume):
    with Sandbox.create(volume_mounts={"/mnt/shared": volume}) as sandbox:
        assert sandbox.get_info().volume_mounts == [{"name": "shared", "path": "/mnt/shared"}]
        script = "cd /mnt/shared; cat note; echo sandbox >from-sandbox; ln -s /etc/passwd out"
        assert sandbox.commands.run(script).stdout == "first"
        with raises(SandboxException, "has a writer already"):
            Sandbox.create(volume_mounts={"/other": "shared"})

        # While it has a writer, the calls go through that, and see only the volume.
        assert volume.read_file("/from-sandbox") == "sandbox\n"
        volume.write_file("/note", "second", force=True)
        assert sandbox.files.read("/mnt/shared/note") == "second"
        assert volume.get_info("/out").target == "/etc/passwd"
        for path in ("/out", "/../../etc/passwd"):
            with raises(NotFoundException):
                volume.read_file(path)
    assert volume.read_file("/note") == "second"


def admin():
    gone = Volume.create("gone")
    assert Volume.destroy(gone.volume_id) and not Volume.destroy(gone.volume_id)
    with raises(NotFoundException):
        Volume.connect(gone.volume_id)
    Volume.create("gone")
    with raises(AuthenticationException):
        gone.list("/")
    Volume.destroy("gone")

    volume = Volume.create("shared")
    assert [each.name for each in Volume.list()] == ["data", "shared"]
    content(Volume.connect(volume.volume_id))
    mounts(volume)
    print(volume.token)


def reader(admins_token):
    assert [each.name for each in Volume.list()] == ["shared"]
    volume = Volume.connect("shared")
    assert volume.read_file("/note") == "second"
    with raises(VolumeException, "may only read"):
        volume.remove("/note")
    with raises(NotFoundException):
        Volume.connect("data")
    for token in (volume.token, admins_token, "default.."):
        with raises(AuthenticationException):
            Volume("data", "data", token).list("/")
    with raises(SandboxException, "--volume"):
        Sandbox.create(volume_mounts={"/data": "data"})
    with Sandbox.create(volume_mounts={"/v": "shared"}) as sandbox:
        assert sandbox.commands.run("cat /v/note; ! sudo touch /v/new").stdout == "second"


{"admin": admin, "reader": reader}[sys.argv[1]](*sys.argv[2:])
