"""OpenSSH's own programs, and rsync, against sandboxes."""

import contextlib
import hashlib
import os
import random
import shutil
import socket
import subprocess
import sys

import pytest

from harness import host, images
from harness.home import Sandbox
from harness.manual import examples, follow
from harness.peers import PEERS, started
from harness.servers import Greeter, running
from harness.terminal import on_terminal
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


class OpenSsh:
    """A user whose settings end with those of `airlock ssh-config`, and who has no AIRLOCK_ variable."""

    def __init__(self, home, folder, *options, earlier="", env=None):
        self.folder, self.config = folder, folder / "ssh_config"
        self.config.write_text(earlier + home("ssh-config", *options, env=env))
        self.env = {"PATH": os.defpath}

    def start(self, program, *arguments, **more):
        command = [program, "-F", self.config, *map(str, arguments)]
        if program == "rsync":
            command[1:3] = "-e", f"ssh -F {self.config}"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=self.env, cwd=self.folder, **pipes, **more)

    def attempt(self, *arguments, input=None, text=True):
        with self.start(*arguments, text=text) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=seconds(120))
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def __call__(self, *arguments, **more):
        result = self.attempt(*arguments, **more)
        assert result.returncode == 0 and not result.stderr, result.stderr
        return result.stdout

    @contextlib.contextmanager
    def connected(self, sandbox, *options):
        """Its forwardings are in place once a command has answered."""
        options = "-oExitOnForwardFailure=yes", *options
        with self.start("ssh", *options, f"{sandbox.id}.airlock", "cat") as process:
            try:
                process.stdin.write(b"ready\n")
                process.stdin.flush()
                assert process.stdout.readline() == b"ready\n", process.stderr.read()
                yield process
            finally:
                process.terminate()


@pytest.fixture
def ssh(home, tmp_path):
    return OpenSsh(home, tmp_path)


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.also_on_fleet
def test_a_command_wakes_the_sandbox_has_its_environment_and_is_logged(home, ssh):
    sandbox = home.create("--name=Work", "--env=COLOUR=green")
    sandbox.do("pause")
    script = "echo $COLOUR $USER $PWD $(cat); echo bad >&2; exit 7"
    result = ssh.attempt("ssh", "Work.airlock", script, input="in")
    assert (result.returncode, result.stdout, result.stderr) == (7, "green user /home/user in\n", "bad\n")
    assert (
        home("ssh", "Work", "--user=root", "--", "sh", "-c", 'echo $USER "$0"', "it's  *") == "root it's  *\n"
    )
    assert [(r["action"], r["user"]) for r in sandbox.audit(kind="ssh")] == [
        ("login", "user"),
        ("login", "root"),
    ]
    assert len(sandbox.audit(kind="command")) == 2


@pytest.mark.lengthy
def test_the_environment_is_that_of_exec_and_a_suspended_sandbox_wakes(home, token):
    home("secret", "set", "SSH_TEST_TOKEN", "--to=api.test", input=token)
    sandbox = home.create("--secret=SSH_TEST_TOKEN", "--allow=api.test")
    expected = set(home("exec", sandbox.id, "--", "env").splitlines())
    sandbox.do("suspend")
    assert expected <= set(home("ssh", sandbox.id, "--", "env").splitlines())
    assert "SSH_TEST_TOKEN=airlock-placeholder-SSH_TEST_TOKEN" in expected
    home("secret", "rm", "SSH_TEST_TOKEN")


@pytest.mark.lengthy
def test_mistakes_are_explained(home, sandbox, ssh):
    for target, cause in (
        ("absent.airlock", 'no sandbox "absent"'),
        (f"eve@{sandbox.id}.airlock", 'no user "eve"'),
    ):
        result = ssh.attempt("ssh", target, "true")
        assert result.returncode == 255 and cause in result.stderr
    assert "no sandbox's id" in home.refuse("ssh", "a'b", status=125)
    for target, cause in ("localhost:9", "nothing in the sandbox listens"), ("api.test:80", "own ports"):
        result = ssh.attempt("ssh", "-W", target, f"{sandbox.id}.airlock")
        assert result.returncode == 255 and cause in result.stderr


@pytest.mark.lengthy
@pytest.mark.also_on_fleet
@pytest.mark.sanitized
def test_large_streams_and_files_survive_new_keys_and_a_slow_reader(sandbox, ssh, tmp_path):
    data, target, rekey = noise(6 << 20), f"{sandbox.id}.airlock", "-oRekeyLimit=500K"
    assert ssh("ssh", rekey, target, "sleep 1; cat", input=data, text=False) == data
    (tmp_path / "big").write_bytes(data)
    ssh("scp", rekey, "big", f"{target}:")
    assert sandbox("sha256sum big").split()[0] == hashlib.sha256(data).hexdigest()
    ssh("scp", rekey, f"{target}:big", "back")
    assert (tmp_path / "back").read_bytes() == data


