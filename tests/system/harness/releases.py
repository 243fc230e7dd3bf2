"""Earlier releases: the homes that they left, and their programs."""

import fcntl
import shutil
import subprocess

import pytest

from harness.home import BUILD, ROOT

RELEASED = ROOT / "tests/system/homes"
LAST_RELEASE = "9435446"  # 0.1.0


def copy_released(release, home):
    shutil.copytree(RELEASED / release, home.path, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "go-rwx", home.path / "vault", home.path / "state"], check=True)


def build_last_release():
    """Returns its program. It is built once, from git's history."""
    source = BUILD / f"release-{LAST_RELEASE}"
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    with open(BUILD / "release.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source / "build/build.ninja").exists():
            archive = shutil.which("git") and subprocess.run(
                [*git, "archive", LAST_RELEASE], capture_output=True
            )
            if not archive or archive.returncode != 0:
                pytest.skip(
                    f"this checkout lacks the last release, {LAST_RELEASE}; run `git fetch --unshallow`"
                )
            source.mkdir(exist_ok=True)
            subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
            options = ["-Doptimization=0", "-Ddebug=false", "-Dwerror=false"]
            subprocess.run(["meson", "setup", *options, "build"], cwd=source, check=True)
        subprocess.run(["nice", "ninja", "-C", source / "build", "airlock", "airlock-guest"], check=True)
    return source / "build/airlock"
