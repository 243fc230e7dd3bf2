"""Runs each C unit test in a process of its own, so that a sanitizer's report has a name on it."""

import subprocess
from pathlib import Path

import pytest

from harness.timing import seconds

PROGRAM = Path(__file__).resolve().parents[2] / "build/sanitized/tests/unit"


@pytest.mark.parametrize("name", subprocess.check_output([PROGRAM, "--list"], text=True).split())
def test_unit(name):
    result = subprocess.run(
        [PROGRAM, name], capture_output=True, text=True, errors="replace", timeout=seconds(120)
    )
    assert result.returncode == 0 and "1 test(s) run" in result.stdout, result.stdout + result.stderr
