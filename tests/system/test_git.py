"""Git rules, held against real git at both ends."""

import subprocess

import pytest

from git_server import GitServer, make_repository
from harness.servers import running
from harness.timing import seconds, wait_for

AUTHOR = "git config --global user.name Agent; git config --global user.email agent@example.com"


@pytest.fixture
def forge(home, tmp_path, certificate, token):
    make_repository(tmp_path)
    subprocess.run(["cp", "-r", tmp_path / "private.git", tmp_path / "other.git"], check=True)
    with running(GitServer(tmp_path, certificate, "bot", token)) as server:
        server.host = f"git.test:{server.port}"
        server.refs = lambda: subprocess.check_output(
            ["git", "-C", tmp_path / "private.git", "show-ref"], text=True
        )
        home("secret", "set", "GIT", f"--to={server.host}=basic:bot", input=token)
        yield server


def clone(home, forge, **policy):
    sandbox = home.create_with(secrets=["GIT"], **policy)
    sandbox(f"{AUTHOR}; git clone -q https://{forge.host}/private.git app")
    sandbox("cd app && head -c 2000000 /dev/urandom > large && git add large && git commit -qm Work")
    return sandbox


@pytest.mark.lengthy
def test_only_the_named_repositories_and_branches(home, forge):
    rule = {"host": forge.host, "git": {"repos": ["private"], "push": ["agent/*"]}}
    sandbox, before = clone(home, forge, allow=["*:*", rule]), forge.refs()
    assert (
        "airlock: no rule allows a fetch"
        in sandbox.attempt(f"git clone https://{forge.host}/other.git").stderr
    )
    assert "no rule allows GET" in sandbox(f"curl -s https://{forge.host}/private.git/HEAD")

    for refspecs in "HEAD:main", "HEAD:agent/ok HEAD:main", ":main", "HEAD:refs/tags/agent/v1":
        push = sandbox.attempt(f"git push origin {refspecs}", "--cwd=app")
        assert push.returncode == 1 and "[remote rejected]" in push.stderr
        assert f"airlock: {sandbox.audit(verdict='deny')[-1]['reason']}" in push.stderr
    assert forge.refs() == before

    sandbox("git push -q origin HEAD:agent/fix/one", "--cwd=app")
    assert sandbox("git rev-parse HEAD", "--cwd=app").strip() + " refs/heads/agent/fix/one" in forge.refs()
    assert sandbox.audit(verdict="allow", refs=["refs/heads/agent/fix/one"])
    assert "git: {repos: [private], push: [agent/fix/one]}}\n" in home("policy", "suggest", sandbox.id)


def test_an_http2_window_never_fills_a_guests_socket(home, forge):
    """If it does, Debian 12's git now and then sends part of its pack twice."""
    sandbox = home.create(f"--allow={forge.host}")
    address = sandbox("getent hosts git.test").split()[0]
    with sandbox.gateway.frozen():
        send = (
            f"socket.create_connection(('{address}', {forge.port})).send(bytes(300_000), socket.MSG_DONTWAIT)"
        )
        assert sandbox.python(f"import socket; print({send})") == "300000\n"


@pytest.mark.any_vmm
def test_a_push_that_hides_its_refs_is_refused(home, forge, neighbour):
    guest = neighbour(
        home.create_with(
            allow=[forge.host], deny=[{"host": "git.test", "git": {"push": ["main"]}}], secrets=["GIT"]
        )
    )
    before = forge.refs()
    line = f"{before.split()[0]} {'0' * 40} refs/heads/main"
    send = f"--data-binary @- -H Content-Type:application/x-git-receive-pack-request https://{forge.host}/private.git"
    delete = f"printf {len(line) + 4:04x}'{line}'0000"
    for script in (
        f"{delete} | curl -s {send}/git-receive-pack",
        f"{delete} | curl -s {send}/git%2Dreceive-pack",
        f"{delete} | gzip | curl -s -H Content-Encoding:gzip {send}/git-receive-pack",
        f"{delete} | curl -s -H X-Original-URL:/private.git/git-receive-pack {send}/git-upload-pack",
        f"(printf 0000; {delete}) | curl -s {send}/git-receive-pack",
    ):
        assert guest(script).startswith("airlock: ")
    assert forge.refs() == before


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_push_can_wait_for_approval(home, forge):
    fetch = {"host": forge.host, "git": {"repos": ["private"]}}
    sandbox = clone(home, forge, allow=[fetch])
    assert "no rule allows a push" in sandbox.attempt("git push", "--cwd=app").stderr
    sandbox.set_policy(allow=[fetch], ask=[{"host": forge.host, "git": {"push": ["main"]}}], secrets=["GIT"])
    with sandbox.start("git push -q", "--cwd=app") as push:
        (held,) = wait_for(lambda: home.json("approvals"), "the push")
        assert (held["refs"], held["secrets"]) == (["refs/heads/main"], ["GIT"])
        home("approve", held["id"])
        assert push.wait(seconds(60)) == 0
    assert sandbox("git rev-parse HEAD", "--cwd=app").strip() in forge.refs()


@pytest.mark.any_vmm
def test_a_secret_that_can_write_through_the_forges_api_is_warned_of(home, token):
    home("secret", "set", "FORGE", "--for=github", input=token)
    git = "--secret=FORGE", "--allow={host: github.com, git: {repos: acme/app, push: agent/*}}"
    for api in "api.github.com", "*":
        assert "gets round the git rule" in home.attempt("create", *git, f"--allow={api}").stderr
    assert home.attempt("create", *git, "--allow={host: api.github.com, methods: GET}").stderr == ""
