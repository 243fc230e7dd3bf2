"""Replays each fuzz target's seeds, and then a fixed number of inputs from a fixed seed."""

import subprocess
from pathlib import Path

import pytest

from harness.timing import seconds

HERE = Path(__file__).resolve().parent


@pytest.mark.parametrize("target", sorted(source.stem for source in HERE.glob("*.c")))
def test_fuzz(target, tmp_path, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_stack_use_after_return=0")  # as in `run`
    program = HERE.parents[1] / f"build/sanitized/tests/fuzz-{target}"
    command = [program, "-seed=1", "-runs=30000", tmp_path, HERE / "seeds" / target]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=seconds(300)
    )
    assert result.returncode == 0 and "Done 30000 runs" in result.stderr, result.stderr[-5000:]
