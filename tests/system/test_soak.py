"""Random operations from many clients, while processes die and the disk fills, held against a model."""

import contextlib
import copy
import json
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.saves import own_objects
from harness.timing import wait_for

CLIENTS, SANDBOXES_EACH, FILES, CHECKPOINTS = 6, 2, "abcd", 3
READ_VOLUME = "mountpoint -q /volume && { [ ! -e /volume/file ] || cat /volume/file; }"
SERVICES = "server", "vault", "dialer"
OPERATIONS = {
    *("create", "remove", "write", "read", "rotate", "fetch"),
    *("pause", "suspend", "resume", "checkpoint", "roll_back", "fork", "crash"),
    *("write_volume", "read_volume", "read_committed", "replace_volume"),
}

# Once the faults have stopped, each operation is tried at least this often, and this share must succeed.
CALM_ATTEMPTS, CALM_RATE = 3, 0.95
# Among the faults, this share of all operations together.
FAULTY_RATE = 0.25
RECOVERY = 10  # seconds after the last fault, in which the server starts again and finds room on its disk


class Unanswered(Exception):
    """The operation failed, and may or may not have taken effect."""


class Tally:
    """The outcomes of the operations that began in one phase of the soak."""

    def __init__(self):
        self.succeeded, self.failures = Counter(), defaultdict(list)

    def attempts(self, name):
        return self.succeeded[name] + len(self.failures[name])

    def rate(self, *names):
        return sum(self.succeeded[name] for name in names) / sum(map(self.attempts, names))

    def __str__(self):
        return ", ".join(
            f"{name} {self.succeeded[name]}/{self.attempts(name)}" for name in sorted(OPERATIONS)
        )


class Model:
    """Of one sandbox: all that each file might hold, now and at each checkpoint."""

    def __init__(self, files=None):
        self.files = copy.deepcopy(files) or defaultdict(lambda: {""})
        self.checkpoints = {}


class VolumeModel:
    """All that a volume's one file might hold: in its writer's copy, and as it was last committed."""

    def __init__(self, name):
        self.name, self.writer = name, None
        self.written, self.committed = {""}, {""}

    def may_be_committed(self):
        self.committed |= self.written

    def is_committed(self):
        self.committed = set(self.written)


