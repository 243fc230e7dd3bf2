"""`airlock agent`, with a shell as the agent. test_real_agents.py has those that Airlock has presets for."""

import base64
import json
import os
import subprocess
import time

import pytest

from harness.agents import Checkout
from harness.home import AIRLOCK, Sandbox
from harness.lone_host import lone_host
from harness.oauth import Issuer
from harness.terminal import on_terminal
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.fixture
def model(https):
    return f"api.test:{https.port}"


@pytest.fixture
def preset(checkout, model):
    """Writes the preset `shell`, with these changes."""

    def write(**changes):
        destination = {"to": f"{model}=header:x-key", "allow": model}
        key = {"name": "key", "variable": "MODEL_KEY", "url_variable": "MODEL_URL", **destination}
        login = {"name": "subscription", "help": "log in", "file": ["$MODEL_HOME/auth", "~/auth"]}
        login |= {"field": "tokens.access", "share": {"ACCOUNT": "account"}, "to": model, "allow": model}
        keys = {"command": ["sh", "-c"], "env": {"ASK": f"curl -s https://{model}/"}, "sign_in": [key, login]}
        checkout.add_preset("shell", json.dumps(keys | changes))

    write()
    return write


@pytest.fixture
def agent(home, checkout, preset):
    """Runs a script as the agent."""

    def run(script, *options, **variables):
        arguments = "agent", "shell", *options, "--", script
        return home.attempt(*arguments, cwd=checkout.path, env=checkout.env | variables, limit=300)

    yield run
    home.remove_sandboxes()
    if names := [
        secret["name"] for secret in home.json("secret", "ls") if secret["name"].startswith("AGENT_")
    ]:
        home("secret", "rm", *names)


def only_sandbox(home):
    (sandbox,) = home.json("ls")
    return Sandbox(home, sandbox["id"])


@pytest.mark.also_on_fleet
def test_an_agent_works_on_the_checkout_and_a_second_run_resumes_it(home, agent, checkout, https, token):
    result = agent("$ASK; echo $MODEL_KEY; echo more >>notes", MODEL_KEY=token)
    assert result.returncode == 0 and result.stdout.startswith("hello\nairlock-placeholder-"), result.stderr
    assert "airlock apply shell-app-" in result.stderr and checkout.read("notes") == "first\n"

    assert agent("$ASK; rm draft", "--apply").returncode == 0
    assert (checkout.read("notes"), (checkout.path / "draft").exists()) == ("first\nmore\n", False)
    assert [seen.headers["x-key"] for seen in https.requests] == [token, token]
    assert "group:packages" in home.json("policy", "get", only_sandbox(home).id)["allow"]


@pytest.mark.lengthy
def test_the_work_of_an_agent_that_fails_is_kept_and_not_applied(home, agent, checkout, token):
    result = agent("echo half >notes; exit 9", "--apply", MODEL_KEY=token)
    assert (result.returncode, checkout.read("notes")) == (9, "first\n")
    assert "+half" in home("diff", only_sandbox(home).id)


@pytest.mark.lengthy
def test_on_a_terminal_a_refused_host_is_allowed_meanwhile_and_the_work_is_offered(
    home, agent, checkout, other_https, token
):
    other = f"other.test:{other_https.port}"
    script = f"test -t 0; until curl -sf https://{other}/ >answer; do echo refused; read again; done"
    with on_terminal(
        home, "agent", "shell", checkout.path, "--", script, env=checkout.env | {"MODEL_KEY": token}
    ) as screen:
        screen.expect("airlock policy allow shell-app-")
        screen.expect("refused\r\n")
        home("policy", "allow", only_sandbox(home).id, other)
        screen.type("\r")
        screen.expect("answer")
        screen.expect("pply")
        screen.type("a\r")
        assert screen.process.wait(seconds(60)) == 0
    assert checkout.read("answer") == "hello\n"


def web_token(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(expiry), "x": "?>?>"}).encode())
    return f"e30.{claims.decode().rstrip('=')}.signed-by-the-provider"


@pytest.mark.lengthy
def test_a_subscriptions_token_stays_outside_and_takes_the_keys_place(home, agent, checkout, https, token):
    def log_in(access):
        login = {"tokens": {"access": access, "refresh": token}, "account": "acme"}
        (checkout.home / "auth").write_text("\ufeff" + json.dumps(login))

    log_in(web_token(time.time() - 10))
    result = agent("true")
    assert result.returncode == 125 and "set MODEL_KEY, or log in (that sign-in has expired)" in result.stderr
    assert home.json("ls") == []

    log_in(access := web_token(time.time() + 3600))
    assert agent("$ASK", MODEL_KEY="a-key-that-comes-first").returncode == 0
    result = agent(
        "$ASK; echo $ACCOUNT.$MODEL_KEY.; env", "--sign-in=subscription", MODEL_KEY="unused-this-time"
    )
    assert result.stdout.startswith("hello\nacme..\n") and "lasts until" in result.stderr
    assert access not in result.stdout + result.stderr and token not in result.stdout
    assert [(seen.headers["x-key"], seen.headers["Authorization"]) for seen in https.requests] == [
        ("a-key-that-comes-first", None),
        (None, f"Bearer {access}"),
    ]


@pytest.mark.lengthy
def test_a_refresh_token_is_renewed_outside(agent, preset, checkout, model, https, other_https):
    Issuer(other_https)
    oauth = {"url": f"https://other.test:{other_https.port}/token", "client": "echo the-id; echo the-secret"}
    preset(sign_in={"name": "s", "file": "~/auth", "field": "r", "oauth": oauth, "to": model, "allow": model})
    (checkout.home / "auth").write_text('{"r": "refresh-0"}')
    assert agent("$ASK").stdout == "hello\n"
    assert https.requests[0].headers["Authorization"] == "Bearer access-token-1"
    assert (
        b"client_id=the-id" in other_https.requests[0].body and b"the-secret" in other_https.requests[0].body
    )


