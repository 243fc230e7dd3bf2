"""A checkout goes into a sandbox, and the task's work comes back."""

import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import mcp
from harness.api import Api
from harness.manual import examples, follow
from harness.timing import seconds, wait_for
from harness.workspaces import LINES, Checkout, apply, changed, isolate_git

pytestmark = pytest.mark.any_vmm
lengthy = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def temporary_files(request, monkeypatch, tmp_path):
    if "home" in request.fixturenames:  # its servers are shared, so they start in the usual environment
        request.getfixturevalue("home")
    folder = isolate_git(monkeypatch, tmp_path / "home")
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def project(tmp_path):
    files = {".gitignore": "*.log\nbuild/\n", "a.txt": LINES, "b.txt": LINES.upper(), "src/old.txt": "old\n"}
    return Checkout(tmp_path / "my project", files)


def has_spare(home):
    with Api(home) as api:
        return re.search(r"^airlock_spares\S+ [1-9]", api.open("GET", "/metrics").read().decode(), re.M)


@pytest.mark.also_on_fleet
def test_only_the_tasks_work_is_shown_and_merged_with_newer_edits(home, project):
    project.write({"notes.txt": "mine\n", "run.sh": "", "image.bin": "\0\1", "debug.log": "ignored"})
    project("sed -i 's/^line 1$/before/' a.txt")
    sandbox = project.sandbox(home)
    sandbox(
        "sed -i 's/^line 15$/task/' a.txt; mv b.txt c.txt; rm -r src; chmod +x run.sh; ln -s a.txt link;"
        r"printf '\0\2' >image.bin; echo x >new.log; test ! -e debug.log"
    )
    with Api(home) as api:
        status, diff = api.call("GET", f"/v1/sandboxes/{sandbox.id}/workspace/diff")
    assert (status, diff) == (200, home.json("diff", sandbox.id))
    assert {file["path"]: file["status"] for file in diff["files"]} == {
        **dict.fromkeys(["a.txt", "image.bin", "run.sh"], "modified"),
        **{"c.txt": "renamed", "src/old.txt": "deleted", "link": "added"},
    }
    assert "+task\n" in diff["patch"] and "before" not in diff["patch"]

    project("sed -i 's/^line 30$/after/' a.txt; echo MORE >>b.txt; chmod 600 a.txt")
    outcomes = apply(sandbox)
    assert {path for path in outcomes if outcomes[path] == "merged"} == {"a.txt", "c.txt"}
    assert project["a.txt"] == LINES.replace("line 1\n", "before\n").replace("line 15", "task").replace(
        "line 30", "after"
    )
    assert (project["c.txt"], project["image.bin"]) == (LINES.upper() + "MORE\n", "\0\2")
    assert project("stat -c %a a.txt; readlink link; test -x run.sh") == "600\na.txt\n"
    assert "b.txt" not in project and "src" not in project and "new.log" not in project


@lengthy
def test_the_guest_has_what_git_sees_and_no_credentials(home, project, tmp_path):
    project.write({"config.yml": "password: none\n", "vault.txt": "ciphertext\n"})
    project(
        """echo 'vault.txt filter=git-crypt' >.gitattributes; git add -A; git commit -qm second; git tag v1
        git branch other; git remote add origin https://ada:HUSH@example.com/app.git
        git config http.extraHeader 'Authorization: HUSH'; echo '# HUSH' >.git/hooks/pre-commit
        echo HUSH-undone >undone; git add undone; git commit -qm oops; git reset -q --hard HEAD~
        echo HUSH-stashed >stashed.log; git stash -qa
        echo staged >>a.txt; git add a.txt; echo unstaged >>a.txt; rm b.txt; echo new >'new "file"'
        echo HUSH >>config.yml; git update-index --assume-unchanged config.yml
        echo HUSH >x.log; mkdir build; echo HUSH >build/x; echo HUSH >local; echo local >.git/info/exclude"""
    )
    status = project("git status --short")
    project("echo HUSH >.env; echo HUSH >vault.txt; git init -q --bare mirror; git -C mirror config a.b HUSH")
    project(f"git config filter.git-crypt.clean 'touch {tmp_path}/ran'")
    before = project.state(with_git=True)

    created = home.attempt("create", "--name=w", "--workspace", project.path)
    assert created.returncode == 0 and all(
        name in created.stderr for name in (".env", "config.yml", "vault.txt")
    )
    assert project.state(with_git=True) == before and not (tmp_path / "ran").exists()

    def run(script):
        return home("exec", "w", "--", "sh", "-ec", script)

    assert run("git status --short") == status
    assert run("pwd; git log --format=%s other; git describe --tags; git remote get-url origin").split() == [
        *("/workspace", "second", "first", "v1", "https://example.com/app.git")
    ]
    everything = """git fsck --no-progress; git cat-file --batch-all-objects --batch
        git --git-dir=/var/lib/airlock-workspace cat-file --batch-all-objects --batch
        find . /var/lib/airlock-workspace -type f -exec cat {} +"""
    assert b"HUSH" not in home("exec", "w", "--", "sh", "-ec", everything, text=False)
    assert run("git commit -qam mine; git log -1 --format=%an") == "Ada\n"
    assert home("diff", "w") == ""


