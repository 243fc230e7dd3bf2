"""What the benchmarks share: a home of their own, and timing in turns."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

BUILD = Path(__file__).resolve().parents[1] / "build"
AIRLOCK = str(BUILD / "airlock")
COMMAND = ["sh", "-c", "echo hi"]
POLICY = {"allow": ["bench.test"], "secrets": ["TOKEN"]}

T = TypeVar("T")

# An emulated guest makes random bytes slowly. No two pages of this are the same, and none compresses.
NOISE = """
import os, sys
block = bytearray(os.urandom(1 << 20))
with open(sys.argv[1], "wb") as file:
    for number in range(int(sys.argv[2])):
        block[::4096] = os.urandom(256)
        block[64::4096] = os.urandom(256)
        file.write(block)
    os.fsync(file.fileno())
"""

# Prints the seconds from before the fork to the first output, or to the end of a command that has none.
TIMER = """use Time::HiRes "time"; $| = 1;
while (<STDIN>) { $start = time; open($out, "-|", @ARGV); <$out>; $took = time - $start;
    close($out) or die; print "$took\\n" }"""


class Api(http.client.HTTPConnection):
    def __init__(self, home: Path) -> None:
        super().__init__("airlock")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(home / "api.sock"))

    def send_json(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        text = None if body is None else json.dumps(body).encode()
        self.request(method, path, text, {"Content-Type": "application/json"})
        answer = self.getresponse()
        if answer.status >= 300:
            raise RuntimeError(answer.read())
        return answer

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.send_json(method, path, body).read() or "null")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.environment = {**os.environ, "AIRLOCK_HOME": str(path)}

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        argv = [AIRLOCK, *arguments]
        return subprocess.check_output(argv, input=stdin, text=True, env=self.environment).strip()

    def time(self, *arguments: str) -> float:
        start = time.perf_counter()
        self(*arguments)
        return time.perf_counter() - start

    def time_first_output(self, *arguments: str) -> float:
        return time_first_output([AIRLOCK, *arguments, "--", *COMMAND], self.environment)

    def api(self) -> Api:
        return Api(self.path)

    def processes(self) -> dict[int, list[str]]:
        """All that run in it, with their arguments."""
        first, found = (self.path / "state").stat().st_uid, {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                uid = int((folder / "status").read_text().partition("\nUid:")[2].split()[0])
                argv = (folder / "cmdline").read_text().split("\0")[:-1]
                is_root_part = argv[:2] == [AIRLOCK, "serve"] or argv[1:3] == ["role", "resizer"]
                if 0 <= uid - first < 16384 or (is_root_part and self.holds(folder)):
                    found[int(folder.name)] = argv
        return found

    def holds(self, process: Path) -> bool:
        return (process / "cwd").samefile(self.path)

    def role(self, name: str) -> int:
        (pid,) = (pid for pid, argv in self.processes().items() if argv[1:3] == ["role", name])
        return pid

    def metrics(self) -> str:
        return self.api().send_json("GET", "/metrics").read().decode()

    def await_spare(self) -> None:
        wait_for(lambda: re.search(r"airlock_spares{.*} [1-9]", self.metrics()))

    def store_secret(self) -> None:
        """The one that POLICY names."""
        self("secret", "set", "TOKEN", "--to=bench.test", stdin="not a real token")

    def remove_sandboxes(self, unless: str = "") -> None:
        rows = (line.split() for line in self("ls").splitlines()[1:])
        if ids := [row[0] for row in rows if unless not in row]:
            self("rm", *ids)


@contextlib.contextmanager
def new_home(
    model: Path = BUILD / "home", has_work_filesystem: bool = True, **settings: object
) -> Iterator[Home]:
    """A copy of `model`, with that configuration. It has no pool unless that asks for one."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        home = Home(Path(folder))
        home.path.chmod(0o755)
        for name in "images", "firecracker", "vault", "state", "work.xfs":
            if (model / name).exists():
                how = "--link" if name in ("images", "firecracker") else "--sparse=always"
                subprocess.run(["cp", "-a", how, model / name, folder], check=True)
        if not has_work_filesystem:  # a plain folder that has files stays in use
            (home.path / "work.xfs").unlink(missing_ok=True)
            (home.path / "state/work/plain").touch()
        (home.path / "config.yaml").write_text(json.dumps({"pool": 0} | settings))
        yield home


@contextlib.contextmanager
def server_of(home: Home) -> Iterator[None]:
    """Leaves its suspended sandboxes in the home."""
    (home.path / "api.sock").unlink(missing_ok=True)
    with started(AIRLOCK, "serve", env=home.environment, stderr=subprocess.DEVNULL) as server:
        wait_for((home.path / "api.sock").exists)
        home.api().call("GET", "/healthz")
        try:
            yield
        finally:
            home.remove_sandboxes(unless="suspended")
            home("shutdown")
            server.wait()


@contextlib.contextmanager
def serving(**settings: Any) -> Iterator[Home]:
    """Takes the arguments of new_home()."""
    with new_home(**settings) as home, server_of(home):
        yield home


@contextlib.contextmanager
def started(*argv: object, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def timer_in(
    place: Sequence[object], command: Sequence[object], **options: Any
) -> Iterator[Callable[[], float]]:
    """Gives a function that times the command, from a Perl process that `place` has started."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with started(*place, "perl", "-e", TIMER, "--", *command, **pipes, **options) as timer:

        def ask() -> float:
            assert timer.stdin and timer.stdout
            timer.stdin.write(b"\n")
            return float(timer.stdout.readline())

        yield ask


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


def time_first_output(argv: Sequence[str], environment: Mapping[str, str] | None = None) -> float:
    start = time.perf_counter()
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as run:
        output = run.stdout.readline() if run.stdout else b""
        elapsed = time.perf_counter() - start
    if (output, run.returncode) != (b"hi\n", 0):
        raise RuntimeError(f"{argv} failed")
    return elapsed


def cpu_seconds(pid: int) -> float:
    """Of all its threads, those that have ended too."""
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid() makes it


def find_tool(name: str) -> str:
    return shutil.which(name, path=f"{BUILD}/tools:{os.defpath}:/usr/sbin") or name


def vmm_process(sandbox: str) -> Path:
    """Its folder in /proc."""
    (cgroup,) = Path("/sys/fs/cgroup").glob(f"**/airlock-*-{sandbox}-vmm/pids.max")
    return Path("/proc", cgroup.with_name("cgroup.procs").read_text().split()[0])


def in_turns(rounds: int, contenders: Mapping[str, Callable[[], T]], warm_ups: int = 1) -> dict[str, list[T]]:
    """So that all meet the same noise. The rounds that warm the caches come first, and are left out."""
    results = [[measure() for measure in contenders.values()] for _ in range(warm_ups + rounds)]
    return {name: [result[i] for result in results[warm_ups:]] for i, name in enumerate(contenders)}


def write_noise(home: Home, sandbox: str, path: str, mebibytes: int) -> None:
    home("exec", sandbox, "--user=root", "--", "python3", "-c", NOISE, path, str(mebibytes))
