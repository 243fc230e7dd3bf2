"""What the host's kernel says about processes and files."""

import contextlib
import errno
import glob
import itertools
import os
import random
import signal
import socket
from pathlib import Path

from harness.timing import wait_for


class Process:
    def __init__(self, pid):
        self.pid = pid
        self.proc = Path("/proc") / str(pid)
        lines = (self.proc / "status").read_text().splitlines()
        self.status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
        self.uid = int(self.status["Uid"].split()[0])
        self.parent = int(self.status["PPid"])

    @property
    def argv(self):
        with contextlib.suppress(OSError):
            return (self.proc / "cmdline").read_text().split("\0")[:-1]
        return []

    def namespace(self, kind):
        return os.readlink(self.proc / "ns" / kind)

    def descriptors(self):
        return len(os.listdir(self.proc / "fd"))

    def open_files(self):
        """What each descriptor leads to, by its link in /proc."""
        targets = {}
        for link in (self.proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets[link] = os.readlink(link)
        return targets

    def peak_memory(self):
        return int(Process(self.pid).status["VmHWM"].split()[0]) << 10

    def private_memory(self):
        return int(Process(self.pid).status["RssAnon"].split()[0]) << 10

    def cpu_ticks(self):
        return sum(map(int, (self.proc / "stat").read_text().rpartition(")")[2].split()[11:13]))

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        wait_for(lambda: not self.argv, f"process {self.pid} to end")

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGCONT)

    def memory(self):
        """Every writable mapping, a guest's memory among them, in overlapping pieces."""
        with open(self.proc / "mem", "rb", buffering=0) as memory:
            for line in (self.proc / "maps").read_text().splitlines():
                span, permissions = line.split()[:2]
                start, end = (int(address, 16) for address in span.split("-"))
                is_asan_shadow = end - start > 1 << 36
                if permissions.startswith("rw") and "anon_inode" not in line and not is_asan_shadow:
                    yield from pieces(memory, start, end)


def pieces(file, start, end, size=8 << 20):
    for offset in range(start, end, size):
        yield os.pread(file.fileno(), min(size + 4096, end - offset), offset)


def file_pieces(path):
    """The parts that are not holes."""
    with open(path, "rb") as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield from pieces(file, start, end)


def found_in(haystack, needles):
    return {needle for piece in haystack for needle in needles if needle in piece}


def processes():
    for name in os.listdir("/proc"):
        if name.isdigit():
            with contextlib.suppress(OSError):
                process = Process(int(name))
                if not process.status["State"].startswith("Z"):
                    yield process


def tree(*folders):
    """All that is below them. Unlike Path.rglob(), it bears a server removing things as it looks."""
    walks = (step for folder in folders for step in os.walk(folder))
    return sorted(Path(parent, name) for parent, subfolders, files in walks for name in subfolders + files)


def found_in_files(paths, needles):
    """By path. A file that has gone holds nothing."""
    found = {}
    for path in filter(Path.is_file, paths):
        with contextlib.suppress(FileNotFoundError):
            if inside := found_in(file_pieces(path), needles):
                found[path] = inside
    return found


def cgroups(prefix):
    return sorted(path for depth in ("", "*/") for path in glob.glob(f"/sys/fs/cgroup/{depth}{prefix}*"))


def fill(path):
    """Takes all the space that is left on its filesystem."""
    with open(path, "ab", buffering=0) as file:
        for size in (32 << 20, 1 << 20, 4096):
            try:
                while True:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
            except OSError as error:
                assert error.errno == errno.ENOSPC


# The kernel hands out none of these, and a process goes through them in turn, from a start of its own.
PORTS = map(lambda n: 10000 + n % 20000, itertools.count(random.SystemRandom().randrange(20000)))


def free_port():
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(PORTS))) as probe:
            return probe.getsockname()[1]
