"""E2B's published SDKs, unmodified."""

import pytest

pytestmark = pytest.mark.any_vmm


def test_create_and_kill(e2b):
    e2b.python(
        "-",
        input="""
from e2b import Sandbox
sandbox = Sandbox.create(metadata={"a b": "c&d"})
assert sandbox.is_running() and sandbox.get_info().metadata == {"a b": "c&d"}
sandbox.files.write("a", "text")
assert sandbox.commands.run("cat a").stdout == sandbox.files.read("a") == "text"
assert sandbox.kill() and not sandbox.is_running() and not sandbox.kill()
""",
    )
