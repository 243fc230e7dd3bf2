"""Usage: generate_sync.py [--check]

Writes the sync client from the async one. With --check, it only fails if that would change anything.
"""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent / "src/airlock"
RUFF = Path(sys.executable).with_name("ruff")
WRITTEN_TWICE = {"__init__.py", "runtime.py"}
REPLACEMENTS = {
    r"\basync (def|with|for) ": r"\1 ",
    r"\bawait ": "",
    r"\bAwaitable\[(\w+)\]": r"\1",
    r"\bAsyncGenerator\[(\w+), None\]": r"Generator[\1, None, None]",
    r"Async(?=[A-Z])|\basync(?=contextmanager)|\bpush_async_": "",
    r"\b(__)?a(enter__|exit__|iter__|iter_bytes|next|read|close|closing)\b": r"\1\2",
}


def convert(source: Path, target: Path) -> str:
    text = source.read_text()
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    text = f"# Generated from ../_async/{source.name} by generate_sync.py. Do not edit.\n{text}"
    for command in (["check", "--select=I,F401,UP028", "--fix", "--unsafe-fixes"], ["format"]):
        argv = [str(RUFF), *command, "--quiet", f"--stdin-filename={target}"]
        text = subprocess.check_output(argv, input=text, text=True)
    return text


def main() -> None:
    for source in sorted(PACKAGE.glob("_async/*.py")):
        if source.name in WRITTEN_TWICE:
            continue
        target = PACKAGE / "_sync" / source.name
        text = convert(source, target)
        if sys.argv[1:] != ["--check"]:
            target.write_text(text)
        elif not target.exists() or target.read_text() != text:
            sys.exit(f"{target} is out of date; run `make format`")


if __name__ == "__main__":
    main()