@lengthy
@pytest.mark.parametrize(
    ("making", "commits"),
    [
        ("git worktree add -q ../copy", 2),
        ('git clone -q --depth 1 "file://$PWD" ../copy', 1),
        ("git clone -q --shared . ../copy; git -C ../copy checkout -q --detach", 2),
        ('git clone -q --filter=blob:none --sparse "file://$PWD" ../copy', 2),
        (
            "git init -q --object-format=sha256 ../copy; cd ../copy; git commit --allow-empty -qm 1",
            1,
        ),
        ("git init -q ../copy; cp a.txt ../copy", 0),
    ],
    ids=["worktree", "shallow", "borrowed", "partial", "sha256", "no commit"],
)
def test_each_kind_of_repository_goes_in_and_takes_a_branch(home, project, tmp_path, making, commits):
    project(f"echo second >>b.txt; git commit -qam second; {making}")
    copy = Checkout(tmp_path / "copy", is_repository=False)
    sandbox = copy.sandbox(home)
    assert (
        sandbox("git status --short; git rev-list --count --all")
        == f"{copy('git status --short')}{commits}\n"
    )
    sandbox("echo one >one && git add one && git commit -qm one && echo two >two")
    assert apply(sandbox, "--branch=task") == {"one": "applied", "two": "applied"}
    assert copy("git show task:two; git rev-list --count task") == f"two\n{commits + 2}\n"
    assert copy("git diff --name-status task~ task; git fsck --no-dangling") == "A\ttwo\n"


@lengthy
def test_a_plain_folder_and_a_part_of_a_repository(home, project, tmp_path):
    folder = Checkout(
        tmp_path / "plain", {".gitignore": "*.o\n", "x.o": "", "é\n.c": "c\n"}, is_repository=False
    )
    sandbox = folder.sandbox(home)
    sandbox("test ! -e x.o && echo d | tee -a *.c y.o && git init -q inner && echo new >inner/file")
    assert apply(sandbox) == {"é\n.c": "applied", "inner/file": "applied"}
    assert folder["é\n.c"] == "c\nd\n" and "inner/.git" not in folder
    assert "not the top of a git repository" in home.refuse("apply", sandbox.id, "--branch=x")

    project("git update-index --skip-worktree src/old.txt; echo 'src/*.key filter=crypt-ops' >.gitattributes")
    project("echo HUSH >src/old.txt; echo HUSH >src/new.key")
    part = home.create("--workspace", project.path / "src")
    assert part("ls -A; cat old.txt; echo new >new.txt; echo x >x.log") == "old.txt\nold\n"
    assert apply(part, "--branch=part") == {"new.txt": "applied"}
    assert project("git diff --name-only main part") == "src/new.txt\n"


