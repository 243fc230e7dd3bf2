"""What a copy leaves out: the host's secrets on the way in, and what the host would run on the way back."""

import hashlib
import os
import struct
import subprocess

import pytest

pytestmark = pytest.mark.any_vmm

GIT = "git -c user.name=Test -c user.email=test@example.com -c protocol.file.allow=always"


def shell(folder, script):
    """On the host."""
    command = ["sh", "-ec", f'git() {{ command {GIT} "$@"; }}\n{script}']
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in files if text.encode() in path.read_bytes())


def cp(home, *arguments, **options):
    """Returns what it said."""
    result = home.attempt("cp", *arguments, **options)
    assert (result.returncode, result.stdout) == (0, ""), result
    return result.stderr


def make_in(sandbox, folder):
    """Puts a folder into the guest just as it is, as if the guest had made it."""
    archive = subprocess.check_output(["tar", "-cC", folder.parent, folder.name])
    sandbox("tar -x", "-i", input=archive, text=False)


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "project", {".gitignore": ".env\nbuild/\n*.log\n", "src/main.c": "", "kept.log": ""})
    shell(tmp_path / "project", "git init -qb main; git add .; git add -f kept.log; git commit -qm first")
    return tmp_path / "project"


def test_ignored_files_and_credentials_stay_out(home, project, tmp_path, token):
    secrets = [
        ".env",
        "new/deep/.env",
        "only/.env",
        "build/key",
        "private",
        "mine.pem",
        "lib/own",
        ".git/store",
    ]
    shell(
        project,
        f"""git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; git submodule -q add ../lib lib
        git commit -qm second; git clone -q --bare . mirror.git
        for config in .git/config .git/modules/lib/config mirror.git/config; do
            git config -f $config remote.origin.url https://me:{token}@example.com/a.git
        done
        git config http.https://example.com/.extraheader 'Authorization: Bearer {token}'
        git config credential.helper '!echo password={token}'
        git config url.https://{token}@example.com/.insteadOf short:
        git config github.token {token}
        git config core.fsmonitor 'touch {tmp_path}/ran'
        git config -f .git/config.worktree http.extraheader {token}
        echo '# was https://{token}@example.com' >>.git/config
        git update-ref -m 'pull https://{token}@example.com/a.git' refs/heads/other HEAD
        echo private >>.git/info/exclude; echo own >>.git/modules/lib/info/exclude""",
    )
    write(project, {**dict.fromkeys(secrets, token), "new/notes": ""})
    write(tmp_path, {"xdg/git/ignore": "*.pem\n"})

    made = home.attempt("create", "--copy=.:app", cwd=project, env={"XDG_CONFIG_HOME": str(tmp_path / "xdg")})
    assert made.returncode == 0 and not (tmp_path / "ran").exists(), made
    assert (
        all(name in made.stderr for name in (".env, ", "build, ", ".git/config, "))
        and token not in made.stderr
    )
    id = made.stdout.strip()

    def guest(script):
        return home("exec", id, "--", "sh", "-c", script)

    assert guest(f"grep -rl {token} app; cd app; git remote get-url origin; git status --short").split(
        "\n"
    ) == [
        "https://example.com/a.git",
        "?? mirror.git/",
        "?? new/",
        "",
    ]

    # Whatever is named goes as it is, but a folder in a repository keeps that repository's rules.
    for name in (".env", ".git/config", "build"):
        assert cp(home, project / name, f"{id}:named/") == ""
    for name in ("new", "only", ".git"):
        assert "left out" in cp(home, project / name, f"{id}:named/")
    assert sorted(guest(f"cd named; grep -rl {token}").split()) == [".env", "build/key", "config"]


def test_a_gitignore_counts_without_a_repository(home, sandbox, tmp_path, token):
    write(tmp_path, {"app/.gitignore": "\ufeff.env\r\n", "app/.env": token, "app/main.c": ""})
    write(tmp_path, {"venv/.gitignore": "# Made by venv\n*\n", "venv/python": ""})
    (tmp_path / "app/.git").mkdir()
    assert "app/.env" in cp(home, tmp_path / "app", f"{sandbox.id}:")
    assert cp(home, tmp_path / "venv", f"{sandbox.id}:") == ""
    assert sandbox("ls -A app").split() == [".git", ".gitignore", "main.c"]
    assert sandbox("ls venv") == "python\n"

    # The guest never saw the real one, and does not replace it.
    sandbox("echo example >app/.env")
    assert "app/.env" in cp(home, f"{sandbox.id}:app", tmp_path)
    assert (tmp_path / "app/.env").read_text() == token


