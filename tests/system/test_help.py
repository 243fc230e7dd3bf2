"""Help and completion."""

import os
import re
import shlex
import subprocess

import pytest

from harness.home import AIRLOCK, BUILD

pytestmark = pytest.mark.any_vmm


def test_every_command_has_help_whose_example_uses_real_options(empty_home):
    commands = re.findall(r"^  ([a-z0-9][a-z0-9-]*(?: [a-z]+)?) +[A-Z]", empty_home("--help"), re.M)
    assert len(commands) > 30
    for command in commands:
        usage, example = empty_home(*command.split(), "--help").split("Example:\n")
        words = shlex.split(example.partition(f"airlock {command}")[2].partition(" -- ")[0])
        assert f"airlock {command}" in example
        assert all(re.search(rf" {word}[ ,]", usage) for word in words if word.startswith("-")), command


def test_bash_completes_commands_options_and_sandboxes(home):
    home.create("--name=workshop")

    def complete(*words):
        script = (
            'source <(airlock completion bash); COMP_WORDS=(airlock "$@"); COMP_CWORD=$#; _airlock airlock'
        )
        environment = {"PATH": f"{BUILD}:{os.defpath}", "AIRLOCK_HOME": home.path}
        command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', AIRLOCK, *words]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert complete("se") == ["setup", "secret", "serve"]
    assert complete("secret", "") == ["set", "ls", "rm", "rekey"]
    assert sorted(complete("run", "--disk")) == ["--disk", "--disk-rate"]
    assert complete("exec", "works") == ["workshop"]
    assert complete("exec", "workshop", "--", "ls", "--c") == []
