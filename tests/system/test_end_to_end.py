"""A task in its own microVM, with its secret and its network controlled from outside."""

import base64
import subprocess

import pytest

from git_server import GitServer, make_repository
from harness import host
from harness.servers import running


@pytest.fixture
def git(tmp_path, certificate, token, home):
    make_repository(tmp_path)
    with running(GitServer(tmp_path, certificate, "bot", token)) as server:
        server.host = f"git.test:{server.port}"
        server.clone = f"git clone https://{server.host}/private.git"
        home("secret", "set", "GIT_TOKEN", "--to", f"{server.host}=basic:bot", input=token)
        yield server


@pytest.mark.sanitized
def test_git_clones_with_a_token_that_the_guest_never_has(home, git, token):
    script = f"{git.clone} && cat private/README && printenv GIT_TOKEN"
    output = home("run", "--name=job", "--allow", git.host, "--secret", "GIT_TOKEN", "--", "sh", "-c", script)

    assert output == "Only the holder of the token can read this.\nairlock-placeholder-GIT_TOKEN\n"
    assert home.json("ls") == []
    first, *_ = home.audit("job", kind="request", verdict="allow")
    assert first.keys() >= {"time", "seq"}
    assert (first["host"], first["port"], first["rule"]) == ("git.test", git.port, git.host)
    assert (first["method"], first["path"], first["secret"]) == ("GET", "/private.git/info/refs", "GIT_TOKEN")
    assert {record["status"] for record in home.audit("job", kind="response")} == {200}
    assert token not in home("audit", "job")


def test_the_server_does_demand_the_token(home, git):
    result = home.attempt("run", "--allow", git.host, "--", *git.clone.split())
    assert result.returncode == 128
    assert "could not read Username" in result.stderr


@pytest.mark.sanitized
def test_git_pushes_more_than_fits_one_buffer(home, git):
    sandbox = home.create("--allow", git.host, "--secret", "GIT_TOKEN")
    commit = sandbox(
        f"{git.clone} && cd private && head -c 2000000 /dev/urandom > big && git add big &&"
        "git -c user.name=A -c user.email=a@example.com commit -qm Big && git push -q && git rev-parse HEAD"
    )
    assert commit == subprocess.check_output(
        ["git", "-C", git.folder / "private.git", "rev-parse", "HEAD"], text=True
    )


def test_no_secret_is_in_the_guests_memory_disk_or_environment(home, git, token):
    sandbox = home.create("--allow", git.host, "--secret", "GIT_TOKEN", "--memory=256M", "--disk=256M")
    sandbox(f"{git.clone} && echo control-$((6 * 7))-marker > note && sync")
    basic = base64.b64encode(f"bot:{token}".encode())
    secret, marker = {token.encode(), basic}, b"control-42-marker"
    needles = secret | {marker}

    # The marker, and the secret in the gateway, show that the search would find it.
    assert host.found_in(sandbox.vmm.memory(), needles) == {marker}
    assert host.found_in(host.file_pieces(sandbox.work / "disk"), needles) == {marker}
    assert token.encode() in host.found_in(sandbox.gateway.memory(), needles)

    environments = sandbox("cat /proc/*/environ /proc/*/cmdline 2>/dev/null; true", "--user=root")
    assert "GIT_TOKEN=airlock-placeholder-GIT_TOKEN" in environments
    assert token not in environments

    assert host.found_in_files([*home.tree("state", "vault"), home.path / "test.log"], secret) == {}
    for process in home.processes():
        assert (
            token.encode()
            not in (process.proc / "cmdline").read_bytes() + (process.proc / "environ").read_bytes()
        )