@lengthy
def test_submodules_lfs_and_line_ends(home, project, tmp_path):
    Checkout(tmp_path / "library", {"lib.c": LINES})
    project(
        r"""git lfs install --skip-repo; git submodule -q add ../library vendor/library
        printf '*.big filter=lfs -text\n*.bat text eol=crlf\n' >.gitattributes
        echo large >one.big; echo large >two.big; printf 'a\r\n' >run.bat; git add -A; git commit -qm more"""
    )
    sandbox = project.sandbox(home)
    assert (
        sandbox("git status --short; cat one.big; git -C vendor/library log --format=%s") == "large\nfirst\n"
    )
    sandbox(
        r"""set -e; echo draft >one.big; git commit -qam draft; echo final >one.big; printf 'b\r\n' >>run.bat
        cd vendor/library; echo task >>lib.c; echo new >new.c; git commit -qam inner"""
    )
    names = ["one.big", "run.bat", "vendor/library/lib.c", "vendor/library/new.c"]
    assert apply(sandbox, "--branch=task") == dict.fromkeys(names, "applied")
    assert project("git status --short") == ""
    assert project("git show task~:one.big | git lfs smudge; git show task:one.big").startswith(
        "draft\nversion "
    )
    assert project("git cat-file -s task:run.bat") == "4\n"
    assert project("git rev-parse task:vendor/library") == project("git -C vendor/library rev-parse task")

    assert apply(sandbox) == dict.fromkeys(names, "applied")
    applied = project.state()
    project("git checkout -qf task; git -C vendor/library checkout -qf task")
    assert project.state() == applied and (project["one.big"], project["run.bat"]) == (
        "final\n",
        "a\r\nb\r\n",
    )


@lengthy
def test_a_conflict_loses_nothing(home, project):
    project.write({"image.bin": "\0base", "gone.txt": "base\n", "place/file": "x", "becomes-folder": "x"})
    sandbox = project.sandbox(home)
    sandbox(
        r"""sed -i 's/^line 5$/task/' a.txt; printf '\0task' >image.bin; rm b.txt; echo task >>gone.txt
        echo task >both.txt; mkdir blocked; echo task >blocked/file; echo fine >fine.txt
        rm -r place becomes-folder; echo file >place; mkdir becomes-folder; echo y >becomes-folder/y"""
    )
    project(r"sed -i 's/^line 5$/mine/' a.txt; printf '\0mine' >image.bin; echo mine >>b.txt; rm gone.txt")
    project.write({"both.txt": "mine\n", "blocked": "mine\n"})
    before = project.state()
    foreseen = apply(sandbox, "--dry-run", status=3)
    assert project.state() == before

    outcomes = apply(sandbox, status=3)
    assert outcomes == foreseen
    assert sorted(path for path in outcomes if outcomes[path] == "conflict") == [
        *("a.txt", "b.txt", "blocked/file", "both.txt", "gone.txt", "image.bin")
    ]
    assert "<<<<<<< yours\nmine\n=======\ntask\n>>>>>>> sandbox\n" in project["a.txt"]
    assert (project["image.bin"], project["image.bin~sandbox"]) == ("\0mine", "\0task")
    assert (project["both.txt"], project["both.txt~sandbox"]) == ("mine\n", "task\n")
    assert project["b.txt"].endswith("mine\n") and project["gone.txt"] == "base\ntask\n"
    assert [project[name] for name in ("blocked", "fine.txt", "place", "becomes-folder/y")] == [
        *("mine\n", "fine\n", "file\n", "y\n")
    ]


@lengthy
def test_apply_can_be_repeated_as_the_task_goes_on(home, project):
    sandbox = project.sandbox(home)
    sandbox("seq 20 >new.txt; echo draft >>a.txt; echo draft >draft.txt")
    apply(sandbox)
    assert apply(sandbox) == {}

    project("sed -i 's/^1$/mine/' new.txt")
    reviewed = home.json("diff", sandbox.id)["result"]
    sandbox("sed -i 's/^20$/task/' new.txt; git checkout -q a.txt; rm draft.txt; rm -rf .git")
    assert "have changed since" in home.refuse("apply", sandbox.id, "--result", reviewed)
    assert apply(sandbox) == {"new.txt": "merged", "a.txt": "applied", "draft.txt": "applied"}
    assert project("git status --short; sed -n '1p;$p' new.txt") == "?? new.txt\nmine\ntask\n"

    project("git clean -qf")
    assert apply(sandbox) == {"new.txt": "applied"}