class Client:
    def __init__(self, soak, number):
        self.soak, self.random = soak, random.Random(soak.seed + number)
        self.name, self.models, self.tokens = f"CLIENT_{number}", {}, set()
        self.rotate(None)
        self.volume = None
        self.replace_volume(None)

    def do(self, *arguments, **options):
        result = self.soak.home.attempt(*arguments, limit=300, **options)
        if result.returncode != 0:
            raise Unanswered(result.stderr)
        return result.stdout.strip()

    def fresh(self):
        return self.random.randbytes(16).hex()

    def remove_strays(self):
        for stray in self.do("ls", f"--label=owner={self.name}").splitlines()[1:]:
            if (id := stray.split()[0]) not in self.models:
                self.do("rm", id)

    def create(self, _):
        self.remove_strays()
        terms = f"--allow={self.soak.site}", f"--secret={self.name}", f"--label=owner={self.name}"
        volume = self.volume if self.volume and self.volume.writer not in self.models else None
        mount = [f"--volume={volume.name}:/volume"] if volume else []
        self.models[id := self.do("create", "--memory=256M", *terms, *mount)] = Model()
        if volume:
            volume.writer = id

    def commit(self, id, *arguments):
        """For a command that commits the volume, if this sandbox is its writer."""
        output = self.do(*arguments)
        if self.volume and self.volume.writer == id:
            self.volume.is_committed()
        return output

    def writer(self):
        if self.volume.writer not in self.models:
            if len(self.models) == SANDBOXES_EACH:
                self.remove(self.random.choice([*self.models]))
            self.create(None)
        return self.volume.writer

    def write_volume(self, _):
        """Any later operation may commit it, even one that fails."""
        id, text = self.writer(), self.fresh()
        self.volume.written.add(text)
        self.volume.may_be_committed()
        self.do(
            "exec",
            id,
            "--",
            "sh",
            "-c",
            f"cd /volume && printf {text} >new && sync new && mv new file && sync .",
        )
        self.volume.written = {text}

    def read_volume(self, _):
        text = self.do("exec", self.writer(), "--", "sh", "-c", READ_VOLUME)
        assert text in self.volume.written, f"{self.volume.name} has lost a write"

    def read_committed(self, _):
        options = "--memory=256M", f"--volume={self.volume.name}:/volume:ro"
        text = self.do("run", *options, "--", "sh", "-c", READ_VOLUME)
        assert text in self.volume.committed, f"{self.volume.name} has lost a commit"

    def replace_volume(self, _):
        self.volume = None
        for volume in json.loads(self.do("volume", "ls", "--json")):
            if volume["name"].startswith(self.name):
                for id in filter(None, [volume["writer"], *volume["readers"]]):
                    self.models.pop(id, None)
                    self.soak.home.attempt("rm", id, limit=300)
                self.do("volume", "rm", volume["name"])
        self.do("volume", "create", name := f"{self.name}-{self.fresh()}", "--size=64M")
        self.volume = VolumeModel(name)

    def remove(self, id):
        del self.models[id]
        self.commit(id, "rm", id)

    def write(self, id):
        files, name, text = self.models[id].files, self.random.choice(FILES), self.fresh()
        files[name].add(text)
        self.do("file", "write", id, name, input=text)
        files[name] = {text}

    def read(self, id):
        script = f"for name in {' '.join(FILES)}; do printf =; [ ! -e $name ] || cat $name || exit; done"
        found = self.do("exec", id, "--", "sh", "-c", script).split("=")[1:]
        for name, text in zip(FILES, found, strict=True):
            assert text in self.models[id].files[name], f"{id} has lost a write to {name}"
            self.models[id].files[name] = {text}

    def rotate(self, _):
        self.tokens.add(token := self.fresh())
        self.do("secret", "set", self.name, f"--to={self.soak.site}", input=token)
        self.tokens = {token}

    def fetch(self, id):
        path = f"/{self.fresh()}"
        self.do("exec", id, "--", "curl", "-fsm30", f"https://{self.soak.site}{path}")
        (seen,) = (seen for seen in self.soak.server.requests if seen.path == path)
        assert seen.headers["Authorization"].removeprefix("Bearer ") in self.tokens

    def pause(self, id):
        self.do("pause", id)

    def suspend(self, id):
        self.commit(id, "suspend", id)

    def resume(self, id):
        self.do("resume", id)

    def checkpoint(self, id):
        model = self.models[id]
        if len(model.checkpoints) == CHECKPOINTS:
            del model.checkpoints[oldest := next(iter(model.checkpoints))]
            self.do("checkpoints", id, "--rm", oldest)
        model.checkpoints[self.commit(id, "checkpoint", id)] = copy.deepcopy(model.files)

    def roll_back(self, id):
        model = self.models[id]
        checkpoint, files = self.random.choice(list(model.checkpoints.items()))
        for name in FILES:
            model.files[name] |= files[name]
        self.do("rollback", id, checkpoint)
        model.files = copy.deepcopy(files)

    def fork(self, id):
        self.models[self.do("fork", id)] = Model(self.models[id].files)

    def crash(self, id):
        """What follows a checkpoint is lost with the VMM, so the model goes back to one."""
        for process in self.soak.home.processes():
            if id in process.argv and "gateway" not in process.argv:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
        try:
            self.roll_back(id)
        except Unanswered:
            self.remove(id)
            raise

    def step(self):
        id = self.random.choice([*self.models] or [None])
        choices = [self.create] * (len(self.models) < SANDBOXES_EACH)
        choices += [self.replace_volume]
        if self.volume:
            choices += [self.write_volume, self.read_volume] * 2 + [self.read_committed]
        if id:
            choices += [self.write, self.read] * 4 + [self.pause, self.suspend, self.resume]
            choices += [self.fetch, self.rotate, self.checkpoint, self.checkpoint, self.remove]
            choices += [self.fork] * (len(self.models) < SANDBOXES_EACH)
            choices += [self.roll_back, self.roll_back, self.crash] * bool(self.models[id].checkpoints)
        tally = self.soak.tally
        if tally is self.soak.calm:
            choices = [each for each in choices if tally.attempts(each.__name__) < CALM_ATTEMPTS] or choices
        operation = self.random.choice(choices)
        try:
            operation(id)
            tally.succeeded[operation.__name__] += 1
        except Unanswered as failure:
            tally.failures[operation.__name__].append(str(failure))
            assert not any(
                words in str(failure) for words in ("there is no sandbox", "damaged", "no checkpoint")
            )
            time.sleep(0.3)

    def run(self):
        try:
            while not self.soak.over.is_set():
                self.step()
        finally:
            self.soak.over.set()


