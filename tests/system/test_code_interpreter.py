"""The template code-interpreter-v1, through E2B's published code-interpreter packages."""

import fcntl
import json
from pathlib import Path

import pytest

from harness.e2b import Clients
from harness.home import BUILD, Home

pytestmark = [pytest.mark.slow, pytest.mark.any_vmm]

KEPT = BUILD / "stock/code-interpreter-v1"
SCENARIOS = Path(__file__).with_name("peers") / "e2b_interpreter.py"


@pytest.fixture(scope="session")
def interpreter(vmm, new_path, egress):
    """The template is slow to build and to boot, so a home that has it is kept between runs."""
    KEPT.parent.mkdir(exist_ok=True)
    home = Home(new_path(), vmm)
    with open(KEPT.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = Home(KEPT, vmm)
        if not (KEPT / "images").exists():
            kept.link_images()
        kept("setup", "--template", KEPT.name, limit=1800)
        home.clone(kept)
    home.listen(egress=egress)
    yield Clients(home)
    home.destroy()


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