def test_what_a_link_with_an_autorun_name_leads_to_stays(home, sandbox, project):
    write(project, {"env/dev.sh": "# mine", "pkg/README": ""})
    (project / "pkg/.envrc").symlink_to("../env/dev.sh")
    sandbox("mkdir env; echo planted | tee env/dev.sh >env/other.sh")
    assert "dev.sh" in cp(home, f"{sandbox.id}:env", project)
    assert [(project / "env" / name).read_text() for name in ("dev.sh", "other.sh")] == [
        "# mine",
        "planted\n",
    ]


def test_commits_come_back_and_hooks_do_not(home, project, tmp_path):
    ran, url = tmp_path / "ran", "https://me:word@example.com/a.git"
    write(project, {".envrc": "# the user's own"})
    shell(project, f"git remote add origin {url}; git add .; git commit -qm second")
    config = (project / ".git/config").read_text()
    assert (
        "unasked" not in home.attempt("run", "--copy=.:app", "--out=app:.", "--", "true", cwd=project).stderr
    )

    script = f"""cd app; echo new >src/main.c; {GIT} commit -qam third; echo >staged; git add staged
        printf '#!/bin/sh\\ntouch {ran}\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        git config core.fsmonitor 'touch {ran}'"""
    outs = ["--out=app:.", f"--out=app:{tmp_path}/fresh"]
    result = home.attempt("run", "--copy=.:app", *outs, "--", "sh", "-ec", script, cwd=project)
    assert result.returncode == 0 and "unasked: .git/config, .git/hooks/pre-commit;" in result.stderr, result
    assert (project / ".git/config").read_text() == config
    for folder in project, tmp_path / "fresh":
        assert "A  staged" in shell(folder, "git fsck --no-progress; git status --short")
        assert shell(folder, "git commit -qm fourth; git log --format=%s").split()[:2] == ["fourth", "third"]
    assert not ran.exists()


def test_nothing_lands_where_the_host_would_run_it(home, sandbox, project, tmp_path):
    write(project, {"scripts/check": "", "scripts/clean": "", "shared.gitconfig": ""})
    shell(
        project,
        """ln -s ../../scripts/check .git/hooks/pre-push; git config include.path ../shared.gitconfig
        git config core.hooksPath tools/hooks; git config filter.x.clean './scripts/clean %f'""",
    )
    write(tmp_path, {".gitconfig": "[core]\nhooksPath = .team-hooks\n"})

    theirs = tmp_path / "theirs/project"
    theirs.mkdir(parents=True)
    shell(
        theirs,
        """git init -qb main --object-format=sha256 nested; git -C nested commit -q --allow-empty -m nested
        git clone -q --bare nested bare; mkdir -p .git/modules/a; cp -r bare .git/modules/a/b
        mkdir linked; ln -s ../bare linked/.git; ln -s elsewhere tools; ln -s elsewhere .cursor""",
    )
    in_git_dirs = ["hooks/post-checkout", "config.worktree", "commondir", "rebase-merge/git-rebase-todo"]
    in_git_dirs += ["objects/info/alternates", "info/attributes"]
    git_dirs = [".git", "nested/.git", "bare", ".git/modules/a/b", "other/.GIT", "other/git~1"]
    planted = [f"{folder}/{name}" for folder in git_dirs for name in in_git_dirs]
    planted += [
        "pointer/.git",
        "scripts/check",
        "scripts/clean",
        "shared.gitconfig",
        "a/.team-hooks/pre-commit",
    ]
    planted += [".envrc", ".vscode/tasks.json", ".husky/pre-commit", ".claude/settings.json", "a/.hg/hgrc"]
    planted += ["\x1b[2J\u202e/.mcp.json"]
    ordinary = [".bashrc", ".vscode/extensions.json", "config", "hooks/use.js", "scripts/other"]
    write(theirs, dict.fromkeys(planted + ordinary, "# planted"))
    with open(theirs / "bare/config", "a") as config:
        config.write("# planted\n")
    make_in(sandbox, theirs)

    user = {"HOME": str(tmp_path)}
    said = cp(home, f"{sandbox.id}:project", ".", cwd=tmp_path, env=user)
    assert holding(project, "# planted") == ordinary
    assert not any(os.path.lexists(project / name) for name in ("linked/.git", "tools", ".cursor"))
    assert "project/?[2J?/.mcp.json, " in said and " more; " in said and said.count("\n") == 1
    for folder in "nested", "bare", ".git/modules/a/b":
        assert shell(project / folder, "git log --format=%s") == "nested\n"

    # Naming the folder is not enough, and naming the file is.
    for source, destination in ("project/hooks/.", "project/tools/hooks"), ("project/hooks", "project/.git"):
        assert "use.js" in cp(home, f"{sandbox.id}:{source}", destination, cwd=tmp_path)
    assert cp(home, f"{sandbox.id}:project/.git/hooks/post-checkout", project / ".git/hooks") == ""
    assert holding(project, "# planted") == sorted([".git/hooks/post-checkout", *ordinary])

    sandbox("mkdir dotfiles; cp project/.bashrc dotfiles")
    assert ".bashrc" in cp(home, f"{sandbox.id}:dotfiles/.", tmp_path, env=user)
    assert not (tmp_path / ".bashrc").exists()