@lengthy
def test_a_branch_has_the_tasks_commits_and_not_the_users_uncommitted_work(home, project):
    project("sed -i 's/^line 1$/mine/' a.txt; echo mine >notes.txt")
    sandbox = project.sandbox(home)
    commit = sandbox(
        """set -e; echo one >one; git add one; git commit -qm 'Add one' --author='Bot <bot@example.com>'
        git rev-parse HEAD; echo unshown >>b.txt; git commit -qm Hide b.txt; git show HEAD~:b.txt >b.txt
        sed -i 's/^line 20$/task/' a.txt"""
    )
    before = project.state(), project["./.git/index"], project("git rev-parse HEAD")
    assert apply(sandbox, "--branch=agent/fix") == {"a.txt": "applied", "one": "applied"}
    assert (project.state(), project["./.git/index"], project("git rev-parse HEAD")) == before
    assert project("git rev-parse agent/fix~2") == commit
    assert project("git diff --name-only main agent/fix") == "a.txt\none\n"
    assert project("git show agent/fix:a.txt") == LINES.replace("line 20", "task")
    assert "already" in home.refuse("apply", sandbox.id, "--branch=agent/fix")
    assert "cannot name a branch" in home.refuse("apply", sandbox.id, "--branch=a..b")


@lengthy
def test_forks_are_compared_and_one_is_applied_elsewhere(home, project, tmp_path):
    sandbox = project.sandbox(home)
    sandbox("echo shared >shared")
    one, two = sandbox.fork("-n2")
    one("echo one >>a.txt")
    two("echo two >>b.txt")
    two.do("suspend")
    assert changed(one, two.id) == {"a.txt": "modified", "b.txt": "modified"}
    assert "2 files changed" in home("diff", two.id, "--stat")

    project.path = project.path.rename(tmp_path / "moved")
    assert "name the folder" in home.refuse("apply", two.id)
    assert apply(two, project.path) == {"b.txt": "applied", "shared": "applied"}


@lengthy
def test_a_template_needs_no_git(home, project, tmp_path):
    project.write({"notes.txt": "mine\n"})
    outside = Checkout(tmp_path / "outside", {"old.txt": "the host's own\n"}, is_repository=False)
    sandbox = project.sandbox(home)
    sandbox(
        f"""echo task | tee -a a.txt notes.txt new.txt x.log; mv b.txt c.txt
        rm -r src; ln -s {outside.path} src
        echo '* filter=x text eol=crlf' >.gitattributes; git init -q inner; echo x >inner/x"""
    )
    with_git = home.json("diff", sandbox.id)
    sandbox("rm /usr/bin/git", "--user=root")
    assert home.json("diff", sandbox.id) == with_git
    with Api(home) as api:
        assert api.call("GET", f"/v1/sandboxes/{sandbox.id}/workspace/diff")[0] == 501

    project.path = project.path.rename(tmp_path / "moved")
    assert apply(sandbox, project.path, status=3)["src"] == "held"
    assert (project["a.txt"], project["c.txt"]) == (LINES + "task\n", LINES.upper())


@lengthy
def test_run_and_mcp_keep_a_sandbox_whose_work_is_not_applied(home, project):
    run = "run", "--workspace", project.path, "--apply", "--", "sh", "-c"
    assert home(*run, "echo new >new") == "applied   new\n"
    assert project["new"] == "new\n" and home.json("ls") == []
    assert home.attempt(*run, "echo half >half; exit 7").returncode == 7
    assert "half" not in project and len(home.json("ls")) == 1
    home.remove_sandboxes()

    for command, kept in ("true", 0), ("echo work >work", 1):
        with mcp.stdio(home, "--workspace", project.path) as client:
            client.ask(mcp.request("initialize", protocolVersion="2025-06-18"))
            answer = client.ask(mcp.call("run_command", command=f"pwd; {command}"))
            assert "/workspace" in mcp.text_of(answer) and client.finish() == 0
        assert len(home.json("ls")) == kept


