"""Single sign-on, against a real provider."""

import contextlib
import json
import urllib.parse

import pytest

from harness import host
from harness.api import Api
from harness.fleet import Control
from harness.sso import fill_in_forms, provider
from harness.timing import seconds

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

GROUPS = {
    "platform": {"tenant": "acme", "role": "admin"},
    "reviewers": {"tenant": "beta", "role": "approver"},
    "developers": {"tenant": "acme", "role": "agent", "policy": {"allow": ["api.test"]}},
}


class Company:
    def __init__(self, home, port, folder):
        self.home, self.port, self.folder = home, port, folder

    def environment(self, login):
        return {
            "AIRLOCK_URL": f"http://127.0.0.1:{self.home.port}",
            "XDG_CONFIG_HOME": str(self.folder / login),
        }

    def stolen(self, login):
        """The environment of someone who has a copy of the present key."""
        environment = self.environment(login)
        saved = json.loads((self.folder / login / "airlock/keys.json").read_text())
        return environment | {"AIRLOCK_API_KEY": saved[environment["AIRLOCK_URL"]]}

    def log_in(self, login, *options):
        """Gives the exit status, what was printed, and where the provider sent the browser."""
        arguments = "login", "--json", f"--port={self.port}", *options
        with self.home.start(*arguments, env=self.environment(login), text=True) as process:
            assert (first := process.stderr.readline()).startswith("Sign in"), first
            url = next(line for line in process.stderr if line.startswith("http"))
            returned = fill_in_forms(url.strip(), login)
            stdout, stderr = process.communicate(timeout=seconds(30))
        return process.returncode, stdout or stderr, returned


@pytest.fixture(params=["machine", "machine with a client secret", "fleet"])
def company(request, vmm, tmp_path):
    port = host.free_port()
    with provider(f"http://127.0.0.1:{port}/") as issuer, contextlib.ExitStack() as stack:
        sso = {"issuer": issuer + "/", "client_id": "airlock", "groups": GROUPS}
        if "secret" in request.param:
            sso |= {"client_id": "confidential", "client_secret": "s3cret &+%"}
        if request.param == "fleet":
            home = Control(request.getfixturevalue("fleet"), f"with-sso-{port}")
            home.configure(**home.settings, sso=sso, url=home.url)
            home.serve()
            stack.callback(home.stop)
        else:
            home = request.getfixturevalue("own_home")
            home.configure(egress={})  # so loopback is closed, and the issuer is reached all the same
            home.listen(sso=sso)
        yield Company(home, port, tmp_path)
        for tenant in "acme", "beta":
            home.remove_sandboxes(env={"AIRLOCK_TENANT": tenant})


def test_a_person_signs_in_acts_under_their_name_and_signs_out(company):
    home, login = company.home, "ada:reviewers:platform"
    ada = company.environment(login)
    assert "API key" in home.refuse("ls", env=ada)
    status, printed, returned = company.log_in(login)
    session = json.loads(printed)
    assert (status, session["person"], session["tenant"], session["role"]) == (
        0,
        "ada@example.com",
        "acme",
        "admin",
    )
    saved = company.folder / login / "airlock/keys.json"
    assert saved.stat().st_mode & 0o777 == 0o600 and "alk_" not in printed

    home("secret", "set", "SHARED", "--to=api.test", input="a-long-enough-value", env=ada)
    home("secret", "rm", "SHARED", env=ada)
    acts = [json.loads(line) for line in home("audit", "--admin", "--json", env=ada).splitlines()][-3:]
    assert [(act["action"], act["by"]) for act in acts] == [
        (action, "ada@example.com") for action in ("sign_in", "secret.set", "secret.remove")
    ]

    # The code has been spent, and was useless without the verifier anyway.
    code = urllib.parse.parse_qs(urllib.parse.urlsplit(returned).query)["code"][0]
    replay = {
        "code": code,
        "code_verifier": "0" * 64,
        "redirect_uri": f"http://127.0.0.1:{company.port}/",
        "nonce": "0",
    }
    with Api(home) as api:
        assert api.call("POST", "/v1/sso/sessions", replay)[0] == 401

    copy = company.stolen(login)
    home("logout", env=ada)
    assert "not valid" in home.refuse("ls", env=copy)
    assert json.loads(company.log_in(login, "--tenant=beta")[1])["role"] == "approver"

    status, printed, _ = company.log_in("eve:visitors")
    assert status == 1 and "eve@example.com is in no group" in printed


@pytest.mark.parametrize("company", ["machine", "fleet"], indirect=True)
def test_an_agent_keeps_its_sandboxes_and_its_limits_from_one_sign_in_to_the_next(company):
    home, login = company.home, "bob:developers"
    bob = company.environment(login)
    company.log_in(login)
    sandbox = home("create", "--allow=api.test", env=bob).strip()
    assert home.refuse("create", "--allow=other.test", env=bob)
    with home.start("audit", "--all", "--follow", env=company.stolen(login)) as stream:
        assert stream.stdout.readline()
        assert company.log_in(login)[0] == 0
        assert stream.wait(seconds(30)) != 0
    home("exec", sandbox, "--", "true", env=bob)
    assert json.loads(home("audit", sandbox, "--json", "--kind=command", env=bob))["by"] == "bob@example.com"
    company.log_in("carol:developers")
    assert home.json("ls", env=company.environment("carol:developers")) == []


@pytest.mark.parametrize("company", ["machine"], indirect=True)
def test_a_sign_in_is_for_one_server_and_the_next_ends_the_oldest(company):
    home, login = company.home, "ada:platform"
    ada = company.environment(login)
    elsewhere = ada | {"AIRLOCK_URL": f"http://localhost:{home.port}"}
    assert f"only as {ada['AIRLOCK_URL']}" in home.refuse("login", f"--port={company.port}", env=elsewhere)

    company.log_in(login)
    with home.start("audit", "--admin", "--follow", env=company.stolen(login)) as stream:
        assert stream.stdout.readline()
        for _ in range(20):
            assert company.log_in(login)[0] == 0
        assert stream.wait(seconds(30)) != 0
    assert len(home.json("key", "ls", env=ada)) == 20
