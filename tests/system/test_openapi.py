"""docs/openapi.yaml, as other people's tools read it, and the server against it."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest

from harness.api import Api
from harness.home import ROOT
from harness.lone_host import lone_host
from harness.peers import PEERS
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm

PROGRAMS = ROOT / "tests/system/peers"
TOOLS = PEERS / "full/openapi"


def run_tool(folder, *arguments, prefix=()):
    environment = {"PYTHONPATH": f"{TOOLS}:{folder}", "PATH": f"{TOOLS}/bin:{os.defpath}:/usr/sbin"}
    argv = *prefix, sys.executable, "-BS", *arguments
    result = subprocess.run(
        argv, cwd=folder, env=environment, capture_output=True, text=True, timeout=seconds(900)
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def api(home):
    with Api(home) as api:
        yield api


def operations_of(document):
    return [
        (method, path, about)
        for path, methods in document["paths"].items()
        for method, about in methods.items()
    ]


def test_each_operation_has_an_id_of_its_own(api):
    ids = [about.get("operationId") for _, _, about in operations_of(api.call("GET", "/v1/openapi.json")[1])]
    assert None not in ids and len(set(ids)) == len(ids)


@pytest.mark.slow
def test_a_generated_client_keeps_uploads_and_streams(own_home, tmp_path):
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    options = "--meta=none", "--output-path=generated", "--config=config.yaml", "--fail-on-warning"
    run_tool(
        tmp_path, "-m", "openapi_python_client", "generate", f"--path={ROOT}/docs/openapi.yaml", *options
    )
    own_home.listen()
    run_tool(tmp_path, PROGRAMS / "generated_client.py", *own_home.key("generated", "--role=admin").values())


@pytest.mark.slow
def test_schemathesis_finds_nothing(own_home, tmp_path):
    """Its requests name arbitrary hosts, so the server is on a network that leads nowhere."""
    with lone_host(own_home, tmp_path) as host:
        own_home.listen(quota={"sandboxes": 1})
        url, key = own_home.key("fuzzer", "--role=admin").values()
        own_home.key("spare")
        own_home.create("--name=fuzzed")
        tool = "-m", "schemathesis.cli", "--config-file", PROGRAMS / "schemathesis.toml", "run"
        options = f"{url}/v1/openapi.json", f"--header=Authorization: Bearer {key}"
        print(run_tool(tmp_path, *tool, *options, prefix=host.prefix))
        assert "fuzzer" in [key["name"] for key in own_home.json("key", "ls")]
        own_home.remove_sandboxes()
        own_home.shutdown()


@pytest.mark.lengthy
def test_what_schemathesis_leaves_out_fits_too(api, home, tmp_path):
    sandbox = home.create(f"--workspace={tmp_path}")
    sandbox("echo new >file")
    document = api.call("GET", "/v1/openapi.json")[1]
    operations = {
        about["operationId"]: (method, path, about) for method, path, about in operations_of(document)
    }
    for name, query, body in [
        ("getWorkspaceDiff", "", None),
        ("takeCheckpoint", "", None),
        ("rollBackSandbox", "", None),
        ("forkSandbox", "", None),
        ("suspendSandbox", "", None),
        ("watchFiles", "?path=/tmp", None),
        ("followEvents", "?after=0", None),
        (
            "buildTemplate",
            "",
            {"stages": [{"steps": [{"kind": "layers", "text": "", "uploads": ["0" * 64]}]}]},
        ),
        ("listLostSandboxes", "", None),
        ("listBackups", "", None),
        ("stageBackup", "", None),
    ]:
        method, path, about = operations[name]
        response = api.open(method.upper(), path.format(id=sandbox.id, name="fit") + query, body)
        line = response.readline()
        assert str(response.status) in about["responses"], (name, line)
        schema = about["responses"][str(response.status)]["content"][response.headers["Content-Type"]][
            "schema"
        ]
        jsonschema.validate(json.loads(line), {**schema, "components": document["components"]})
        api.close()


@pytest.mark.lengthy
def test_a_flag_that_says_no_removes_no_folder(api, sandbox):
    sandbox("mkdir -p a/b")
    path = f"/v1/sandboxes/{sandbox.id}/files?path=a&recursive"
    endings = {"=no": 400, "=null": 400, "=False": 409, "=0": 409, "=True": 204, "": 404}
    assert {ending: api.call("DELETE", path + ending)[0] for ending in endings} == endings


def test_a_wrong_method_is_told_the_right_ones(api):
    assert api.open("PUT", "/v1/volumes/a").headers["Allow"] == "GET, DELETE"


@pytest.mark.lengthy
def test_a_stream_comes_as_plain_bytes_on_request(api, sandbox):
    path = f"/v1/sandboxes/{sandbox.id}/files/list?path=/etc/apt"
    answers = {}
    for accepted in "*/*", "application/octet-stream":
        response = api.open("GET", path, headers={"Accept": accepted})
        answers[response.headers["Content-Type"]] = response.read()
    assert answers["application/octet-stream"] == answers["application/x-ndjson"]
