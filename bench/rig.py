"""What the benchmarks share: a home of their own, timing in turns, and the report."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[1] / "build"
AIRLOCK = str(BUILD / "airlock")
COMMAND = ["sh", "-c", "echo hi"]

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

    @contextlib.contextmanager
    def converse(self, *arguments: str) -> Iterator[Callable[[], bytes]]:
        """Gives a function that sends the command an empty line, and returns its answer."""
        with started(
            AIRLOCK,
            *arguments,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        ) as run:

            def ask() -> bytes:
                assert run.stdin and run.stdout
                run.stdin.write(b"\n")
                return run.stdout.readline()

            yield ask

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

    def remove_sandboxes(self) -> None:
        if ids := [sandbox["id"] for sandbox in json.loads(self("ls", "--json"))]:
            self("rm", *ids)


@contextlib.contextmanager
def serving(has_work_filesystem: bool = True, **settings: object) -> Iterator[Home]:
    """A copy of build/home, with that configuration. It has no pool unless that asks for one."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        home = Home(Path(folder))
        home.path.chmod(0o755)
        for name in "images", "firecracker", "vault", "state", "work.xfs":
            if (BUILD / "home" / name).exists():
                how = "--link" if name in ("images", "firecracker") else "--sparse=always"
                subprocess.run(["cp", "-a", how, BUILD / "home" / name, folder], check=True)
        if not has_work_filesystem:  # a plain folder that has files stays in use
            (home.path / "work.xfs").unlink(missing_ok=True)
            (home.path / "state/work/plain").touch()
        (home.path / "config.yaml").write_text(json.dumps({"pool": 0} | settings))
        with started(AIRLOCK, "serve", env=home.environment, stderr=subprocess.DEVNULL) as server:
            wait_for((home.path / "api.sock").exists)
            try:
                yield home
            finally:
                home.remove_sandboxes()
                home("shutdown")
                server.wait()


@contextlib.contextmanager
def started(*argv: object, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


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


def in_turns(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
    """So that all meet the same noise. One more round comes first, to warm the caches."""
    results = [[measure() for measure in contenders.values()] for _ in range(rounds + 1)]
    return {name: [result[i] for result in results[1:]] for i, name in enumerate(contenders)}


def judge(what: str, figure: float, at_most: float | None = None, at_least: float | None = None) -> None:
    verdict = ""
    if at_most is not None:
        verdict = f", target at most {at_most:.3g}: {'met' if figure <= at_most else 'missed'}"
    if at_least is not None:
        verdict = f", target at least {at_least:.3g}: {'met' if figure >= at_least else 'missed'}"
    print(f"  {what} {figure:.2f}{verdict}", flush=True)


def report(title: str, samples: Mapping[str, Sequence[float]], unit: str = "ms", **target: float) -> float:
    """Returns the ratio of the first median to the second. Times are given in seconds."""
    scale = {"ms": 1e3, "us": 1e6}.get(unit, 1)
    print(title)
    for name, values in samples.items():
        median, p99 = statistics.median(values), sorted(values)[len(values) * 99 // 100]
        print(f"  {name:24} median {median * scale:9.2f} {unit}, p99 {p99 * scale:9.2f}, of {len(values)}")
    ours, theirs, *_ = map(statistics.median, samples.values())
    judge("ratio", ours / theirs, **target)
    return ours / theirs


def write_noise(home: Home, sandbox: str, path: str, mebibytes: int) -> None:
    home("exec", sandbox, "--user=root", "--", "python3", "-c", NOISE, path, str(mebibytes))
