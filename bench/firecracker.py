"""Create, checkpoint, fork and resume on Firecracker, beside its own bare calls.

$FIRECRACKER is a folder with `firecracker` and `jailer`. Where KVM does not work, this runs in the tests'
emulated host.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bare_restore import BareRestore, copy_sparse
from first_output import TERMS, bare_restores, time_bare, time_exec
from report import report
from rig import AIRLOCK, BUILD, COMMAND, POLICY, Home, in_turns, new_home, server_of, started

ROUNDS = 11


class Bare:
    """A guest that keeps running, and a copy of its memory into which each diff is written."""

    def __init__(self, parent: BareRestore, child: BareRestore, stack: contextlib.ExitStack) -> None:
        self.parent, self.child, parent.will_be_saved = parent, child, True
        for name in "memory", "state":
            (child.folder / name).unlink()
            copy_sparse(parent.folder / name, child.folder / name)
        stack.enter_context(parent.prepared(COMMAND))()
        child.disk = parent.folder / "disk"

    def checkpoint(self) -> float:
        self.parent.run(COMMAND)
        files = {
            "snapshot_path": f"{self.child.folder}/state",
            "mem_file_path": f"{self.child.folder}/memory",
        }
        start = time.perf_counter()
        self.parent.call_firecracker("PATCH /vm", state="Paused")
        self.parent.call_firecracker("PUT /snapshot/create", snapshot_type="Diff", **files)
        self.parent.call_firecracker("PATCH /vm", state="Resumed")
        return time.perf_counter() - start

    def fork(self) -> float:
        return self.checkpoint() + time_bare([self.child])

    def resume(self) -> float:
        self.checkpoint()
        return time_bare([self.child])


class Ours:
    def __init__(self, home: Home) -> None:
        self.home, self.sandbox = home, home.api().call("POST", "/v1/sandboxes", {"policy": POLICY})["id"]

    def time_step(self, step: str) -> tuple[float, str]:
        time_exec(self.home.api(), self.sandbox)
        start = time.perf_counter()
        output = self.home(step, self.sandbox)
        return time.perf_counter() - start, output

    def checkpoint(self) -> float:
        return self.time_step("checkpoint")[0]

    def fork(self) -> float:
        elapsed, child = self.time_step("fork")
        elapsed += time_exec(self.home.api(), child)
        self.home("rm", child)
        return elapsed

    def resume(self) -> float:
        self.time_step("suspend")
        return time_exec(self.home.api(), self.sandbox)


def compare(title: str, ours: Callable[[], float], bare: Callable[[], float]) -> None:
    report(title, in_turns(ROUNDS, {"airlock": ours, "Bare calls": bare}), at_most=1.1)


def measure(binaries: Path) -> None:
    with new_home(vmm="firecracker") as home:
        home("setup", f"--firecracker={binaries}")
        with server_of(home), contextlib.ExitStack() as stack:
            home.store_secret()
            parent, child = bare_restores(home, 2, stack)
            compare(
                "Create to first output",
                lambda: home.time_first_output("run", *TERMS),
                lambda: time_bare([child]),
            )
            ours, bare = Ours(home), Bare(parent, child, stack)
            compare("A checkpoint", ours.checkpoint, bare.checkpoint)
            compare("Fork to first output", ours.fork, bare.fork)
            compare("Resume to first output", ours.resume, bare.resume)


def measure_in_emulated_host(binaries: Path) -> None:
    scripts, host = BUILD.parent / "tests/firecracker", BUILD / "emulated-host"
    subprocess.run([scripts / "make-host", host], check=True, stdout=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as work:
        files, image = Path(work, "files"), f"{work}/files.img"
        (files / "build/home").mkdir(parents=True)
        for command in (
            ["cp", "-r", BUILD.parent / "bench", files],
            [
                "cp",
                AIRLOCK,
                f"{AIRLOCK}-guest",
                binaries / "firecracker",
                binaries / "jailer",
                files / "build",
            ],
            ["cp", "-al", BUILD / "home/images", files / "build/home"],
        ):
            subprocess.run(list(map(str, command)), check=True)
        (files / "command").write_text(
            "FIRECRACKER=/files/build python3 bench/firecracker.py here && echo done\n"
        )
        subprocess.run(["mkfs.ext4", "-q", "-d", files, image, "32G"], check=True, stdout=sys.stderr)
        argv = scripts / "boot-host", host, "init=/init", f"file={image}"
        with started(*argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
            for line in (raw.decode().rstrip() for raw in machine.stdout or []):
                if line == "done":
                    return
                print(line, file=sys.stdout if line.startswith("|") else sys.stderr, flush=True)
    sys.exit("The emulated host ended early.")


def main() -> None:
    if not (folder := os.environ.get("FIRECRACKER")):
        print("Firecracker is not measured; give FIRECRACKER=DIR.", file=sys.stderr)
        return
    environment = Home(BUILD / "home").environment
    if (
        sys.argv[1:]
        or b"KVM works" in subprocess.run([AIRLOCK, "doctor"], env=environment, capture_output=True).stdout
    ):
        measure(Path(folder))
    else:
        measure_in_emulated_host(Path(folder))


if __name__ == "__main__":
    main()