@lengthy
def test_a_terminal_is_asked_for_consent(home, project):
    sandbox = project.sandbox(home)
    sandbox("echo yes >.envrc; mkdir .husky; echo no >.husky/pre-commit")
    ours, theirs = os.openpty()
    with (
        home.start("apply", sandbox.id, stdin=theirs, stderr=theirs) as process,
        open(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        for answer in b"y\n", b"\n":
            shown = b""
            while not shown.endswith(b"them all: "):
                shown += terminal.read(4096)
            terminal.write(answer)
        assert process.wait(seconds(60)) == 3
    assert ".envrc" in project and ".husky" not in project


@lengthy
def test_a_task_can_neither_hide_a_question_nor_answer_it_when_stdout_is_no_terminal(home, project):
    ours, theirs = os.openpty()
    run = "run", "--workspace", project.path, "--apply", "--", "sh", "-c"
    script = r"echo 1 >.envrc; echo 2 >.mcp.json; printf '\033[8m' >&2"
    with (
        home.start(*run, script, stdin=theirs, stdout=subprocess.DEVNULL, stderr=theirs) as process,
        open(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        shown = b""
        for number, answer in enumerate([b"n\ny\n", b"n\n"], 1):
            while shown.count(b"them all: ") < number:
                shown += terminal.read(4096)
            terminal.write(answer)
        assert process.wait(seconds(60)) == 3
    assert re.search(rb"\x1b\[8m.*\x1b\[0m.*\.envrc needs your consent", shown, re.S)
    assert ".envrc" not in project and ".mcp.json" not in project


@lengthy
def test_files_that_root_applies_belong_to_the_checkouts_owner(home):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # which that owner can reach
        project = Checkout(Path(folder), {"a.txt": LINES})
        project("chown -R 4321:4321 .")
        sandbox = project.sandbox(home)
        sandbox("mkdir deep; echo new >deep/new; echo task >>a.txt")
        assert (
            apply(sandbox, "--branch=task") == apply(sandbox) == {"a.txt": "applied", "deep/new": "applied"}
        )
        assert project("find . ! -user 4321") == ""


@lengthy
def test_a_request_in_json_and_an_interrupted_create(home, project, temporary_files):
    create = "create", "--workspace", project.path
    home(*create, "--request=-", input=json.dumps({"name": "json", "labels": {"a": "b"}}))
    assert home.json("inspect", "json")["workspace"]["source"] == str(project.path)

    subprocess.run(["truncate", "-s", "20G", project.path / "large"], check=True)
    with home.start(*create) as process:
        wait_for(lambda: any(temporary_files.iterdir()), "the hashing")
        process.send_signal(signal.SIGINT)
        assert process.wait(seconds(30)) == 130
    assert len(home.json("ls")) == 1


@lengthy
def test_a_spare_takes_a_workspace_and_a_saved_template_leaves_no_files_in_it(own_home, project):
    own_home.configure(**own_home.settings, pool={"base": 1})
    own_home.serve()
    wait_for(lambda: has_spare(own_home), "a spare", 120)
    sandbox = project.sandbox(own_home)
    assert sandbox("pwd; echo stale >stale") == "/workspace\n"
    own_home("template", "save", "saved", sandbox.id)
    assert changed(project.sandbox(own_home, "--template=saved")) == {}


@lengthy
def test_the_manuals_examples_run(home, tmp_path):
    output = follow(home, tmp_path, *examples("workspaces"), XDG_STATE_HOME=tmp_path / "state")
    assert "+Fixed." in output and "-one way\n+another way" in output
    assert (tmp_path / "app/plan.txt").read_text() == "another way\n"


def test_mistakes_are_explained(home, project):
    assert "cannot make a workspace" in home.refuse("create", "--workspace", project.path / "absent")
    assert "name a project's folder" in home.refuse("create", "--workspace", project.path / "a.txt")
    assert "overlap" in home.refuse("create", "--workspace", project.path, "--volume=cache:/workspace/cache")
    assert "needs --workspace" in home.refuse("run", "--apply", "--", "true")
    assert "lease" in home.refuse("create", "--request=-", input='{"leased": true}')
    assert "malformed" in home.refuse("create", "--request=-", input='{"workspace": {"base": "--all"}}')
    assert "has no workspace" in home.refuse("diff", home.create().id)
