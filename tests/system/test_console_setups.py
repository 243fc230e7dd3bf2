"""The console over TLS, behind a proxy, and in Firefox."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from git_server import make_certificate
from harness.chromium import expect
from harness.console_page import button, open_shell, open_tab
from harness.peers import nginx
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.slow]

PROXY = """location / {
    proxy_pass http://127.0.0.1:%d;
    proxy_http_version 1.1;
    proxy_buffering off;
    proxy_set_header Host $http_host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $http_connection;
}"""


def use_requests_sockets_and_streams(chromium, link):
    with chromium.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(link.strip())
        expect(button(page, "Sign out")).to_be_visible()
        screen = open_shell(page)
        page.keyboard.type("echo sum-$((2 + 3)); (sleep 2; curl -s other.test)\n")
        expect(screen).to_contain_text("sum-5")
        open_tab(page, "Audit")
        expect(page.locator("tbody")).to_contain_text("other.test")
        button(page, "Pause").click()
        expect(button(page, "Resume")).to_be_visible()


def test_over_tls(chromium, own_home, tmp_path):
    certificate = make_certificate(tmp_path, "api.test")
    own_home.listen(tls={"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))})
    own_home.create()
    use_requests_sockets_and_streams(chromium, own_home("console"))


def test_behind_nginx(chromium, own_home, tmp_path):
    own_home.listen()
    own_home.create()
    with nginx(tmp_path, make_certificate(tmp_path, "api.test"), more=PROXY % own_home.port) as proxy:
        use_requests_sockets_and_streams(
            chromium, own_home("console", f"--url=https://api.test:{proxy.port}")
        )


def test_in_firefox(home, http):
    if not (firefox := shutil.which("firefox-esr")):
        pytest.skip("this host has no Firefox; Ubuntu packages it only as a snap")
    home.create().set_policy(ask=[f"api.test:{http.port}"])
    script, command = Path(__file__).parent / "peers/firefox.js", f"curl -s api.test:{http.port}/orders"
    argv = "node", script, firefox, home("console").strip(), command
    seen = json.loads(subprocess.check_output(argv, timeout=seconds(300)))
    assert seen["errors"] == [] and "firefox" in seen["browser"].lower()
    wait_for(lambda: [request.path for request in http.requests] == ["/orders"], "the request")
