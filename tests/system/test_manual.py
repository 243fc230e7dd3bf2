"""The manual's links, and the commands that it names."""

import re
import shlex

import pytest

from harness.home import ROOT
from harness.manual import PAGES, examples

pytestmark = pytest.mark.any_vmm


def test_every_example_names_real_commands_and_options(empty_home):
    commands = re.findall(r"^  ([a-z0-9][a-z0-9-]*(?: [a-z]+)?) +[A-Z]", empty_home("--help"), re.M)
    text = "".join(block for page in PAGES for block in examples(page)).replace("\\\n", "")
    lines = re.findall(r"(?:^|(?<!helm install)[ (])airlock ([^|)\n]*)", text, re.M)
    assert len(lines) > 60
    for line in lines:
        command = max((name for name in commands if f"{line} ".startswith(f"{name} ")), key=len)
        usage = empty_home(*command.split(), "--help")
        words = shlex.split(line.partition(" -- ")[0], comments=True)
        assert all(re.search(rf" {word}[ ,]", usage) for word in words if re.match(r"--?\w", word)), line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere_and_each_page_is_in_the_readme(name):
    page = PAGES[name]
    assert name == "README" or f"({page.relative_to(ROOT)})" in PAGES["README"].read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
