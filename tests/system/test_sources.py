"""Secrets that come from a token endpoint, a file or a command."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from harness.api import Api
from harness.oauth import Issuer
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


@pytest.fixture
def issuer(other_https):
    return Issuer(other_https)


def holder(home, https, *options, **more):
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}", *options, **more)
    sandbox = home.create(f"--allow=api.test:{https.port}", "--secret=TOKEN")
    return sandbox, lambda: sandbox(f"curl -s -w '%{{http_code}}' https://api.test:{https.port}")


def borne(https):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in https.requests]


def test_one_token_serves_all_who_wait_for_it(home, https, issuer):
    https.routes["/"] = lambda handler: handler.reply(200, handler.headers["Authorization"].encode())
    first, _ = holder(home, https, *issuer.options, "--scope=read write", input="pass:word\n")
    second = home.create(f"--allow=api.test:{https.port}", "--secret=TOKEN")
    with ThreadPoolExecutor(6) as pool:
        echoes = set(
            pool.map(lambda sandbox: sandbox(f"curl -s https://api.test:{https.port}"), [first, second] * 3)
        )
    assert echoes == {"Bearer airlock-placeholder-TOKEN"} and borne(https) == ["access-token-1"] * 6

    (request,) = issuer.server.requests
    assert dict(parse_qsl(request.body.decode())) == {
        "grant_type": "client_credentials",
        "scope": "read write",
    }
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"my%20client:pass%3Aword"
    assert "pass:word" not in home("secret", "ls", "--json")


def test_a_token_is_asked_for_an_audience_and_resources(home, https, issuer):
    targets = "--audience=https://api.test/", "--resource=https://a.test/?v=1&w", "--resource=urn:b"
    _, fetch = holder(home, https, *issuer.options, *targets, input="password")
    assert fetch().endswith("200")
    assert parse_qsl(issuer.server.requests[0].body.decode()) == [
        ("grant_type", "client_credentials"),
        ("audience", "https://api.test/"),
        ("resource", "https://a.test/?v=1&w"),
        ("resource", "urn:b"),
    ]
    store = "secret", "set", "OTHER", "--to=a.test"
    assert "give --token-url too" in home.refuse(*store, "--audience=a", input="password")
    assert "16" in home.refuse(*store, *issuer.options, *["--resource=urn:a"] * 17, input="password")


@pytest.mark.lengthy
def test_a_token_is_refreshed_before_it_expires_and_a_rotation_is_stored(own_home, https, issuer):
    issuer.life = seconds(8)
    _, fetch = holder(own_home, https, *issuer.options, "--refresh", input="refresh-0\n")
    fetch()
    issued = time.monotonic()
    wait_for(lambda: fetch() and issuer.count == 2, "the refresh")
    assert time.monotonic() - issued < issuer.life and borne(https)[-1] == "access-token-2"

    own_home.role("vault").kill()
    wait_for(lambda: fetch().endswith("200") and issuer.count == 3, "a refresh by the new vault")
    assert [dict(parse_qsl(seen.body.decode()))["refresh_token"] for seen in issuer.server.requests] == [
        f"refresh-{n}" for n in range(3)
    ]


def test_a_failing_endpoint_gives_a_502_and_nothing_goes_out(own_home, https, issuer):
    issuer.is_down = True
    sandbox, fetch = holder(
        own_home,
        https,
        *issuer.options,
        "--refresh",
        "--client-auth=body",
        input="refresh-0\nclient-password",
    )
    answer = fetch()
    assert answer == f"airlock: {sandbox.audit(status=502)[0]['error']}\n502" and "invalid_grant" in answer
    assert https.connections == 0 and b"client_secret=client-password" in issuer.server.requests[0].body
    for text in answer, (own_home.path / "server.log").read_text():
        assert "refresh-0" not in text and "client-password" not in text
    issuer.is_down = False
    wait_for(lambda: fetch().endswith("200"), "the endpoint to be tried again")


def test_a_token_endpoint_is_held_to_the_closed_ranges_and_its_certificate(own_home, https, issuer, egress):
    own_home.configure(egress={**egress, "private": []})
    assert "which is closed" in holder(own_home, https, *issuer.options, input="password")[1]()
    own_home.configure(egress=egress)
    own_home.shutdown()
    unnamed = f"--token-url=https://unnamed.test:{issuer.server.port}/token", "--client-id=c"
    assert "does not verify" in holder(own_home, https, *unnamed, input="password")[1]()
    assert issuer.server.requests == []


def test_a_file_is_read_when_it_is_needed(home, https, tmp_path, token):
    (file := tmp_path / "value").write_text(token + "\n")
    of_other_tests = set(home.path.glob("sources/*"))
    sandbox, fetch = holder(home, https, "--file=value", "--cache=0", cwd=tmp_path)
    assert len(set(home.path.glob("sources/*")) - of_other_tests) == 1
    fetch()
    file.write_text("another-value-now")
    fetch()
    file.unlink()
    assert "its file cannot be read" in fetch() and sandbox.audit(status=502)
    assert borne(https) == [token, "another-value-now"]
    home("secret", "rm", "TOKEN")
    assert set(home.path.glob("sources/*")) <= of_other_tests


def test_a_command_runs_once_in_its_cache_time(home, https, tmp_path, token):
    (tmp_path / "value").write_text(token)
    _, fetch = holder(home, https, f"--command=cd {tmp_path}; echo >> runs; cat value", "--cache=1h")
    assert [fetch(), fetch()] == ["hello\n200"] * 2
    assert borne(https) == [token] * 2 and (tmp_path / "runs").read_text() == "\n"

    failing = home.attempt(
        "secret", "set", "TOKEN", f"--to=api.test:{https.port}", f"--command=cat {tmp_path}/value >&2; exit 3"
    )
    answer = fetch()
    assert "exited with 3" in failing.stderr and "exited with 3" in answer and answer.endswith("502")
    assert token not in failing.stderr + answer and len(https.requests) == 2
    home("secret", "rm", "TOKEN")


def test_only_the_operator_may_name_a_source(own_home):
    own_home.listen()
    admin = own_home.key("admin", "--role=admin")
    assert "for the operator only" in own_home.refuse(
        "secret", "set", "A", "--to=a.test", "--command=id", env=admin
    )
    with Api(own_home) as api:
        secret = {"to": ["a.test"], "source": {"id": "any", "kind": "command"}}
        assert (
            api.call("PUT", "/v1/secrets/A", secret, {"Authorization": f"Bearer {admin['AIRLOCK_API_KEY']}"})[
                0
            ]
            == 403
        )
        secret["source"]["id"] = "../config.yaml"
        assert "not a source's id" in api.call("PUT", "/v1/secrets/A", secret)[1]["warnings"][0]


@pytest.mark.lengthy
def test_a_shutdown_waits_for_a_refresh_token_that_is_on_its_way(own_home, https, issuer):
    issuer.delay = seconds(2)
    sandbox, fetch = holder(own_home, https, *issuer.options, "--refresh", input="refresh-0")
    sandbox.detach(f"curl -s https://api.test:{https.port}")
    wait_for(lambda: issuer.count == 1, "the endpoint to rotate it")
    own_home.shutdown()
    wait_for(lambda: fetch().endswith("200"), "a refresh with the new token")


def test_a_value_is_redacted_before_it_has_been_sent(home, https, tmp_path, token):
    (tmp_path / "value").write_text(token)
    https.routes["/log"] = lambda handler: handler.reply(200, token.encode())
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}/v1", f"--file={tmp_path}/value")
    sandbox = home.create(f"--allow=api.test:{https.port}", "--secret=TOKEN")
    assert sandbox(f"curl -s https://api.test:{https.port}/log") == "airlock-placeholder-TOKEN"
    home("secret", "rm", "TOKEN")