def test_an_index_that_names_a_hook_stays_out(home, sandbox, project):
    name, before = b".git/hooks/pre-commit", (project / ".git/index").read_bytes()
    blob = bytes.fromhex(shell(project, "git rev-parse HEAD:.gitignore"))
    entry = struct.pack(">24xI12x20sH", 0o100755, blob, len(name)) + name
    index = b"DIRC" + struct.pack(">II", 2, 1) + entry + bytes(8 - len(entry) % 8)
    home(
        "file",
        "write",
        sandbox.id,
        "project/.git/index",
        input=index + hashlib.sha1(index).digest(),
        text=False,
    )
    assert ".git/index" in cp(home, f"{sandbox.id}:project", project.parent)
    assert [path.read_bytes() for path in project.glob(".git/index*")] == [before]


def test_under_sudo_a_copy_is_the_callers(home, sandbox, project, tmp_path, token):
    sudo = {"SUDO_UID": "12345", "SUDO_GID": "23456"}
    write(project, {".env": token})
    (project / "link").symlink_to("../../../project/.env")
    shell(project, "chown -Rh 54321 .")
    assert ".env" in cp(home, project, f"{sandbox.id}:", env=sudo)

    cp(home, f"{sandbox.id}:project", tmp_path / "new/er/back", env=sudo)
    made = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in made} == {(12345, 23456)}
    assert tmp_path / "new/er/back/.git/index" in made and tmp_path.stat().st_uid == 0


def test_a_guest_cannot_choose_what_the_next_copy_takes_in(home, sandbox, project, token):
    secrets = [".env", "src/debug.log", "only/.env", "build/key"]
    write(project, dict.fromkeys(secrets, token))

    def round_trip(script):
        """Returns what the copy back said."""
        cp(home, project, f"{sandbox.id}:.")
        assert sandbox(f"grep -rl {token} project; cd project; {script}") == ""
        return cp(home, f"{sandbox.id}:project", project.parent)

    assert round_trip("mkdir only build; touch only/new build/new; echo '*.o' >>.gitignore") == ""
    assert "no longer ignores" in round_trip("touch .env; git add -f .env")
    assert "only/.env" in round_trip("git init -q only")
    said = round_trip("echo >.gitignore; mkdir -p build; touch .airlock-private build/new")
    assert "build/key" in said and "src/debug.log" in said and "new" not in said.replace(str(project), "")
    round_trip("true")
    assert holding(project, token) == sorted(secrets)

    (project / "build/.airlock-private").unlink()
    cp(home, project, f"{sandbox.id}:.")
    assert sandbox(f"grep -rl {token} project") == "project/build/key\n"