def make_tree(root):
    (root / "deep/er").mkdir(parents=True)
    for number in range(300):
        (root / "deep" / f"a rather long name for file {number}").touch()
    (root / "deep/er/é 'x'").write_bytes(noise(100_000))
    (root / "run").write_text("#!/bin/sh\n")
    (root / "run").chmod(0o750)
    for path in root.rglob("*"):
        os.utime(path, (1_600_000_000, 1_600_000_000))


def describe_tree(root):
    files = [path for path in root.rglob("*") if path.is_file()]
    return {p.relative_to(root): (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime) for p in files}


@pytest.mark.lengthy
@pytest.mark.parametrize("copier", [("scp", "-rp"), ("rsync", "-a")], ids=["scp", "rsync"])
def test_a_tree_goes_in_and_comes_back(sandbox, ssh, tmp_path, copier):
    if copier[0] == "rsync" and sandbox.attempt("command -v rsync").returncode != 0:
        pytest.skip("this `base` was built without rsync; run `airlock setup` again")
    make_tree(tmp_path / "tree")
    (tmp_path / "back").mkdir()
    ssh(*copier, "tree", f"{sandbox.id}.airlock:")
    assert sandbox("stat -c '%U %a' tree/run") == "user 750\n"
    ssh(*copier, f"{sandbox.id}.airlock:tree", "back")
    assert describe_tree(tmp_path / "back/tree") == describe_tree(tmp_path / "tree")


@pytest.mark.lengthy
@pytest.mark.sanitized
def test_sftp_has_the_users_rights_and_every_operation(sandbox, ssh, tmp_path):
    (tmp_path / "note").write_text("first half")
    (tmp_path / "longer").write_text("first half, and the rest")
    batch = """mkdir d
        cd d
        put note
        reput longer note
        chmod 4750 note
        ln note hard
        ln -s note soft
        put note other
        rename other replaced
        rename replaced hard
        mkdir gone
        rmdir gone
        put note doomed
        rm doomed
        get soft fetched
        pwd
        ls -l
    """
    output = ssh("sftp", "-b-", f"{sandbox.id}.airlock", input=batch)
    assert "directory: /home/user/d" in output and "-rwsr-x---   1 user     user           24 " in output
    assert (tmp_path / "fetched").read_text() == "first half, and the rest"
    assert sandbox("cd d; echo *; readlink soft; cat hard") == "hard note soft\nnote\nfirst half"

    for command, cause in (
        ("put note /etc", "Permission denied"),
        ("get absent", "not found"),
        ("rmdir d", "Failure"),
    ):
        result = ssh.attempt("sftp", "-b-", f"{sandbox.id}.airlock", input=command)
        assert result.returncode == 1 and cause in result.stderr
    ssh("scp", "note", f"root@{sandbox.id}.airlock:/etc")
    assert [record["user"] for record in sandbox.audit(action="sftp")] == ["user"] * 4 + ["root"]


@pytest.mark.lengthy
def test_a_listing_cannot_drive_the_terminal(sandbox, ssh):
    sandbox("touch \"$(printf 'a\\033[2Jb')\"")
    assert " a?[2Jb" in ssh("sftp", "-b-", f"{sandbox.id}.airlock", input="ls -l")


def converse(port, data):
    with socket.create_connection(("127.0.0.1", port), seconds(60)) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def forward_there_and_back(ssh, sandbox):
    """From this host into the sandbox, and from there to a server on this host."""
    data, port = noise(3 << 20), host.free_port()
    with (
        running(Greeter()) as server,
        ssh.start(
            "ssh",
            "-N",
            f"-L127.0.0.1:{port}:localhost:8000",
            f"-R8000:127.0.0.1:{server.port}",
            f"{sandbox.id}.airlock",
        ) as client,
    ):
        try:
            wait_for(lambda: sandbox.audit(action="listen"), "the sandbox to listen")
            wait_for(lambda: converse(port, b"") == b"220 ready\n", "the first connection")
            assert converse(port, data) == b"220 ready\n" + data[::-1]
        finally:
            client.terminate()


