"""Who gets into the console, and from where. test_console.py has what needs a browser."""

import re
import subprocess

import pytest

from git_server import make_certificate
from harness.api import Api
from harness.console import Visitor

pytestmark = pytest.mark.any_vmm

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}


def test_a_link_signs_in_once_and_opens_nothing_else(home):
    link = home("console")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/console/#alk_console_\w+\n", link)
    assert Visitor(link).status("GET", "/v1") == 403
    visitor = Visitor(link).sign_in()
    assert visitor.json("GET", "/v1")["role"] == "operator"
    assert Visitor(link).status("POST", "/v1/console/sessions") == 401
    assert visitor.url.fragment not in (home.path / "test.log").read_text()

    for route in ("POST /v1/keys", "GET /v1/secrets", "POST /v1/shutdown", "POST /v1/sandboxes"):
        assert visitor.status(*route.split()) == 403, route
    for renewal in ("links", "sessions"):
        assert visitor.status("POST", f"/v1/console/{renewal}") == 403
    assert visitor.status("DELETE", "/v1/console/session") == 204
    assert visitor.status("GET", "/v1") == 401


def test_other_sites_and_rebound_names_are_refused(home):
    visitor = Visitor(home("console")).sign_in()
    own, rebound = f"http://{visitor.url.netloc}", f"rebound.test:{visitor.port}"
    with visitor.open("GET", "/v1", Origin=own, **{"Sec-Fetch-Site": "same-origin"}) as response:
        assert response.status == 200 and "Set-Cookie" not in response.headers
    for foreign in (
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": rebound, "Origin": f"http://{rebound}"},
    ):
        assert visitor.status("GET", "/v1", **foreign) == 403, foreign
    assert visitor.status("GET", "/v1/sandboxes", Host=rebound, Authorization=None) == 401
    assert visitor.status("GET", "/console/", Host=rebound) == 403
    with visitor.open("OPTIONS", "/v1/sandboxes", Origin="http://other.test") as preflight:
        assert preflight.status == 405 and "Access-Control-Allow-Origin" not in preflight.headers


def test_a_link_can_name_a_proxy_but_no_guests_port(home):
    port = Visitor(home("console")).port
    visitor = Visitor(home("console", "--url=http://Proxy.test:80/"), port)
    assert visitor.url.netloc == "proxy.test" and visitor.status("GET", "/console/") == 200
    assert visitor.sign_in().status("GET", "/v1", Origin="http://proxy.test") == 200
    assert "malformed" in home.refuse("console", "--url=proxy.test/path")
    assert "guest's port" in home.refuse("console", "--url=http://80-0123456789ab.localhost")


def test_the_page_and_all_that_it_loads_are_served_under_guard(home):
    visitor = Visitor(home("console"))
    names, seen = [""], set()
    for name in names:
        with visitor.open("GET", f"/console/{name}", Authorization=None) as response:
            assert response.status == 200, name
            policy = response.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
            found = set(
                re.findall(r'"(?:\./|/console/)([\w-]+\.(?:m?js|css|svg))"', response.read().decode())
            )
        names += found - seen
        seen |= found
    assert {"console.css", "approvals.js", "xterm.mjs"} <= seen
    assert visitor.status("GET", "/console/../config.yaml") == 404


def test_a_ticket_opens_one_terminal_which_ends_with_its_session(home, sandbox):
    visitor = Visitor(home("console")).sign_in()
    path = f"/v1/sandboxes/{sandbox.id}/terminal"
    handshake = {**UPGRADE, "Authorization": None}
    assert visitor.status("GET", f"{path}?console_ticket={visitor.token}", **handshake) == 401
    assert visitor.status("GET", visitor.ticketed(f"/v1/sandboxes/{sandbox.id}/files"), **handshake) == 403

    ticketed = visitor.ticketed(path)
    assert visitor.status("GET", ticketed, Origin="http://other.test", **handshake) == 403
    with visitor.open("GET", ticketed, **handshake) as terminal:
        assert terminal.status == 101
        assert visitor.status("GET", ticketed, **handshake) == 401
        visitor.status("DELETE", "/v1/console/session")
        assert terminal.fp.read() == b""


def test_usage_comes_with_the_list_and_the_log_can_begin_near_its_end(home, sandbox):
    sandbox("true")
    with Api(home) as api:
        (listed,) = api.call("GET", "/v1/sandboxes?usage")[1]["sandboxes"]
        assert listed["usage"]["memory_bytes"] > 0
        path = f"/v1/sandboxes/{sandbox.id}/audit"
        assert list(api.lines("GET", f"{path}?last=2")) == sandbox.audit()[-2:]
        assert list(api.lines("GET", f"{path}?last=1&kind=policy")) == sandbox.audit(kind="policy")
        assert api.call("GET", f"{path}?last=10001")[0] == 400


def test_a_session_has_its_keys_role_and_tenant_and_ends_with_the_key(own_home):
    own_home.listen()
    approver, agent = (
        Visitor(own_home("console", env=own_home.key(role, f"--role={role}", "--tenant=acme"))).sign_in()
        for role in ("approver", "agent")
    )
    assert approver.json("GET", "/v1")["tenant"] == "acme"
    assert approver.status("GET", "/v1", **{"Airlock-Tenant": "default"}) == 403
    for route, refused, admitted in (
        ("/v1/approvals/none/approve", agent, approver),
        ("/v1/sandboxes/none/pause", approver, agent),
    ):
        assert (refused.status("POST", route), admitted.status("POST", route)) == (403, 404)
    own_home("key", "rm", "agent", env={"AIRLOCK_TENANT": "acme"})
    assert (agent.status("GET", "/v1"), approver.status("GET", "/v1")) == (401, 200)


def test_under_tls_the_link_has_the_certificates_name(own_home, tmp_path):
    certificate = make_certificate(tmp_path, "localhost")
    own_home.listen(tls={"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))})
    link = own_home.json("console")["link"]
    assert link.startswith(f"https://localhost:{own_home.port}/console/#")
    assert b"<title>Airlock" in subprocess.check_output(["curl", "-s", "--cacert", certificate, link])
