"""The SDKs as a user installs them, outside the checkout, with the examples in their page of the manual."""

import os
import shutil
import subprocess
import sys

import pytest

import harness.sdk
from harness.home import ROOT
from harness.manual import examples
from harness.timing import seconds

pytestmark = [pytest.mark.any_vmm, pytest.mark.slow]


def shell(script, folder, **variables):
    environment = {**os.environ, "PATH": f"{folder}/venv/bin:{harness.sdk.PATH}", **variables}
    argv = "bash", "-euc", script
    result = subprocess.run(
        argv, cwd=folder, env=environment, capture_output=True, text=True, timeout=seconds(600)
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Has the SDKs as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT / "sdk", folder / "sdk", ignore=shutil.ignore_patterns("node_modules", "dist", "__pycache__")
    )
    for name in "package.json", ".gitignore":
        shutil.copy(ROOT / name, folder)
    shell("git init -q; git add .; git -c user.name=A -c user.email=a@example.com commit -qm SDKs", folder)
    return folder


@pytest.fixture(params=["git", "package"])
def project(request, repository, tmp_path):
    from_git, from_package = examples("sdks")
    if request.param == "package":
        subprocess.run(["make", "--silent", "-C", ROOT, "--old-file=build/venv/installed", "sdk"], check=True)
        shutil.copytree(
            ROOT / "build/sdk", tmp_path / "build/sdk", ignore=shutil.ignore_patterns("typescript")
        )
    install = from_git if request.param == "git" else from_package
    shell(
        f"{sys.executable} -m venv venv; npm init --yes; {install}",
        tmp_path,
        REPOSITORY=f"file://{repository}",
    )
    shutil.rmtree(tmp_path / "build", ignore_errors=True)
    return tmp_path


def test_the_examples_run(project, own_home, example_site, token):
    own_home.configure(egress=example_site.egress)
    variables = {"AIRLOCK_HOME": str(own_home.path), "TOKEN": token}
    harness.sdk.make_checkout(project / "app")

    (project / "program.py").write_text("\n".join(examples("sdks", "python")))
    output = shell("python -Werror program.py", project, **variables)
    expected = "hello\n", "2\n 0\n", "step 3\n", "POST /pay amount=5\n", "['HELLO', 'olleh']", "+done\n"
    assert [text for text in expected if text not in output] == []
    assert example_site.requests[-1].headers["Authorization"] == f"Bearer {token}"
    assert (project / "app/NOTES").read_text() == "done\n"
    mypy = "--python-executable=venv/bin/python", "--check-untyped-defs", "program.py"
    subprocess.run([ROOT / "build/venv/bin/mypy", *mypy], cwd=project, check=True)

    (project / "program.ts").write_text(*examples("sdks", "ts"))
    harness.sdk.compile_program("program.ts", project)
    assert shell("node program.js", project, **variables) == "hello\n\n"
    assert own_home.json("ls") == []