@pytest.mark.lengthy
@pytest.mark.also_on_fleet
@pytest.mark.sanitized
def test_ports_are_forwarded_both_ways_and_logged(sandbox, ssh):
    forward_there_and_back(ssh, sandbox)
    assert {record["action"] for record in sandbox.audit(kind="ssh", port=8000)} == {
        "listen",
        "connect",
        "accept",
    }
    wait_for(lambda: sandbox("ss -Hltn") == "", "the sandbox to stop listening")


@pytest.mark.lengthy
def test_one_connection_serves_an_editor(sandbox, ssh, http, tmp_path):
    """As remote editors use it: shared, with a SOCKS proxy, and with forwardings that come and go."""
    socks, target = host.free_port(), f"{sandbox.id}.airlock"
    shared = "-oControlPath=control"
    with ssh.connected(sandbox, "-M", shared, f"-D127.0.0.1:{socks}"):
        port = ssh.attempt("ssh", shared, "-Oforward", f"-R0:127.0.0.1:{http.port}", target).stdout.strip()
        fetch = [
            "curl",
            "-sS",
            "--noproxy",
            "",
            "--socks5",
            f"127.0.0.1:{socks}",
            "--parallel",
            "--parallel-immediate",
        ]
        assert (
            subprocess.check_output([*fetch, f"127.0.0.1:{port}/[1-20]"], timeout=seconds(60))
            == b"hello\n" * 20
        )
        assert ssh("ssh", shared, target, f"curl -s localhost:{port}") == "hello\n"
        assert ssh.attempt("ssh", shared, "-Oforward", f"-R{port}:127.0.0.1:9", target).returncode != 0
        ssh("ssh", shared, "-Ocancel", f"-R0:127.0.0.1:{http.port}", target)
        wait_for(lambda: sandbox("ss -Hltn") == "", "the sandbox to stop listening")
    assert len(sandbox.audit(action="login")) == 1


ANOTHER_CLIENT = """
import asyncio, sys, asyncssh

async def main():
    async with asyncssh.connect(sys.argv[1], config=sys.argv[2], known_hosts=None) as ssh:
        async with ssh.start_sftp_client() as sftp, sftp.open("sparse", "w+b") as file:
            await file.write(b"end", 5 << 30)
            print(await file.read(5, (5 << 30) - 2), (await file.stat()).size >> 30)
        results = await asyncio.gather(*(ssh.run(f"echo {n}") for n in range(10)))
        print(*(result.stdout.strip() for result in results))

asyncio.run(main())
"""


@pytest.mark.lengthy
def test_a_client_that_is_not_openssh_uses_the_same_settings(sandbox, ssh):
    command = sys.executable, "-BS", "-c", ANOTHER_CLIENT, f"{sandbox.id}.airlock", ssh.config
    output = subprocess.check_output(command, env={"PYTHONPATH": PEERS / "host"}, timeout=seconds(120))
    assert output == b"b'\\x00\\x00end' 5\n0 1 2 3 4 5 6 7 8 9\n"


@pytest.mark.lengthy
def test_an_image_with_one_static_program_and_no_shell_has_it_all(home, ssh, tmp_path):
    image = images.Image(images.layer(images.program("busybox", images.TOOLS / "busybox")))
    home.build("bare", f"--image={image.write_layout(tmp_path / 'layout')}", "--memory=256M")
    sandbox = home.create("--template=bare")
    target = f"{sandbox.id}.airlock"
    (tmp_path / "note").write_text("hello")
    ssh("scp", "note", f"{target}:/a note; $x")
    assert home("ssh", sandbox.id, "--", "/busybox", "cat", "/a note; $x") == "hello"
    for command in [], ["/busybox echo a | /busybox cat"]:
        result = ssh.attempt("ssh", "-T", target, *command)
        assert result.returncode == 255 and "has no shell" in result.stderr
    forward_there_and_back(ssh, sandbox)
    home("template", "rm", "bare")


@pytest.mark.lengthy
def test_a_shell_has_a_terminal_that_follows_its_size_and_outlives_the_server(own_home):
    sandbox = own_home.create()
    with on_terminal(own_home, "ssh", sandbox.id) as screen:
        screen.expect(f"user@{sandbox.id}")
        screen.type("echo $(stty size) $TERM\r")
        screen.expect("30 100 xterm")
        screen.resize(40, 120)
        screen.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo re''sized\r")
        screen.expect("resized")
        own_home.role("server").kill()
        screen.type("exit 9\r")
        assert screen.process.wait(seconds(60)) == 9


@pytest.mark.lengthy
def test_a_forwarded_port_returns_after_a_restart_of_the_server(own_home, http, tmp_path):
    sandbox = own_home.create()
    with OpenSsh(own_home, tmp_path).connected(sandbox, f"-R8000:127.0.0.1:{http.port}"):
        own_home.role("server").kill()
        wait_for(lambda: sandbox.attempt("curl -s localhost:8000").stdout == "hello\n", "the port")


