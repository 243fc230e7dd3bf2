"""Running commands: their bytes, their exit statuses and their end."""

import random
import signal
import subprocess

import pytest

from harness.timing import seconds, wait_for


def is_running(sandbox, pattern):
    return sandbox.attempt(f"pgrep -fx '{pattern}'").returncode == 0


def test_ten_megabytes_pass_unchanged(home):
    data = random.Random(1).randbytes(10_000_000)
    assert home("run", "-i", "--", "cat", input=data, text=False) == data


def test_stdout_and_stderr_stay_apart(sandbox):
    result = sandbox.attempt(r"printf 'a\0\377'; printf 'b\r\n' >&2; echo c > /dev/stdout", text=False)
    assert (result.stdout, result.stderr) == (b"a\0\xffc\n", b"b\r\n")


def test_output_arrives_while_the_command_runs(sandbox):
    with sandbox.start("echo ready; read word; echo got $word", "-i", stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        assert process.communicate(b"this\n", timeout=seconds(30))[0] == b"got this\n"


def test_stdin_is_empty_unless_asked_for(sandbox):
    assert sandbox("cat", input="unseen") == ""


def test_a_command_need_not_read_its_stdin(sandbox):
    assert sandbox("head -c 3", "-i", input="x" * 5_000_000) == "xxx"


def test_exit_statuses(home, sandbox):
    def status(*words):
        return home.attempt("exec", sandbox.id, *words).returncode

    assert [status("--", "sh", "-c", f"exit {code}") for code in (0, 1, 42, 255)] == [0, 1, 42, 255]
    assert status("--", "sh", "-c", "kill -TERM $$") == 128 + 15
    assert status("--", "sh", "-c", "kill -KILL $$") == 128 + 9
    assert status("--timeout=300ms", "--", "sleep", "1000") == 124
    assert status("--", "/etc/passwd") == 126
    assert status("--", "no-such-program") == 127
    assert "no user" in home.refuse("exec", sandbox.id, "--user=nobody-here", "--", "true")
    assert "/missing" in home.refuse("exec", sandbox.id, "--cwd=/missing", "--", "true")
    assert "airlock ls" in home.refuse("exec", "no-such-sandbox", "--", "true")
    assert home.attempt("run", "--", "sh", "-c", "exit 7").returncode == 7


def test_arguments_reach_the_command_as_they_are(home, sandbox):
    words = ["", "two words", "$HOME; `id`", "--user", "naïve 日本", "line\nbreak", "x" * 100_000]
    assert home("exec", sandbox.id, "--", "printf", r"%s\0", *words).split("\0")[:-1] == words


def test_user_folder_and_environment(home):
    sandbox = home.create("--env=KEPT=1", "--env=REPLACED=old")
    assert sandbox("id -un; pwd; sudo id -u") == "user\n/home/user\n0\n"
    script = "echo $(id -un) $PWD $HOME $KEPT $REPLACED"
    assert sandbox(script, "--user=root", "--cwd=/tmp", "--env=REPLACED=a=b") == "root /tmp /root 1 a=b\n"


@pytest.mark.lengthy
def test_the_base_template_has_its_tools(sandbox):
    sandbox("for tool in bash sudo git curl python3 pip node npm ps ip; do command -v $tool || exit; done")
    assert sandbox("python3 -c 'import venv, ensurepip; print(1)' && node -p 1+1") == "1\n2\n"


def test_exec_returns_although_a_child_holds_the_pipes(sandbox):
    assert sandbox("(while :; do echo noise >&2; echo >> beat; sleep 0.05; done) & echo done") == "done\n"
    beats = int(sandbox("touch beat; wc -l < beat"))
    wait_for(lambda: int(sandbox("wc -l < beat")) > beats + 2, "the child to write on")


def test_a_timeout_ends_every_descendant(sandbox):
    result = sandbox.attempt("setsid sleep 1001 & sudo sleep 1002 & sleep 1003", f"--timeout={seconds(1)}")
    assert result.returncode == 124
    wait_for(lambda: not is_running(sandbox, "sleep 100[123]"), "the descendants to end")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command(sandbox, number):
    with sandbox.start(
        "trap 'echo caught; exit 3' INT TERM; echo ready; while :; do sleep 0.1; done"
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.stdout.read(), process.wait(seconds(30))) == (b"caught\n", 3)


def test_a_command_ends_with_its_client(sandbox):
    with sandbox.start("trap '' INT TERM HUP; echo ready; sleep 1004") as process:
        process.stdout.readline()
        process.kill()
    wait_for(lambda: not is_running(sandbox, "sleep 1004"), "the command to end")


def test_a_closed_pipe_ends_the_command(sandbox):
    with sandbox.start("exec yes") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(seconds(30)) == 128 + signal.SIGPIPE
    wait_for(lambda: not is_running(sandbox, "yes"), "the command to end")


def test_a_slow_reader_holds_up_its_own_command_only(sandbox):
    with sandbox.start("head -c 8000000 /dev/zero; touch finished") as stalled:
        stalled.stdout.read(1)
        assert sandbox("sleep 1; ls") == ""
        assert len(stalled.stdout.read()) == 7_999_999
    assert sandbox("ls") == "finished\n"


def test_a_detached_command_can_be_listed_read_and_killed(home, sandbox):
    pid = sandbox.detach("echo out; echo err >&2; setsid sleep 1005 & wait")
    wait_for(lambda: is_running(sandbox, "sleep 1005"), "its child")
    (listed,) = home.json("ps", sandbox.id)
    assert (listed["pid"], listed["state"], listed["argv"][0]) == (int(pid), "running", "sh")
    logs = home.attempt("logs", sandbox.id, pid)
    assert (logs.returncode, logs.stdout, logs.stderr) == (0, "out\n", "err\n")

    with home.start("logs", sandbox.id, pid, "--follow", "--offset=2") as follower:
        assert follower.stdout.readline() == b"t\n"
        home("kill", sandbox.id, pid)
        assert follower.wait(seconds(30)) == 0
    assert home.json("ps", sandbox.id)[0]["status"] == 128 + signal.SIGKILL
    wait_for(lambda: not is_running(sandbox, "sleep 1005"), "its child to end")
    assert "no command with pid" in home.refuse("kill", sandbox.id, "99999", "--signal=TERM")


def test_a_detached_command_keeps_a_bounded_tail_and_reports_the_gap(home, sandbox):
    pid = sandbox.detach("head -c 3000000 /dev/zero; echo end")
    wait_for(lambda: home.json("ps", sandbox.id)[0]["state"] == "exited", "it to end with nobody reading")
    logs = home.attempt("logs", sandbox.id, pid)
    assert logs.stdout == "\0" * ((2 << 20) - 4) + "end\n"
    assert f"{3000004 - (2 << 20)} bytes of output are no longer kept" in logs.stderr


@pytest.mark.lengthy
def test_running_out_of_memory_or_processes_is_reported_and_survived(home):
    sandbox = home.create("--memory=256M", "--disk=256M")
    greedy = sandbox.attempt("exec tail /dev/zero")
    assert greedy.returncode == 128 + signal.SIGKILL and "ran out of memory" in greedy.stderr
    assert sandbox("echo alive") == "alive\n"

    forks = sandbox.attempt("mkfifo never; while :; do read word < never & done")
    assert forks.returncode != 0 and "ran out of processes" in forks.stderr
    assert sandbox("echo alive | cat") == "alive\n"