@pytest.mark.lengthy
def test_a_key_for_another_server_goes_only_there(agent, https, other_https, token):
    url = f"https://other.test:{other_https.port}/v1/"
    assert agent("$ASK; curl -s ${MODEL_URL}chat", MODEL_KEY=token, MODEL_URL=url).stdout.endswith("hello\n")
    assert https.requests == [] and other_https.requests[0].headers["x-key"] == token
    assert "only over TLS" in agent("true", MODEL_KEY=token, MODEL_URL="http://other.test").stderr


@pytest.mark.lengthy
def test_resuming_adds_what_is_asked_for_and_undoes_no_narrowing(home, agent, model, token):
    agent("true", MODEL_KEY=token)
    sandbox = only_sandbox(home)
    secrets = home.json("policy", "get", sandbox.id)["secrets"]
    sandbox.set_policy(allow=[narrow := {"host": model, "methods": ["POST"]}], secrets=secrets)
    sandbox.fork()
    sandbox.do("suspend")
    result = agent("hostname; echo $A", "--allow=other.test", "--env=A=b", "--cpus=2")
    assert result.stdout == f"{sandbox.id}\nb\n" and "only to a new sandbox: --cpus" in result.stderr
    assert home.json("policy", "get", sandbox.id)["allow"] == [narrow, "other.test"]
    assert agent("hostname", "--name=second").stdout not in ("", f"{sandbox.id}\n")


@pytest.mark.lengthy
def test_a_member_of_the_group_needs_no_sudo_and_shares_nothing_with_another(
    own_home, checkout, preset, tmp_path, token
):
    preset(install="echo installed >/opt/mark", prepare="echo prepared >~/mark")
    (tmp_path / "group").write_text("root:x:0:\nairlock:x:54321:\n")
    subprocess.run(["chown", "-R", "65534", checkout.path, checkout.home], check=True)
    with lone_host(own_home, tmp_path) as host:
        host("mount", "--bind", tmp_path / "group", "/etc/group")
        host("mount", "-t", "tmpfs", "tmpfs", "/mnt")
        places = {"airlock": own_home.path, "bin": AIRLOCK.parent, "app": checkout.path, "me": checkout.home}
        for name, source in places.items():
            host("mount", "--bind", "--mkdir", source, f"/mnt/{name}")
        own_home.serve()

        def run_as(uid, script, **variables):
            env = {"PATH": os.defpath, "HOME": "/mnt/me", "AIRLOCK_HOME": "/mnt/airlock", **variables}
            become = "setpriv", f"--reuid={uid}", f"--regid={uid}", "--groups=54321"
            command = "/mnt/bin/airlock", "agent", "shell", "/mnt/app", "--apply", "--", script
            return host.attempt(*become, *command, env=env)

        result = run_as(65534, "cat /opt/mark ~/mark >made; id -un", MODEL_KEY=token)
        assert (result.returncode, result.stdout) == (0, "user\n"), result.stderr
        assert checkout.read("made") == "installed\nprepared\n" and "installing shell" in result.stderr
        assert "found no credential" in run_as(65533, "true").stderr
        own_home.remove_sandboxes()
        assert "installing" not in (result := run_as(65534, "true")).stderr and result.returncode == 0
        own_home.remove_sandboxes()
        own_home.shutdown()


@pytest.mark.lengthy
def test_an_agents_key_uses_the_teams_secret(own_home, checkout, preset, model, https, token):
    own_home.listen()
    policy = {"allow": [model, "group:packages"], "secrets": ["MODEL_KEY"]}
    env = checkout.env | own_home.key("dev", "--policy=-", input=json.dumps(policy)) | {"MODEL_KEY": "my-own"}
    command = "agent", "shell", checkout.path, "--", "$ASK"
    assert "ask an admin" in own_home.refuse(*command, env=env, status=125)
    own_home("secret", "set", "MODEL_KEY", f"--to={model}=header:x-key", input=token)
    assert own_home(*command, env=env) == "hello\n" and https.requests[0].headers["x-key"] == token


@pytest.mark.lengthy
def test_an_interrupted_agent_keeps_its_sandbox(home, agent, checkout, token):
    script = "echo some >notes; echo working; exec sleep 1000"
    with home.start(
        "agent", "shell", checkout.path, "--", script, env=checkout.env | {"MODEL_KEY": token}
    ) as cli:
        assert cli.stdout.readline() == b"working\n"
        cli.terminate()
        assert cli.wait(seconds(30)) == 143
    wait_for(lambda: only_sandbox(home).attempt("pgrep sleep").returncode == 1, "the agent to end")
    assert agent("cat notes").stdout == "some\n"


def test_mistakes_are_explained_before_anything_is_made(empty_home, checkout):
    def refuse(*arguments):
        return empty_home.refuse("agent", *arguments, env=checkout.env, cwd=checkout.path, status=125)

    checkout.add_preset("mine", "\ufeffcommand: [sh]\r\nsign_in:\r\n  - {name: key, varaible: KEY}\r\n")
    assert "claude, codex, gemini, mine" in refuse("claud") and "no agent" in refuse("../mine")
    assert 'mine.yaml: line 3: there is no key "varaible"' in refuse("mine")
    assert "arguments after --" in refuse("claude", "fix the tests")
    assert "api.anthropic.com" in empty_home("agent", "claude", "--show", env=checkout.env)