class Soak:
    def __init__(self, home, server):
        self.home, self.server, self.site = home, server, f"api.test:{server.port}"
        self.seed, self.faults, self.over = random.getrandbits(32), Counter(), threading.Event()
        self.faulty, self.calm = Tally(), Tally()
        self.tally = self.faulty
        self.random = random.Random(self.seed)
        print(f"seed {self.seed}")

    def kill_something(self):
        role = self.random.choice([*SERVICES, "gateway", "launcher", "resizer"])
        if role == "launcher":
            self.home.server.kill()
            self.home.server.wait()
            wait_for(self.serve_again, "a new launcher")
        elif victims := [
            p for p in self.home.processes() + self.home.resizers() if p.argv[1:3] == ["role", role]
        ]:
            with contextlib.suppress(ProcessLookupError):
                self.random.choice(victims).kill()
        self.faults["killed"] += 1

    def serve_again(self):
        """A client may have started one first."""
        self.home.attempt("shutdown")
        with contextlib.suppress(AssertionError):
            self.home.serve()
            return True

    def fill_the_disk(self):
        self.home.fill()
        self.over.wait(self.random.uniform(1, 8))
        (self.home.path / "filler").unlink()
        self.faults["filled"] += 1

    def misbehave(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self.over.wait(self.random.uniform(2, 10)):
            self.random.choice([self.kill_something] * 4 + [self.fill_the_disk])()

    def behave(self, seconds):
        """No process is replaced now, so a leak can grow, and nothing excuses a failure."""
        self.over.wait(RECOVERY)
        self.tally = self.calm
        self.over.wait(seconds)
        wait_for(
            lambda: self.over.is_set() or min(map(self.calm.attempts, OPERATIONS)) >= CALM_ATTEMPTS,
            "every operation to be tried",
            600,
        )


def holdings(home):
    processes = {name: home.role(name) for name in (*SERVICES, "launcher")}
    return (
        {name: process.descriptors() for name, process in processes.items()},
        {name: process.private_memory() for name, process in processes.items()},
    )


@pytest.mark.slow
@pytest.mark.any_vmm
def test_no_acknowledged_write_is_lost_and_nothing_leaks(request, small_disk, https):
    seconds, home = request.config.getoption("--soak") * 60, small_disk("6G")
    home.configure(**home.settings, cache_size="300M")  # so that many resumes have to read pieces
    home.serve()
    soak = Soak(home, https)
    home("run", "--memory=256M", "--", "true")
    footprint, (descriptors, memory) = home.footprint(), holdings(home)
    clients = [Client(soak, number) for number in range(CLIENTS)]

    with ThreadPoolExecutor(CLIENTS) as threads:
        runs = [threads.submit(client.run) for client in clients]
        try:
            soak.misbehave(seconds * 2 / 3)
            soak.behave(seconds / 3)
        finally:
            soak.over.set()
    for run in runs:
        run.result()
    print(f"among {dict(soak.faults)}: {soak.faulty}\nafterwards: {soak.calm}")
    assert soak.faulty.rate(*OPERATIONS) >= FAULTY_RATE
    assert {name: soak.calm.failures[name] for name in OPERATIONS if soak.calm.rate(name) < CALM_RATE} == {}

    for client in clients:
        for id in client.models:
            client.read(id)
            home("audit", id, "--verify")
    home.remove_sandboxes()
    for client in filter(lambda client: client.volume, clients):
        client.volume.is_committed()
        client.read_committed(None)
    if volumes := [volume["name"] for volume in home.json("volume", "ls")]:
        home("volume", "rm", *volumes)
    wait_for(lambda: home.footprint() == footprint, "all that the sandboxes had to go")
    wait_for(lambda: not own_objects(home), "their pieces to be collected", 120)
    wait_for(lambda: holdings(home)[0] == descriptors, "the descriptors to be closed")
    grown = {name: size - memory[name] for name, size in holdings(home)[1].items()}
    print(f"bytes of memory gained: {grown}")
    assert max(grown.values()) < 12 << 20  # the last events, and SQLite's cache
