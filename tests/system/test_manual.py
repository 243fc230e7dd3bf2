"""The manual's examples and links."""

import os
import re
import shlex
import subprocess

import pytest

from harness.home import AIRLOCK, ROOT
from harness.peers import PEERS
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm

ALL = slice(None)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)


# What a reader would have by then. Tests are root already.
PRELUDE = f"""sudo() {{ env "$@"; }}
python3() {{ PYTHONPATH='{PEERS}/e2b' command python3 -BS "$@"; }}
mkdir app
echo '{{"scripts": {{"dev": "echo serving", "build": "mkdir dist"}}}}' | tee package.json >app/package.json
"""
WORK = "airlock create --name work --copy package.json:package.json"


@pytest.mark.parametrize(
    ("page", "blocks", "before", "expected"),
    [
        (
            "getting-started",
            ALL,
            "",
            ["no rule allows example.com", "hello", "airlock-placeholder-API_KEY", "42"],
        ),
        ("coding-agents", ALL, "", ["Agent"]),
        ("lifecycle", ALL, "", []),
        ("commands", slice(1), "", ["hello\nhi"]),
        pytest.param("commands", slice(1, 3), WORK, ["serving", '"build"'], marks=pytest.mark.slow),
        ("secrets", ALL, "", ["hello"]),
        ("api", ALL, "airlock ls", ['"data":"aGkK"']),
        ("audit", ALL, "airlock run --name work -- curl -s example.com", ["no rule allows", "intact"]),
        ("console", ALL, "", ["/console/#"]),
        ("operating", ALL, "airlock secret set KEPT --to example.com <<<$TOKEN", []),
        ("mcp", ALL, "", []),
        ("e2b", slice(1), "", ["GNU/Linux"]),
    ],
)
def test_the_examples_run(own_home, example_site, token, tmp_path, page, blocks, before, expected):
    own_home.configure(egress=example_site.egress)
    script = "\n".join([PRELUDE, before, *examples(ROOT / f"docs/{page}.md")[blocks]])
    if "airlock backup" in script:
        own_home.unshare_images()
    variables = {"PATH": f"{AIRLOCK.parent}:{os.defpath}", "AIRLOCK_HOME": own_home.path, "TOKEN": token}
    variables |= {"ID": "AKIAEXAMPLEEXAMPLE00", "SECRET": token, "CLIENT_SECRET": token}
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=seconds(300),
    )
    assert result.returncode == 0, result.stderr
    assert all(text in result.stdout for text in expected) and token not in result.stdout


def test_every_example_names_real_commands_and_options(empty_home):
    commands = re.findall(r"^  ([a-z0-9]+(?: [a-z]+)?) +[A-Z]", empty_home("--help"), re.M)
    text = "".join(block for page in PAGES for block in examples(page)).replace("\\\n", "")
    lines = re.findall(r"(?:^|[ (])airlock ([^|)\n]*)", text, re.M)
    assert len(lines) > 60
    for line in lines:
        command = max((name for name in commands if f"{line} ".startswith(f"{name} ")), key=len)
        usage = empty_home(*command.split(), "--help")
        words = shlex.split(line.partition(" -- ")[0], comments=True)
        assert all(re.search(rf" {word}[ ,]", usage) for word in words if re.match(r"--?\w", word)), line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_each_page_is_in_the_readme(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
