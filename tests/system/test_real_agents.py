"""Claude Code, Codex and Gemini CLI, installed by their presets from npm's packages."""

import json
import time

import pytest

from harness import host
from harness.agents import Checkout, publish_agents
from harness.home import Sandbox
from harness.models import HOSTS, LAST_WORDS, ModelServer
from harness.servers import Recorder, at_port_443, running
from harness.terminal import on_terminal
from harness.timing import seconds

pytestmark = [pytest.mark.slow, pytest.mark.any_vmm]

PROMPT = "Write the answer"
AGENTS = {
    "claude": ("ANTHROPIC_API_KEY", "x-api-key", ["-p", PROMPT]),
    "codex": ("OPENAI_API_KEY", "Authorization", ["exec", PROMPT]),
    "gemini": ("GEMINI_API_KEY", "x-goog-api-key", ["-p", PROMPT]),
}


def log_in(name, home, access, refresh):
    """As each agent stores its user's subscription."""
    soon = int(time.time() + 7200) * 1000
    path, content = {
        "claude": (
            ".claude/.credentials.json",
            {"claudeAiOauth": {"accessToken": access, "refreshToken": refresh, "expiresAt": soon}},
        ),
        "codex": (
            ".codex/auth.json",
            {"tokens": {"access_token": access, "refresh_token": refresh, "account_id": "account-1"}},
        ),
        "gemini": (".gemini/oauth_creds.json", {"access_token": "long-expired", "refresh_token": refresh}),
    }[name]
    (home / path).parent.mkdir()
    (home / path).write_text(json.dumps(content))


def use_registry(home, url):
    record = home.path / "images/packages.json"
    groups = json.loads(record.read_text())
    record.unlink()  # other homes have links to it
    record.write_text(
        json.dumps(groups | {"hosts": [url.split("//")[1]], "env": {"NPM_CONFIG_REGISTRY": url}})
    )


def converse_with_claude(home, checkout, model):
    """On a terminal it asks nothing before it works."""
    model.command = "touch typed"
    with on_terminal(home, "agent", "claude", checkout.path, "--", PROMPT, env=checkout.env) as screen:
        screen.expect("done.")
        screen.type("/exit")
        screen.expect("exit")
        screen.type("\r")
        screen.expect("[a]pply")
        screen.type("a\r")
        assert screen.process.wait(seconds(60)) == 0
    assert checkout.read("typed") == ""


@pytest.mark.parametrize("name", AGENTS)
def test_a_tool_call_changes_the_checkout_with_a_key_and_with_a_subscription(own_home, tmp_path, token, name):
    variable, header, arguments = AGENTS[name]
    key, access, refresh = (f"{kind}-{token}" for kind in ("key", "access", "refresh"))
    checkout = Checkout(tmp_path)
    with (
        at_port_443(ModelServer, tmp_path, *HOSTS, "mirror.test") as model,
        running(Recorder(address=(model.server_address[0], 0))) as registry,
    ):
        publish_agents(registry, url := f"http://mirror.test:{registry.port}")
        use_registry(own_home, url)
        own_home.configure(egress=model.egress)
        model.access_token = access

        def run(answer, *options, **variables):
            model.turns.clear()
            model.command = f"echo {answer} >>notes; echo result-$((6 * 7))"
            command = "agent", name, checkout.path, "--apply", *options, "--", *arguments
            assert LAST_WORDS in own_home(*command, env=checkout.env | variables, limit=1800)
            assert "result-42" in model.turns[-1][1]
            return [headers for headers, _ in model.turns]

        assert {headers[header].removeprefix("Bearer ") for headers in run("one", **{variable: key})} == {key}
        log_in(name, checkout.home, access, refresh)
        seen = run("two", "--sign-in=subscription")
        assert {headers["Authorization"] for headers in seen} == {f"Bearer {access}"}
        assert not any(key in str(headers) for headers in seen)
        if name == "claude":
            converse_with_claude(own_home, checkout, model)

    assert checkout.read("notes") == "first\none\ntwo\n"
    (sandbox,) = (Sandbox(own_home, each["id"]) for each in own_home.json("ls"))
    assert {record["host"] for record in sandbox.audit(verdict="deny")} <= {"www.googleapis.com"}

    # The marker shows that the search would find a credential.
    sandbox("echo control-$((6 * 7)) >~/marker && sync")
    for place in sandbox.vmm.memory(), host.file_pieces(sandbox.work / "disk"):
        assert host.found_in(place, {token.encode(), b"control-42"}) == {b"control-42"}
