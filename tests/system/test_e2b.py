"""E2B's published clients, unmodified."""

import json
from pathlib import Path

import pytest

from harness.timing import wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]

PROGRAMS = Path(__file__).parent / "peers"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "scenario",
    [
        "commands",
        "files",
        "lifecycle",
        "killed",
        slow("snapshots"),
        slow("pause_without_memory"),
        slow("automatic_pause"),
    ],
)
def test_python(e2b, scenario):
    e2b.python(PROGRAMS / "e2b_sync.py", scenario, limit=300)


@pytest.mark.slow
def test_an_older_python_sdk(e2b):
    e2b.python(
        PROGRAMS / "e2b_sync.py", "commands", "files", "lifecycle", "killed", peer="full/e2b-old", limit=300
    )


@pytest.mark.parametrize("peer", ["e2b", slow("full/e2b-old")])
def test_asynchronous_python(e2b, peer):
    e2b.python(PROGRAMS / "e2b_async.py", peer=peer)


@pytest.mark.parametrize("package", ["e2b", slow("e2b-old")])
def test_javascript(e2b, package):
    e2b.node((PROGRAMS / "e2b_tour.js").read_text(), package)


@pytest.mark.slow
def test_the_cli(e2b):
    sandbox = e2b.home.create("--ttl=1h")
    assert sandbox.id in e2b.cli("sandbox", "list")
    assert e2b.cli("sandbox", "exec", sandbox.id, "tr a-z A-Z", input="text") == "TEXT"
    printed = e2b.cli("sandbox", "logs", sandbox.id, "--format=json")
    logs = map(json.loads, printed.strip().splitlines())
    assert ("info", "/bin/bash") in [(line["level"], line.get("program")) for line in logs]
    wait_for(lambda: "Memory" in e2b.cli("sandbox", "metrics", sandbox.id), "a sample")
    e2b.cli("sandbox", "pause", sandbox.id)
    assert sandbox.state == "suspended"
    e2b.cli("sandbox", "resume", sandbox.id)
    assert sandbox.state == "running"
    e2b.cli("sandbox", "kill", sandbox.id)
    assert sandbox.id not in e2b.home("ls")


@pytest.mark.slow
def test_a_langchain_agent_runs_a_command(e2b):
    """The model is a script. The agent, its `execute` tool and the backend are LangChain's own."""
    source = """
from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_e2b import E2BSandbox

class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self

call = {"id": "1", "name": "execute", "args": {"command": "echo $((6 * 7)) as $USER in $E2B_SANDBOX_ID"}}
with Sandbox.create() as sandbox:
    model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))
    agent = create_deep_agent(model=model, backend=E2BSandbox(sandbox=sandbox))
    result = agent.invoke({"messages": [("user", "multiply")]})["messages"][-2].content
    assert f"42 as user in {sandbox.sandbox_id}" in result, result
"""
    e2b.python("-", input=source, peer="full/langchain", limit=300)
