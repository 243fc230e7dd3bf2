"""The TypeScript SDK. What each test asserts of it is in peers/sdk_scenarios.ts."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest

import harness.sdk
from harness.home import ROOT
from harness.peers import started
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

SOURCE = ROOT / "sdk/typescript"


@pytest.fixture(scope="session")
def scenarios(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript")
    package = folder / "node_modules/airlock"
    harness.sdk.tsc("--project", SOURCE, "--outDir", package / "dist")
    shutil.copy(SOURCE / "package.json", package)
    shutil.copy(ROOT / "tests/system/peers/sdk_scenarios.ts", folder)
    harness.sdk.compile_program("sdk_scenarios.ts", folder)
    return folder / "sdk_scenarios.js"


@pytest.fixture
def playing(scenarios, tmp_path):
    @contextlib.contextmanager
    def playing(home, *arguments):
        env = {**os.environ, "PATH": harness.sdk.PATH, "AIRLOCK_HOME": str(home)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with started("node", scenarios, *arguments, env=env, cwd=tmp_path, text=True, **pipes) as process:
            yield process
            _, stderr = process.communicate(timeout=seconds(120))
            assert process.returncode == 0, stderr

    return playing


@pytest.fixture
def play(playing):
    def play(home, *arguments):
        with playing(home, *arguments):
            pass

    return play


@pytest.mark.also_on_fleet
@pytest.mark.parametrize("scenario", ["commands", "files", "saves", "mistakes"])
def test_it_works_and_leaves_no_sandbox(play, home, scenario):
    play(home.path, scenario)
    assert home.json("ls") == []


def test_secrets_policies_approvals_and_the_audit_log(play, home, https, token):
    play(home.path, "traffic", https.port, token)
    seen = [(request.path, request.headers["Authorization"]) for request in https.requests]
    assert seen == [("/", None), ("/pay", f"Bearer {token}")]


def test_a_workspace_comes_back(play, home, tmp_path):
    app = harness.sdk.make_checkout(tmp_path / "app")
    play(home.path, "workspace", "app")
    assert (
        sorted(os.listdir(app)) == [".envrc", ".git", "kept"] and (app / "kept").read_text() == "one\nmore\n"
    )


def test_streams_go_on_over_a_restart(playing, own_home):
    own_home.serve()
    with playing(own_home.path, "restart") as program:
        assert program.stdout.readline() == "ready\n", program.stderr.read()
        own_home.role("server").kill()
        wait_for(own_home.is_answering, "the server")
        own_home.shutdown()
        own_home.serve()


def test_root_starts_a_server_and_tls_is_verified(play, own_home, tmp_path):
    long = tmp_path / ("long" * 30)
    long.symlink_to(own_home.path)
    play(long, "mistakes")
    own_home.shutdown()

    own_home.listen(tls="on")
    (tmp_path / "ca").write_text((own_home.path / "tls/ca.pem").read_text(), "utf-16", newline="\r\n")
    url, key = f"https://localhost:{own_home.port}", own_home("key", "create", "ci")
    (tmp_path / "airlock").mkdir()
    (tmp_path / "airlock/keys.json").write_text(json.dumps({url: key.strip()}))
    play(own_home.path, "access", url, key, "ca")


def test_only_what_is_safe_to_repeat_is_repeated(play, http, tmp_path):
    harness.sdk.play_an_unsteady_server(http)
    play(tmp_path, "retries", f"http://127.0.0.1:{http.port}")
    harness.sdk.check_the_retries(http)
