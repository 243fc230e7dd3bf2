"""The public suffix list: what it refuses, where it stops a secret, and how `setup` keeps it."""

import os
import time

import pytest

from git_server import make_certificate
from harness.api import Api
from harness.home import IMAGES
from harness.servers import Recorder, running

pytestmark = pytest.mark.any_vmm

LIST = "public_suffix_list.dat"
OWN = ["sts.amazonaws.com", "a.b.example.com"]
STRANGERS = [
    "stranger.s3.eu-west-1.amazonaws.com",
    "stranger.s3-accelerate.amazonaws.com",
    "stranger.s3.xx-future-1.amazonaws.com",
    "stranger.ngrok-free.app",
]


@pytest.fixture
def site(own_home, tmp_path):
    """Serves all those names, on loopback."""
    certificate = make_certificate(tmp_path, *OWN, *STRANGERS)
    hosts = dict.fromkeys(OWN + STRANGERS, "127.0.0.1")
    own_home.configure(egress={"hosts": hosts, "private": ["127.0.0.1/32"], "ca_file": str(certificate)})
    with running(Recorder(certificate)) as server:
        yield server


def receivers(sandbox, site):
    """Those names that get a secret."""
    site.requests.clear()
    urls = [f"https://{name}:{site.port}/{name}" for name in OWN + STRANGERS]
    assert sandbox("curl -sS " + " ".join(urls)) == "hello\n" * len(urls)
    return [request.path[1:] for request in site.requests if request.headers["Authorization"]]


def create(home, site):
    names = OWN + STRANGERS
    return home.create_with(
        allow=[{"host": f"{name}:{site.port}", "inspect": True} for name in names], secrets=["WIDE"]
    )


@pytest.mark.parametrize("suffix", ["s3.eu-west-1.amazonaws.com", "ngrok-free.app"])
def test_a_wildcard_over_a_recent_public_suffix_is_refused(home, suffix, token):
    cause, policy = f"anyone can get a name under {suffix}", f"allow: '*.{suffix}'"
    assert cause in home.refuse("create", f"--allow=*.{suffix}")
    assert cause in home.refuse("secret", "set", "WIDE", f"--to=*.{suffix}", input=token)
    assert f"line 1: {cause}" in home.refuse("key", "create", "wide", "--policy=-", input=policy)


def test_the_server_refuses_it_for_a_client_that_has_no_list(home):
    """It is sent by the API, since the CLI falls back on the list in the host's libpsl."""
    policy = {"policy": {"allow": ["*.ngrok-free.app"]}}
    with Api(home) as api:
        for path, body in ("/v1/sandboxes", policy), ("/v1/keys", policy | {"name": "wide"}):
            status, reply = api.call("POST", path, body)
            assert status == 400 and "allow rule 1: anyone can get a name" in reply["error"]["message"]


@pytest.mark.lengthy
def test_a_secret_that_was_stored_under_an_older_list_reaches_no_stranger(own_home, site, token, tmp_path):
    (older := tmp_path / "older").write_text((IMAGES / LIST).read_text().replace("\nngrok-free.app\n", "\n"))
    own_home("setup", "--suffix-list", older)
    domains = "amazonaws.com", "example.com", "ngrok-free.app"
    own_home("secret", "set", "WIDE", *(f"--to=*.{domain}:{site.port}" for domain in domains), input=token)

    own_home("setup", "--suffix-list", IMAGES / LIST)
    assert "anyone can get" in own_home.refuse("create", "--allow=*.ngrok-free.app")
    assert "anyone can get" in own_home.refuse("secret", "set", "NEW", "--to=*.ngrok-free.app", input=token)
    assert receivers(create(own_home, site), site) == OWN


@pytest.mark.lengthy
def test_an_upgraded_home_is_closed_until_setup_has_run_and_needs_no_restart(own_home, site, token):
    own_home("secret", "set", "WIDE", f"--to=*.amazonaws.com:{site.port}", input=token)
    own_home.shutdown()
    (own_home.path / "images" / LIST).unlink()

    sandbox = create(own_home, site)
    assert receivers(sandbox, site) == []
    assert "sudo airlock setup" in own_home.refuse("policy", "allow", sandbox.id, "*.example.com")
    assert "sudo airlock setup" in own_home.refuse("secret", "set", "NEW", "--to=*.example.com", input=token)

    own_home("setup", "--suffix-list", IMAGES / LIST)
    assert receivers(sandbox, site) == ["sts.amazonaws.com"]
    own_home("policy", "allow", sandbox.id, "*.example.com")


def test_setup_takes_only_a_whole_and_recent_list(own_home, tmp_path):
    text = (IMAGES / LIST).read_text()
    (cut := tmp_path / "cut").write_text(text[: len(text) // 2])
    (old := tmp_path / "old").write_text(text + "\n")
    os.utime(old, (1_675_000_000,) * 2)
    assert "not a whole public suffix list" in own_home.refuse("setup", "--suffix-list", cut)
    assert "before 2025" in own_home.refuse("setup", "--suffix-list", old)
    assert (own_home.path / "images" / LIST).read_text() == text


def age(home, text):
    """Gives the home a list of its own, from a month ago."""
    path = home.path / "images" / LIST
    path.unlink()
    path.write_text(text)
    os.utime(path, (time.time() - 30 * 86400,) * 2)
    return path


@pytest.mark.lengthy
def test_setup_with_no_network_keeps_its_list_or_says_how_to_give_one(own_home):
    path = age(own_home, (IMAGES / LIST).read_text())
    own_home.program = ["unshare", "--net", *(plain := own_home.program)]
    kept = own_home.attempt("setup")
    path.unlink()
    lacking = own_home.attempt("setup")
    own_home.program = plain
    assert kept.returncode == 0 and "keeping the public suffix list" in kept.stderr
    assert lacking.returncode == 1 and "--suffix-list" in lacking.stderr.splitlines()[-1]


@pytest.mark.slow
def test_setup_refreshes_an_old_list_from_debian(own_home):
    path = age(own_home, (IMAGES / LIST).read_text().replace("\nngrok-free.app\n", "\n"))
    own_home("setup", limit=600)
    assert "\nngrok-free.app\n" in path.read_text()
    assert own_home.attempt("setup").stderr.startswith("airlock: nothing to do")
