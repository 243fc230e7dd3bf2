"""The examples, unmodified, against a forge, a package index and a model API on loopback."""

import base64
import json
import os
import re
import subprocess

import pytest

from git_server import GitServer
from harness.home import BUILD, ROOT
from harness.packages import publish_wheel
from harness.servers import running
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm

# Its test passes only with both the dependency and the change.
PROJECT = {
    "requirements.txt": "tiny\n",
    "answer.py": "ANSWER = 41\n",
    "test_answer.py": """
import answer, tiny, unittest
class Test(unittest.TestCase):
    def test_answer(self):
        self.assertEqual(answer.ANSWER, 42)
""",
}


def run_example(home, name, *arguments, secret, **variables):
    """Returns its status and all its output, having checked that it left nothing and showed no secret."""
    before = home.json("secret", "ls")
    result = subprocess.run(
        [ROOT / "examples" / name, *arguments],
        input=secret,
        env={"PATH": f"{BUILD}:{os.defpath}", "AIRLOCK_HOME": str(home.path), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=seconds(300),
    )
    print(result.stdout)
    assert (home.json("ls"), home.json("secret", "ls")) == ([], before)
    assert secret not in result.stdout
    return result.returncode, result.stdout


def audited(output):
    return output.partition("== The audit log\n")[2].splitlines()


@pytest.fixture
def forge(tmp_path, certificate, token):
    def git(*arguments, folder="acme/app.git"):
        author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path / folder, text=True)

    (tmp_path / "work").mkdir()
    for name, text in PROJECT.items():
        (tmp_path / "work" / name).write_text(text)
    for step in "init -qb main", "add .", "commit -qm Start", "clone -q --bare . ../acme/app.git":
        git(*step.split(), folder="work")
    with running(GitServer(tmp_path, certificate, "x-access-token", token)) as server:
        server.url, server.git = f"https://git.test:{server.port}/acme/app", git
        yield server


@pytest.fixture
def index(https, tmp_path):
    publish_wheel(tmp_path)
    page, (wheel,) = tmp_path / "simple/tiny/index.html", tmp_path.glob("*.whl")
    html = {"Content-Type": "text/html"}
    https.routes["/simple/tiny/"] = lambda handler: handler.reply(200, page.read_bytes(), html)
    https.routes[f"/{wheel.name}"] = lambda handler: handler.reply(200, wheel.read_bytes())
    https.url, https.wheel = f"https://cdn.test:{https.port}/simple", f"/{wheel.name}"
    return https


@pytest.mark.lengthy
def test_a_coding_task_lands_on_an_agent_branch_and_not_on_main(home, forge, index, token):
    main = forge.git("rev-parse", "main")
    change = "sed -i s/41/42/ answer.py && env && git config --list"
    status, output = run_example(home, "coding-task", forge.url, change, secret=token, INDEX_URL=index.url)
    assert status == 0

    (branch,) = forge.git("for-each-ref", "--format=%(refname)", "refs/heads/agent").split()
    assert forge.git("show", f"{branch}:answer.py") == "ANSWER = 42\n"
    assert forge.git("diff", "--name-only", "main", branch) == "answer.py\n"
    assert forge.git("rev-parse", "main") == main
    assert index.wheel in [request.path for request in index.requests]
    assert not any("Authorization" in request.headers for request in index.requests)
    assert "Ran 1 test" in output
    assert re.search(r"^(GIT_TOKEN_\d+)=airlock-placeholder-\1$", output, re.MULTILINE)
    assert base64.b64encode(f"x-access-token:{token}".encode()).decode() not in output

    reason = re.search(r"\[remote rejected\] +HEAD -> main \(airlock: (.+)\)", output)[1]
    assert "refs/heads/main" in reason and reason in audited(output)[-1]


