"""What comes back from a workspace is not trusted."""

import json
import re

import pytest

from harness.workspaces import LINES, Checkout, apply, isolate_git

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

# Makes the guest report the base with further entries, whatever git would say to their names.
FORGE = """
import json, subprocess, sys

def git(*arguments, input=b""):
    return subprocess.check_output(["git", "--git-dir=/var/lib/airlock-workspace", *arguments], input=input)

def store(kind, content):
    name = git("hash-object", "-w", "--literally", "--stdin", "-t", kind, input=content)
    return bytes.fromhex(name.decode())

def store_entry(mode, what):
    return store("tree", encode(what)) if mode == 40000 else store("blob", what.encode())

def encode(entries):
    return b"".join(f"{mode} {name}\\0".encode() + store_entry(mode, what) for mode, name, what in entries)

base, entries = json.loads(sys.argv[1])
print(store("tree", git("cat-file", "tree", base) + encode(entries)).hex())
"""


@pytest.fixture(autouse=True)
def own_git(home, monkeypatch, tmp_path):
    isolate_git(monkeypatch, tmp_path / "home")


@pytest.fixture
def project(tmp_path):
    return Checkout(tmp_path / "around/project", {".gitignore": "secret\nvenv/\n", "a.txt": LINES, "zz": ""})


def replace_git(sandbox, case):
    script = f'#!/bin/sh\ncase "$*" in\n{case};;\n*) exec /usr/bin/git "$@";;\nesac\n'
    sandbox("cat >/usr/local/bin/git; chmod +x /usr/local/bin/git", "-i", "--user=root", input=script)


def forge(sandbox, entries):
    base = sandbox.home.json("inspect", sandbox.id)["workspace"]["base"]
    tree = sandbox.home("exec", sandbox.id, "--", "python3", "-c", FORGE, json.dumps([base, entries])).strip()
    replace_git(sandbox, f"*write-tree) echo {tree}")


def test_nothing_is_written_outside_the_tree_or_into_git(home, project, tmp_path):
    around = Checkout(tmp_path / "around", {"outside/kept": "kept"}, is_repository=False)
    Checkout(project.path / "inner")
    project("ln -s ../outside mine; echo mine >.git/info/exclude")
    sandbox = project.sandbox(home)
    file = [(100644, "planted", "x")]
    hook = [(40000, "hooks", [(100755, "post-checkout", "x")])]
    spellings = [
        ".git",
        ".GIT",
        ".git.",
        ".git ",
        "git~1",
        ".g\u200cit",
        ".git::$INDEX_ALLOCATION",
        "inner/.git",
    ]
    forge(
        sandbox,
        [
            *((40000, name, hook) for name in spellings),
            *(
                (40000, name, file)
                for name in ("..", "a/../..", f"{around.path}/outside", "mine", "x\\..\\..")
            ),
            *(
                (120000, "way", "../outside"),
                (40000, "way", file),
                (120000, "door", ".git"),
                (40000, "door", hook),
            ),
            (40000, "new", [(100644, ".git", "gitdir: ../elsewhere")]),
            (100644, ".airlock-private", ""),
            (160000, "module", ""),
            (100644, "fine", "fine"),
        ],
    )
    before = around.state(with_git=True)
    outcomes = apply(sandbox, "--accept-all", status=3)
    after = around.state(with_git=True)
    assert set(after) - set(before) == {"project/fine", "project/way", "project/door"}
    assert before.items() <= after.items()
    assert all(outcomes[f"{name}/hooks/post-checkout"] == "refused" for name in spellings)

    project("rm fine way door")
    apply(sandbox, "--branch=task", status=3)
    assert project("git fsck --strict --no-dangling; git diff --name-only main task").split() == [
        *("door/hooks/post-checkout", "fine", "way/planted")
    ]


