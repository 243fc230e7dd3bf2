"""`airlock cp` into a guest and out of it, beside tar over the guest's network.

Usage: copies.py [ROUNDS [MIB [FILES]]].
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from report import report
from rig import AIRLOCK, BUILD, Home, in_turns, serving, started

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
MIB = int(sys.argv[2]) if len(sys.argv) > 2 else 1024
FILES = int(sys.argv[3]) if len(sys.argv) > 3 else 50_000


def make_large(folder: Path) -> None:
    with open(folder / "large", "wb") as file:
        for _ in range(MIB):
            file.write(os.urandom(1 << 20))


def make_small(folder: Path) -> None:
    for number in range(FILES):
        (parent := folder / str(number // 100)).mkdir(exist_ok=True)
        (parent / f"{number}.txt").write_text(os.urandom(512).hex())


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Copier:
    """Each way copies `data` on the host into a new sandbox, and from there to `back`."""

    def __init__(self, home: Home, listener: socket.socket, folder: Path) -> None:
        self.home, self.listener, self.data, self.back = home, listener, folder / "data", folder / "back"
        self.port = listener.getsockname()[1]

    def by_cp(self, sandbox: str) -> tuple[float, float]:
        inward = self.home.time("cp", str(self.data), f"{sandbox}:data")
        return inward, self.home.time("cp", f"{sandbox}:data", str(self.back))

    def time_tar(self, sandbox: str, in_guest: str, *on_host: object) -> float:
        start, script = time.perf_counter(), f"exec 3<>/dev/tcp/bench.test/{self.port}; echo >&3; {in_guest}"
        with started(
            AIRLOCK, "exec", sandbox, "--", "bash", "-c", script, env=self.home.environment
        ) as guest:
            with self.listener.accept()[0] as peer:
                peer.recv(1)  # the gateway would hold up a connection whose client says nothing
                subprocess.run(
                    ["tar", *map(str, on_host)], stdin=peer.fileno(), stdout=peer.fileno(), check=True
                )
            if guest.wait() != 0:
                raise RuntimeError("tar failed in the guest")
        return time.perf_counter() - start

    def by_tar(self, sandbox: str) -> tuple[float, float]:
        self.back.mkdir()
        inward = self.time_tar(sandbox, "tar -x <&3", "-cC", self.data.parent, "data")
        return inward, self.time_tar(sandbox, "tar -c data >&3", "-xC", self.back)

    def measure(self, way: Callable[[str], tuple[float, float]]) -> tuple[float, float]:
        rule = f"{{host: 'bench.test:{self.port}', inspect: false}}"
        times = way(self.home("create", f"--allow={rule}"))
        self.home.remove_sandboxes()
        if size_of(self.back) != size_of(self.data):
            raise RuntimeError("the copy is not whole")
        shutil.rmtree(self.back)
        return times


def main() -> None:
    egress = {"hosts": {"bench.test": "127.0.0.1"}, "private": ["127.0.0.1/32"]}
    with serving(egress=egress) as home, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        for what, make in (f"{MIB:,} MiB", make_large), (f"{FILES:,} small files", make_small):
            with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as name:
                copier = Copier(home, listener, Path(name))
                copier.data.mkdir()
                make(copier.data)
                ways = {"cp": copier.by_cp, "tar": copier.by_tar}
                both = in_turns(
                    ROUNDS, {n: partial(copier.measure, way) for n, way in ways.items()}, warm_ups=0
                )
            for i, direction in enumerate(["into", "out of"]):
                times = {way: [pair[i] for pair in pairs] for way, pairs in both.items()}
                report(f"`cp` of {what} {direction} a guest", times, at_most=1)


if __name__ == "__main__":
    main()
