"""The template code-interpreter-v1, through E2B's published code-interpreter packages."""

import json
from pathlib import Path

import pytest

from harness.e2b import Clients

pytestmark = [pytest.mark.slow, pytest.mark.any_vmm]

SCENARIOS = Path(__file__).with_name("peers") / "e2b_interpreter.py"


@pytest.fixture(scope="session")
def interpreter(stock_home):
    return Clients(stock_home("code-interpreter-v1"))


@pytest.mark.parametrize(
    "scenario",
    ["state_output_and_errors", "tables_and_charts", "contexts", "other_languages", "asynchronous"],
)
def test_python(interpreter, scenario):
    interpreter.python(SCENARIOS, scenario, limit=300)


def test_javascript(interpreter):
    source = """
        import { Sandbox } from "@e2b/code-interpreter";
        const timeoutMs = 60_000 * process.env.AIRLOCK_TEST_TIME_FACTOR;
        const sandbox = await Sandbox.create({ timeoutMs: 3_600_000, requestTimeoutMs: timeoutMs });
        const run = (code, options) => sandbox.runCode(code, { timeoutMs, ...options });
        await run("import pandas as pd; frame = pd.DataFrame({'n': [1, float('inf')]})");
        const context = await sandbox.createCodeContext({ language: "bash", cwd: "/etc" });
        const [table] = (await run("frame")).results;
        const [chart] = (await run("frame[:1].plot.bar(title='T');")).results;
        const seen = {
          table: table.data,
          chart: [chart.chart.title, chart.chart.elements, chart.png.slice(0, 5)],
          error: (await run("frame.absent")).error.name,
          folder: (await run("pwd", { context })).logs.stdout,
        };
        await sandbox.kill();
        console.log(JSON.stringify(seen));
    """
    assert json.loads(interpreter.node(source, limit=300)) == {
        "table": {"n": [1, None]},
        "chart": ["T", [{"label": "0", "group": "n", "value": 1}], "iVBOR"],
        "error": "AttributeError",
        "folder": ["/etc\n"],
    }
