"""What programs take for granted on an ordinary Linux machine."""

import pytest

pytestmark = pytest.mark.any_vmm

PATH = "/opt/t/bin:/opt/with space:/usr/local/bin:/usr/bin:/bin"


def test_login_shells_keep_the_sandboxs_path(home):
    sandbox = home.create("--env", f"PATH={PATH}")
    games = ":/usr/local/games:/usr/games"
    assert sandbox("bash -lc 'echo $PATH'; dash -lc 'echo $PATH'") == f"{PATH}{games}\n" * 2
    assert sandbox("""bash -lc "bash -lc 'echo \\$PATH'" """) == f"{PATH}{games}\n"
    assert f"={PATH}{games}=" in home("shell", sandbox.id, input='echo "=$PATH="; exit\n')

    as_root = home("exec", "--user=root", "--env=PATH=/x:/bin", sandbox.id, "--", "sh", "-lc", "echo $PATH")
    assert as_root == "/x:/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin\n"


@pytest.mark.lengthy
def test_a_login_shell_finds_what_the_image_put_on_its_path(home, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM base\nENV PATH=/opt/t/bin:$PATH\n")
    home.build("with-path", tmp_path)
    assert home("run", "--template=with-path", "--", "bash", "-lc", "echo $PATH").startswith(
        "/opt/t/bin:/home/user/.local/bin:"
    )


def test_e2bs_commands_keep_the_sandboxs_path(e2b):
    program = f"""
from e2b import Sandbox
with Sandbox.create(envs={{"PATH": {PATH!r}}}) as sandbox:
    print(sandbox.commands.run("echo $PATH").stdout)
"""
    assert e2b.python("-", input=program).startswith(PATH + ":")


@pytest.mark.lengthy
def test_file_watchers_get_what_large_projects_need(sandbox):
    made = sandbox.python("""
import ctypes, os
libc = ctypes.CDLL(None)
instances = [libc.inotify_init() for _ in range(200)]
names = [b"/dev/shm/%d" % n for n in range(500)]
for name in names:
    os.mkdir(name)
watches = sum(libc.inotify_add_watch(each, name, 2) > 0 for each in instances for name in names)
print(sum(each >= 0 for each in instances), watches)
""")
    assert made == "200 100000\n"


@pytest.mark.lengthy
def test_base_is_debian_13_with_the_small_tools(sandbox):
    assert sandbox(". /etc/os-release; echo $VERSION_ID") == "13\n"
    sandbox("jq --version && rg --version && less --version && unzip -v && rsync --version")
