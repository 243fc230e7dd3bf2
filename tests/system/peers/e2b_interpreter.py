"""Usage: e2b_interpreter.py SCENARIO. Each runs code with E2B's Python package."""

import asyncio
import base64
import functools
import os
import sys

from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox

PATIENCE = 60 * float(os.environ["AIRLOCK_TEST_TIME_FACTOR"])


def create(template=None, **options):
    sandbox = Sandbox.create(template, timeout=3600, request_timeout=PATIENCE, **options)
    return sandbox, functools.partial(sandbox.run_code, timeout=PATIENCE)


def refusal(kind, action, *args, **options):
    try:
        action(*args, **options)
    except kind as error:
        return str(error)
    raise AssertionError("it succeeded")


def printed(execution):
    assert not execution.error, execution
    return "".join(execution.logs.stdout)


def state_output_and_errors():
    sandbox, run = create(envs={"WHO": "sandbox"})
    assert "ipykernel_launcher" in sandbox.commands.run("ps -eo args", timeout=0).stdout  # before any call
    assert run("").results == []
    assert run("import os, sys; x = 20").execution_count == 1
    execution = run("print('é😀'); print('oh', file=sys.stderr); x + 22")
    assert (printed(execution), execution.logs.stderr, execution.text) == ("é😀\n", ["oh\n"], "42")
    assert printed(run("!pwd")).strip() == "/home/user"
    assert printed(run("for n in range(3000): print(n, flush=n % 10 == 0)")).split() == list(
        map(str, range(3000))
    )
    assert len(run("'a' * 3_000_000").text) == 3_000_000
    assert run("{'a': [1, float('nan')]}").results[0].json == {"a": [1, None]}

    error = run("def divide(): return x / 0\ndivide()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "return x / 0" in error.traceback and "\x1b" not in error.traceback
    assert run("input()").error.name == "StdinNotImplementedError"

    assert run("os.environ['WHO'] + os.environ['ONCE']", envs={"WHO": "call", "ONCE": "!"}).text == "call!"
    assert run("os.environ['WHO'] + os.environ.get('ONCE', '')").text == "sandbox"

    sandbox.commands.run("echo ANSWER = 42 >$(python3 -m site --user-site)/installed.py", timeout=0)
    assert run("import installed; installed.ANSWER").text == "42"

    refusal(TimeoutException, run, "while True: pass", timeout=2)
    assert run("x").text == "20"
    sandbox.pause()
    sandbox.connect()
    assert run("x").text == "20"

    assert run("os._exit(1)").error.name == "KernelDied"
    assert run("x").error.name == "NameError"
    sandbox.kill()


def tables_and_charts():
    sandbox, run = create()

    def chart_of(code):
        execution = run(f"{code}\nplt.show()")
        assert not execution.error, execution.error
        (result,) = execution.results
        assert base64.b64decode(result.png).startswith(b"\x89PNG")
        return result.chart

    (table,) = run(
        "import pandas as pd, matplotlib.pyplot as plt\n"
        "pd.DataFrame({'n': [1.5, None], 'day': pd.to_datetime(['2024-01-02', '2024-01-03'])})"
    ).results
    assert table.data == {"n": [1.5, None], "day": ["2024-01-02T00:00:00.000", "2024-01-03T00:00:00.000"]}
    assert "<table" in table.html and table.is_main_result

    line = chart_of(
        "plt.plot(['a', 'b'], [3, 4], label='rise'); plt.axhline(1); plt.ylabel('Mass (kg)'); plt.title('T')"
    )
    assert (line.type, line.title, line.y_unit, line.x_scale) == ("line", "T", "kg", "categorical")
    assert [(each.label, each.points) for each in line.elements] == [("rise", [("a", 3), ("b", 4)])]

    bars = chart_of("pd.DataFrame({'a': [1, 2], 'b': [3, 4]}, index=['x', 'y']).plot.barh()")
    seen = [(each.group, each.label, each.value) for each in bars.elements]
    assert seen == [("a", "x", 1), ("a", "y", 2), ("b", "x", 3), ("b", "y", 4)], seen

    scatter, pie, boxes, other = chart_of(
        "_, (a, b, c, d) = plt.subplots(1, 4)\n"
        "a.scatter(pd.to_datetime(['2024-01-02']), [5]); b.pie([3, 1], labels=['most', 'rest'])\n"
        "c.boxplot([[1, 2, 3, 4, 50]], labels=['few']); d.imshow([[1]])"
    ).elements
    assert (scatter.type, scatter.elements[0].points) == ("scatter", [("2024-01-02T00:00:00", 5)])
    assert [(each.label, each.angle) for each in pie.elements] == [("most", 270), ("rest", 90)]
    (box,) = boxes.elements
    assert (box.label, box.min, box.first_quartile, box.median, box.max, box.outliers) == (
        "few",
        1,
        2,
        3,
        4,
        [50],
    )
    assert other.type == "unknown"
    sandbox.kill()


def contexts():
    sandbox, run = create(envs={"WHO": "sandbox"})
    context = sandbox.create_code_context(cwd="/tmp")
    run("x = 'default'")
    assert run("x", context=context).error.name == "NameError"
    assert run("import os; x = os.getcwd() + os.environ['WHO']; x", context=context).text == "/tmpsandbox"
    assert [each.language for each in sandbox.list_code_contexts()] == ["python", "javascript", "python"]
    sandbox.restart_code_context(context)
    assert run("x", context=context).error.name == "NameError"
    sandbox.remove_code_context(context)
    assert "no context" in refusal(NotFoundException, run, "1", context=context)
    assert "no kernel for java" in refusal(SandboxException, run, "1", language="java")
    assert "cannot enter" in refusal(SandboxException, sandbox.create_code_context, cwd="/absent")
    assert run("x").text == "default"
    sandbox.kill()


def other_languages():
    sandbox, run = create(envs={"WHO": "sandbox"})
    js, bash = (functools.partial(run, language=language) for language in ("js", "bash"))
    assert (
        printed(js("import { join as j } from 'node:path';\nconst x = 20; console.log(j('a', 'b'))"))
        == "a/b\n"
    )
    assert js("await Promise.resolve(x + 22)").text == "42"
    assert js("process.env.WHO + process.env.ONCE", envs={"ONCE": "!"}).text == "sandbox!"
    assert js("process.env.ONCE ?? require('os').userInfo().username").text == "root"
    failures = [js(code).error.name for code in ("null.a", "await Promise.reject(new RangeError())", "1 +")]
    assert failures == ["TypeError", "RangeError", "SyntaxError"], failures

    assert printed(bash("x=20; cd /tmp; echo $WHO$ONCE", envs={"ONCE": "'!"})) == "sandbox'!\n"
    assert bash("(exit 3)").error.value == "3"
    refusal(TimeoutException, js, "while (true);", timeout=2)
    refusal(TimeoutException, bash, "while :; do sleep 1; done", timeout=2)
    assert (js("x").text, printed(bash("echo $x$PWD$ONCE"))) == ("20", "20/tmp\n")
    assert bash("exit 4").error.name == "KernelDied" and printed(bash("echo $x$WHO")) == "sandbox\n"
    sandbox.kill()


def asynchronous():
    async def draw(sandbox):
        code = "import random, numpy; print(random.random(), numpy.random.rand())"
        return printed(await sandbox.run_code(code, timeout=PATIENCE)).split()

    async def main():
        one, two = [await AsyncSandbox.create(timeout=3600, request_timeout=PATIENCE) for _ in range(2)]
        assert len({*await draw(one), *await draw(two)}) == 4

        # Output comes as it is made, and a second call waits for the first.
        started = asyncio.Event()
        waiting = "import os, time; print('go')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.1)\nx = 1"
        first = asyncio.create_task(
            one.run_code(waiting, on_stdout=lambda _: started.set(), timeout=PATIENCE)
        )
        await asyncio.wait_for(started.wait(), PATIENCE)
        second = asyncio.create_task(one.run_code("x + 1", timeout=PATIENCE))
        await one.files.write("/tmp/go", "")
        assert not (await first).error and (await second).text == "2"
        await asyncio.gather(one.kill(), two.kill())

    asyncio.run(main())


globals()[sys.argv[1]]()