@pytest.mark.lengthy
def test_hanging_up_ends_the_command_and_spares_what_it_detached(sandbox, ssh):
    script = "setsid sleep 1001 </dev/null >/dev/null 2>&1 & sleep 1002; true"
    with ssh.start("ssh", f"{sandbox.id}.airlock", script) as client:
        wait_for(lambda: sandbox.attempt("pgrep -cx sleep").stdout == "2\n", "both to start")
        client.terminate()
    wait_for(lambda: sandbox.attempt("pgrep -fx 'sleep 1002'").returncode == 1, "the command to end")
    sandbox("sleep 4; pgrep -fx 'sleep 1001'")


@pytest.mark.lengthy
def test_settings_for_other_hosts_give_a_sandbox_no_agent_and_no_variable(home, sandbox, tmp_path, token):
    earlier = "Host *\nForwardAgent yes\nSendEnv *\nStrictHostKeyChecking yes"
    ssh = OpenSsh(home, tmp_path, earlier=earlier)
    ssh.env |= {"SSH_AUTH_SOCK": "agent", "DEPLOY_TOKEN": token}
    with started("ssh-agent", "-D", "-a", "agent", cwd=tmp_path, stdout=subprocess.DEVNULL):
        wait_for((tmp_path / "agent").exists, "the agent")
        result = ssh.attempt("ssh", "-v", f"{sandbox.id}.airlock", "env; ss -Hlx; ! ssh-add -l")
    assert result.returncode == 0 and "Could not open a connection to your authentication" in result.stderr
    assert (
        "Requesting authentication agent forwarding" in result.stderr
        and "ctype auth-agent" not in result.stderr
    )
    assert "DEPLOY_TOKEN" in result.stderr and token not in result.stdout and "LISTEN" not in result.stdout


@pytest.mark.lengthy
def test_a_remote_server_goes_by_the_callers_key(own_home, tmp_path):
    own_home.listen(tls="on")
    secure = {"AIRLOCK_URL": f"https://localhost:{own_home.port}", "AIRLOCK_HOME": str(tmp_path / "none")}
    secure["AIRLOCK_CA_FILE"] = str(shutil.copy(own_home.path / "tls/ca.pem", tmp_path / "100% it's a CA"))
    ann, bob = ({**own_home.key(name), **secure} for name in ("ann", "bob"))
    watcher = own_home.key("watcher", "--role=approver")
    own_home("create", "--name=work", env=ann)
    (tmp_path / "key").write_text("\ufeff" + ann["AIRLOCK_API_KEY"] + "\r\n")
    ssh = OpenSsh(own_home, tmp_path, f"--key-file={tmp_path / 'key'}", env=ann)
    assert ann["AIRLOCK_API_KEY"] not in ssh.config.read_text()

    ssh("scp", "ssh_config", "work.airlock:")
    assert ssh("ssh", "work.airlock", "ls") == "ssh_config\n"
    assert {record["by"] for record in own_home.audit("work", kind="ssh")} == {"ann"}
    for other, cause in (bob, "no sandbox"), (watcher, "approver"):
        ssh.env["AIRLOCK_API_KEY"] = other["AIRLOCK_API_KEY"]
        result = ssh.attempt("ssh", "work.airlock", "true")
        assert result.returncode == 255 and cause in result.stderr

    # The saved key is not for another server, even if that is another name of this one.
    ssh.env = {"PATH": os.defpath, **secure, "AIRLOCK_URL": f"https://127.0.0.1:{own_home.port}"}
    assert "key" in ssh.attempt("ssh", "work.airlock", "true").stderr

    ssh.env = {"PATH": os.defpath}
    with ssh.connected(Sandbox(own_home, "work")) as client:
        own_home("key", "rm", "ann")
        assert client.wait(seconds(60)) == 255


@pytest.mark.lengthy
def test_the_manuals_examples_run(home, tmp_path):
    home.create("--name=work")
    (tmp_path / ".ssh").mkdir()
    (tmp_path / "notes.txt").write_text("noted")

    # OpenSSH finds its settings through the password file, not through HOME.
    tools = [f'{tool}() {{ command {tool} -F ~/.ssh/config "$@"; }}' for tool in ("ssh", "scp")]
    output = follow(home, tmp_path, *tools, *examples("editors")[:2], HOME=str(tmp_path))
    assert "Linux" in output and "noted" in output