def test_what_tools_run_on_sight_needs_consent(home, project):
    project.write({"venv/lib.py": "", "secret": "mine", "scripts/env.sh": "", "scripts/check": ""})
    project("ln -s scripts/env.sh .envrc; git config core.hooksPath hooks")
    project("mkdir hooks; ln -s ../scripts/check hooks/pre-push")
    sandbox = project.sandbox(home)
    held = [
        *("sub/.envrc", ".vscode/tasks.json", ".husky/pre-commit", ".Claude/settings.json", ".gitattributes"),
        *("hooks/pre-commit", "scripts/env.sh", "scripts/check", "venv/startup.py", "secret", "bare/HEAD"),
    ]
    plain = [".github/workflows/ci.yml", "package.json", ".gitignore"]
    sandbox(
        f"""for name in {" ".join(held + plain)}; do mkdir -p $(dirname $name); echo 'ref: x' >$name; done
        ln -s /etc/passwd out; ln -s ../.git/config sub/config; ln -s ../a.txt sub/near
        git add -A; git commit -qm all"""
    )
    held += ["out", "sub/config"]
    expected = {**dict.fromkeys(held, "held"), **dict.fromkeys([*plain, "sub/near"], "applied")}
    assert apply(sandbox, "--branch=task", status=3).items() >= {**expected, ".gitignore": "held"}.items()
    assert set(project("git log --format= --name-only main..task").split()) == {*plain[:2], "sub/near"}

    before = project.state()
    result = home.attempt("apply", sandbox.id)
    assert result.returncode == 3
    assert {
        path: outcome for outcome, path in re.findall(r"^(\w+) +([^:\n]+)", result.stdout, re.M)
    } == expected
    assert re.search(r"CI workflows: .github/workflows/ci.yml\n.*scripts: package.json\n", result.stderr)
    assert all(project.state().get(name) == before.get(name) for name in held)

    assert apply(sandbox, "--accept=.vscode", "--accept=./out", status=3).items() >= {
        (".vscode/tasks.json", "applied"),
        ("out", "applied"),
        (".husky/pre-commit", "held"),
    }

    # The task's .gitignore no longer has these.
    assert project.sandbox(home)("ls -d secret venv/lib.py 2>/dev/null; true") == ""


def test_the_hosts_git_runs_nothing_that_the_guest_chose(home, project, tmp_path):
    ran = tmp_path / "ran"
    project(
        f"""for key in filter.x.clean filter.x.smudge diff.x.textconv diff.x.command merge.x.driver; do
        git config --global $key 'touch {ran}'; done; git config --global diff.external 'touch {ran}'
        for hook in reference-transaction post-index-change post-commit; do
        printf '#!/bin/sh\\ntouch {ran}\\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done"""
    )
    sandbox = project.sandbox(home)
    sandbox(
        f"""echo '* filter=x diff=x merge=x' >.gitattributes; echo task >>a.txt; git add -A; git commit -qm x
        for folder in .git /var/lib/airlock-workspace; do
            git --git-dir=$folder config core.pager 'touch {ran}'; done
        printf 'more\\r\\n' >>a.txt"""
    )
    project("sed -i 's/^line 1$/mine/' a.txt")
    assert "+task" in home("diff", sandbox.id)
    assert apply(sandbox, "--branch=task", "--accept-all")["a.txt"] == "applied"
    assert apply(sandbox, "--accept-all")["a.txt"] == "merged"
    assert not ran.exists()


def test_a_diff_cannot_drive_the_terminal_and_still_applies(home, project):
    sandbox = project.sandbox(home)
    sandbox(
        r"""printf 'a\033]0;title\007\nb\rc\n\302\233\n\342\200\256\n\351\n' >>a.txt; printf 'dos\r\n' >dos
        echo x >"$(printf 'name\033[2J')"; printf '\0\1' >binary; printf 'é\n' >zz
        git add -A; git commit -qm "$(printf 'message\033[2J')" """
    )
    patch = home("diff", sandbox.id, text=False)
    assert b"# +a\\x1b]0;title\\x07\n" in patch and "\n+é\n".encode() in patch
    outputs = [patch]
    for command in ("diff", "--stat"), ("diff", "--json"), ("apply", "--dry-run"), ("apply", "--branch=task"):
        result = home.attempt(command[0], sandbox.id, command[1], text=False)
        outputs += [result.stdout, result.stderr]
    outputs.append(project("git log task").encode())
    assert not any(
        re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e]", text.decode().replace("\r\n", "")) for text in outputs
    )

    (project.path.parent / "patch").write_bytes(patch)
    project("git apply --whitespace=nowarn ../patch")
    assert apply(sandbox) == {}


def test_a_guest_that_lies_gets_an_error_and_changes_nothing(home, project):
    sandbox = project.sandbox(home)
    sandbox("echo task >>a.txt")
    before = project.state(with_git=True)
    for case, message in [
        ("*write-tree) echo --output=planted;;\n*pack-objects*) true", "malformed"),
        ("*pack-objects*) echo PACK", "cannot read the sandbox's changes"),
        ('*pack-objects*) head -n 2 | /usr/bin/git "$@"', "did not send a file"),
        (r"*' add '*) printf 'broken\033[2J' >&2; exit 1", "cannot compare its files: broken?[2J"),
    ]:
        replace_git(sandbox, case)

        assert message in home.refuse("apply", sandbox.id)
    assert project.state(with_git=True) == before
