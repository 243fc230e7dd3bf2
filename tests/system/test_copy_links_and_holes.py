"""`cp` of a link that is named itself, and of sparse files."""

import io
import os
import subprocess
import tarfile

import pytest

from harness.api import Api

pytestmark = pytest.mark.any_vmm

MIB = 1 << 20


def test_a_link_to_a_folder_is_copied_as_a_link_both_ways(home, sandbox, tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1/file").write_text("text")
    (tmp_path / "current").symlink_to("v1")
    (tmp_path / "alias").symlink_to("v1/file")
    for name in ("v1", "current", "alias"):
        home("cp", tmp_path / name, f"{sandbox.id}:")
    home("cp", f"{tmp_path}/current/", f"{sandbox.id}:followed")
    kinds = sandbox("readlink current; stat -c %F followed alias; ln -s v1/file to-file")
    assert kinds == "v1\ndirectory\nregular file\n"

    (back := tmp_path / "back").mkdir()
    for name in ("current", "current", "to-file"):
        home("cp", f"{sandbox.id}:{name}", back)
    home("cp", f"{sandbox.id}:current/", back / "followed")
    assert os.readlink(back / "current") == "v1"
    assert (back / "to-file").read_text() == (back / "followed/file").read_text() == "text"
    assert not (back / "followed").is_symlink()


def test_a_guests_link_leads_no_later_copy_astray(home, sandbox, tmp_path):
    sandbox("mkdir src .ssh; echo guest > src/main.c; ln -s src plain; ln -s .ssh hidden")
    sandbox("ln -s ~/src absolute; ln -s ../user/src upward")
    for name in ("hidden", "absolute", "upward"):
        result = home.attempt("cp", f"{sandbox.id}:{name}", tmp_path)
        assert result.returncode == 0 and "may not make a link" in result.stderr
        assert (tmp_path / name).is_dir() and not (tmp_path / name).is_symlink()

    (tmp_path / "src").write_text("the host's file")
    assert "not a folder here" in home.refuse("cp", f"{sandbox.id}:plain", tmp_path / "out")
    (tmp_path / "src").unlink()

    (tmp_path / "src").mkdir()
    home("cp", f"{sandbox.id}:plain", tmp_path / "out")
    for spelling in ("out", "out/", "out/."):
        assert "is a link to src" in home.refuse("cp", f"{sandbox.id}:src/.", f"{tmp_path}/{spelling}")
    assert not list((tmp_path / "src").iterdir())

    (tmp_path / "own").symlink_to(tmp_path / "src")
    home("cp", f"{sandbox.id}:src/.", tmp_path / "own")
    assert (tmp_path / "src/main.c").read_text() == "guest\n"


def test_a_sparse_file_stays_sparse_both_ways(home, sandbox, tmp_path):
    with open(tmp_path / "disk", "wb") as file:
        file.truncate(100 * MIB)
        for offset in range(1, 100, 10):
            file.seek(offset * MIB)
            file.write(b"data")
    home("cp", tmp_path / "disk", f"{sandbox.id}:")
    size, blocks = map(int, sandbox("stat -c '%s %b' disk").split())
    assert size == 100 * MIB and blocks * 512 < MIB

    home("cp", f"{sandbox.id}:disk", tmp_path / "back")
    assert (tmp_path / "back").stat().st_blocks * 512 < MIB
    assert (tmp_path / "back").read_bytes() == (tmp_path / "disk").read_bytes()

    with Api(home) as api:
        stream = api.open("GET", f"/v1/sandboxes/{sandbox.id}/archive?path=disk").read()
    assert len(stream) < MIB
    with tarfile.open(fileobj=io.BytesIO(stream)) as archive:
        assert archive.extractfile("disk").read() == (tmp_path / "disk").read_bytes()
    assert subprocess.check_output(["tar", "-xO"], input=stream) == (tmp_path / "disk").read_bytes()
