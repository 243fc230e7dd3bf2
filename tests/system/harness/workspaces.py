"""Checkouts on the host, for the tests of workspaces."""

import json
import os
import subprocess

from harness.home import Sandbox

LINES = "".join(f"line {number}\n" for number in range(1, 31))

SETTINGS = """\
[user]
    name = Ada
    email = ada@example.com
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
[uploadpack]
    allowFilter = true
"""


def isolate_git(monkeypatch, folder):
    """Gives git and the CLI a home of their own. Returns the folder of their temporary files."""
    (folder / "tmp").mkdir(parents=True)
    (folder / ".gitconfig").write_text(SETTINGS)
    for name in "XDG_CONFIG_HOME", "XDG_STATE_HOME", "GIT_CONFIG_GLOBAL":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return folder / "tmp"


class Checkout:
    def __init__(self, path, files=(), is_repository=True):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.write(dict(files))
        if is_repository:
            self("git init -q; git add -A; git commit -qm first --allow-empty")

    def __call__(self, script):
        command = ["sh", "-ec", script]
        return subprocess.run(command, cwd=self.path, check=True, stdout=subprocess.PIPE, text=True).stdout

    def __getitem__(self, name):
        return (self.path / name).read_bytes().decode("latin-1")

    def __contains__(self, name):
        return os.path.lexists(self.path / name)

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content.encode("latin-1"))

    def state(self, with_git=False):
        """What each path is, and holds."""
        found = {}
        for path in self.path.rglob("*"):
            name = path.relative_to(self.path)
            if (with_git or ".git" not in name.parts) and (path.is_symlink() or path.is_file()):
                content = os.readlink(path) if path.is_symlink() else path.read_bytes()
                found[str(name)] = (path.lstat().st_mode & 0o170100, content)
        return found

    def sandbox(self, home, *options) -> Sandbox:
        return home.create("--workspace", self.path, *options)


def apply(sandbox, *options, status=0):
    """Returns each path's outcome, but for those that were unchanged."""
    result = sandbox.home.attempt("apply", sandbox.id, *options, "--json")
    assert result.returncode == status, result
    report = json.loads(result.stdout)
    assert report["complete"] == (status == 0)
    return {file["path"]: file["outcome"] for file in report["files"] if file["outcome"] != "unchanged"}


def changed(sandbox, *others):
    files = sandbox.home.json("diff", sandbox.id, *others, "--stat")["files"]
    return {file["path"]: file["status"] for file in files}