def test_a_change_that_fails_its_tests_is_not_pushed(own_home, egress, forge, http, token):
    """With no INDEX_URL, so that group:packages is the rule, and with no server running yet."""
    refs, mirror = forge.git("show-ref"), f"cdn.test:{http.port}"
    own_home.configure(egress=egress | {"groups": {"packages": [mirror]}})
    variables = {"INSTALL": f"curl -fsS http://{mirror}/tiny", "TEST": "grep -q 42 answer.py || exit 7"}
    arguments = f"{forge.url}.git", "sed -i s/41/43/ answer.py"
    status, output = run_example(own_home, "coding-task", *arguments, secret=token, **variables)
    assert status == 7
    assert [request.path for request in http.requests] == ["/tiny"]
    assert forge.git("show-ref") == refs
    assert any("acme/app.git" in record for record in audited(output))


@pytest.fixture
def model(https, token):
    """Asks for the task to be run as a command, then answers with the first line of the result, reversed."""

    def answer(handler):
        if handler.headers.get_all("X-Api-Key") != [token]:
            return handler.reply(401, b'{"type": "error", "error": {"type": "authentication_error"}}')
        request = json.loads(https.requests[-1].body)
        last = request["messages"][-1]["content"]
        if isinstance(last, str):
            call = {"id": "call-1", "name": request["tools"][0]["name"], "input": {"command": last}}
            block, stop = {"type": "tool_use", **call}, "tool_use"
        else:
            block, stop = {"type": "text", "text": last[0]["content"].splitlines()[0][::-1]}, "end_turn"
        handler.reply(
            200, json.dumps({"role": "assistant", "content": [block], "stop_reason": stop}).encode()
        )

    https.routes["/v1/messages"] = answer
    https.variables = {"ANTHROPIC_BASE_URL": f"https://api.test:{https.port}", "ANTHROPIC_MODEL": "stand-in"}
    return https


@pytest.mark.lengthy
def test_an_agent_works_inside_with_its_key_outside(home, model, token, tmp_path):
    task = 'cat /proc/sys/kernel/random/uuid | tee note; env; curl -s "$ANTHROPIC_BASE_URL/v1/files"; exit 3'
    out = f"--out=note:{tmp_path}/note"
    status, output = run_example(home, "agent-inside/run", task, out, secret=token, **model.variables)
    assert status == 0
    assert (tmp_path / "note").read_text().strip()[::-1] in output.splitlines()

    seen = [(request.path, request.headers.get_all("X-Api-Key")) for request in model.requests]
    assert seen == [("/v1/messages", [token])] * 2
    assert token.encode() not in model.requests[1].body
    request = json.loads(model.requests[1].body)
    assert request["model"] == "stand-in"
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "user"]
    (result,) = request["messages"][2]["content"]
    assert (result["type"], result["tool_use_id"], result["is_error"]) == ("tool_result", "call-1", True)
    assert "ANTHROPIC_API_KEY=airlock-placeholder-" in result["content"]
    assert "no rule allows GET" in result["content"]

    first, refused, second = audited(output)
    assert all("/v1/messages" in record and "MODEL_KEY" in record for record in (first, second))
    assert "deny" in refused and "/v1/files" in refused


@pytest.mark.lengthy
def test_an_agent_with_the_wrong_key_fails_and_says_why(home, model):
    status, output = run_example(
        home, "agent-inside/run", "true", secret="not-the-right-key", **model.variables
    )
    assert status == 1
    assert re.search("agent: 401: .*authentication_error", output)
    assert len(audited(output)) == len(model.requests) == 1


def test_the_demo_clones_and_tells_of_the_refusal_once(own_home):
    (own_home.path / "config.yaml").unlink()
    output = subprocess.run(
        ROOT / "examples/demo",
        env={"AIRLOCK_HOME": str(own_home.path), "PATH": f"{BUILD}:{os.defpath}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=seconds(180),
        check=True,
    ).stdout
    assert "\nairlock-placeholder-GIT_TOKEN\n" in output
    (refusal,) = re.findall(r"^airlock: .*elsewhere\.test.*", output, re.MULTILINE)
    assert "--allow elsewhere.test" in refusal
