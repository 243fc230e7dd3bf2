"""Git LFS and deletions under git rules, with the real git-lfs."""

import json
import subprocess

import pytest

from git_server import GitServer, make_repository
from harness.servers import running
from harness.sshd import sshd, with_guests_settings

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

PREPARE = """git config --global user.name Agent; git config --global user.email agent@example.com
             git lfs install --skip-repo; git config --global lfs.locksverify false"""
COMMIT = "cd app && git lfs track '*.bin' && echo large > model.bin && git add . && git commit -qm Model"


def with_lfs(handler, objects):
    class Handler(handler):
        def serve_lfs(self):
            root, _, rest = self.path.partition("/info/lfs/objects/")
            body = self.read_body()
            if rest == "batch":
                batch, base = json.loads(body), f"https://{self.headers['Host']}{root}/info/lfs/objects"
                answers = [
                    o | {"actions": {batch["operation"]: {"href": f"{base}/{o['oid']}"}}}
                    for o in batch["objects"]
                ]
                return self.reply(
                    200,
                    json.dumps({"objects": answers}).encode(),
                    {"Content-Type": "application/vnd.git-lfs+json"},
                )
            if self.command == "PUT":
                objects[rest] = body
            self.reply(200, b"" if self.command == "PUT" else objects[rest])

        def do_GET(self):
            self.serve_lfs() if "/info/lfs/" in self.path else getattr(super(), f"do_{self.command}")()

        do_POST = do_PUT = do_GET

    return Handler


@pytest.fixture
def forge(home, tmp_path, certificate, token):
    (root := tmp_path / "forge").mkdir()
    make_repository(root)
    with running(GitServer(root, certificate, "bot", token)) as server:
        server.host, server.objects, server.root = f"git.test:{server.port}", {}, root
        server.RequestHandlerClass = with_lfs(server.RequestHandlerClass, server.objects)
        home("secret", "set", "GIT", f"--to={server.host}=basic:bot", input=token)
        yield server


def test_over_http(home, forge, neighbour):
    def rule(**git):
        return {"host": forge.host, "git": {"repos": ["private"], **git}}

    sandbox = home.create_with(allow=[rule()], secrets=["GIT"])
    guest, url = neighbour(sandbox), f"https://{forge.host}/private.git"
    guest(f"{PREPARE}; git clone -q {url} app; {COMMIT}")
    assert guest.attempt("cd app && git lfs push origin main").returncode != 0 and not forge.objects
    assert "no rule allows an LFS upload" in sandbox.audit(verdict="deny")[-1]["reason"]

    sandbox.set_policy(allow=[rule(push=["agent/*"], delete=False)], secrets=["GIT"])
    guest("git -C app push -q origin HEAD:agent/model")
    assert list(forge.objects.values()) == [b"large\n"]
    assert "a push that deletes" in guest.attempt("git -C app push origin :agent/model").stderr
    assert sandbox.audit(verdict="deny", deletes=["refs/heads/agent/model"])

    sandbox.set_policy(allow=[rule()], secrets=["GIT"])
    assert guest(f"git clone -qb agent/model {url} again && cat again/model.bin") == "large\n"
    oid = next(iter(forge.objects))
    assert "no rule allows an LFS download" in guest(
        f"curl -s https://{forge.host}/other.git/info/lfs/objects/{oid}"
    )

    sandbox.set_policy(
        allow=[forge.host], deny=[{"host": "git.test", "git": {"delete": True}}], secrets=["GIT"]
    )
    guest("git -C app push -q origin HEAD:main")
    assert "denies a push that deletes" in guest.attempt("git -C app push origin :agent/model").stderr
    sandbox.set_policy(allow=[rule(push=["agent/*"])], secrets=["GIT"])
    guest("git -C app push -q origin :agent/model")


def test_over_ssh(home, forge, neighbour, tmp_path):
    with sshd() as server:
        subprocess.run(["cp", "-r", forge.root / "private.git", server.home], check=True)
        server.give_home_away()
        answer = json.dumps({"href": f"https://{forge.host}/private.git/info/lfs"})
        (server.folder / "bin/git-lfs-authenticate").write_text(
            f"#!/bin/sh\necho $2 >> asked; echo '{answer}'\n"
        )
        (server.folder / "bin/git-lfs-authenticate").chmod(0o755)
        pins = f"--known-hosts={server.known_hosts}"
        home("secret", "set", "KEY", f"--to={server.host}=ssh:git", pins, input=server.key.read_text())

        def rules(**git):
            return [
                {"host": host, "git": {"repos": ["private"], **git}} for host in (server.host, forge.host)
            ]

        sandbox = home.create_with(allow=rules(), secrets=["KEY"])
        guest, url = (
            with_guests_settings(neighbour(sandbox), sandbox, tmp_path),
            f"ssh://git@{server.host}/~/private.git",
        )
        guest(f"{PREPARE}; git clone -q {url} app; {COMMIT}")
        assert "no rule allows an LFS upload" in guest.attempt("cd app && git lfs push origin main").stderr
        assert not (server.home / "asked").exists()

        sandbox.set_policy(allow=rules(push=["main"]), secrets=["KEY"])
        guest("git -C app push -q")
        sandbox.set_policy(allow=rules(), secrets=["KEY"])
        assert guest(f"git clone -q {url} again && cat again/model.bin") == "large\n"
        assert set((server.home / "asked").read_text().split()) == {"upload", "download"}
