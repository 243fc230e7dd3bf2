"""Random operations from many clients, while processes die and the disk fills, held against a model."""

import contextlib
import copy
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import host
from harness.timing import wait_for

CLIENTS, SANDBOXES_EACH, FILES, CHECKPOINTS = 6, 2, "abcd", 3
SERVICES = "server", "vault", "dialer"


class Unanswered(Exception):
    """The operation failed, and may or may not have taken effect."""


class Model:
    """Of one sandbox: all that each file might hold, now and at each checkpoint."""

    def __init__(self, files=None):
        self.files = copy.deepcopy(files) or defaultdict(lambda: {""})
        self.checkpoints = {}


class Client:
    def __init__(self, soak, number):
        self.soak, self.random = soak, random.Random(soak.seed + number)
        self.name, self.models, self.tokens = f"CLIENT_{number}", {}, set()
        self.rotate(None)

    def do(self, *arguments, **options):
        result = self.soak.home.attempt(*arguments, limit=300, **options)
        if result.returncode != 0:
            raise Unanswered(result.stderr)
        return result.stdout.strip()

    def fresh(self):
        return self.random.randbytes(16).hex()

    def create(self, _):
        for stray in self.do("ls", f"--label=owner={self.name}").splitlines()[1:]:
            if (id := stray.split()[0]) not in self.models:
                self.do("rm", id)
        terms = f"--allow={self.soak.site}", f"--secret={self.name}", f"--label=owner={self.name}"
        self.models[self.do("create", "--memory=256M", *terms)] = Model()

    def remove(self, id):
        del self.models[id]
        self.do("rm", id)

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

    def rest(self, id):
        self.do(self.random.choice(["pause", "suspend", "resume"]), id)

    def checkpoint(self, id):
        model = self.models[id]
        if len(model.checkpoints) == CHECKPOINTS:
            del model.checkpoints[oldest := next(iter(model.checkpoints))]
            self.do("checkpoints", id, "--rm", oldest)
        model.checkpoints[self.do("checkpoint", id)] = copy.deepcopy(model.files)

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

    def step(self):
        id = self.random.choice([*self.models] or [None])
        choices = [self.create] * (len(self.models) < SANDBOXES_EACH)
        if id:
            choices += [self.write, self.read] * 4 + [self.rest] * 3
            choices += [self.fetch, self.rotate, self.checkpoint, self.checkpoint, self.remove]
            choices += [self.fork] * (len(self.models) < SANDBOXES_EACH)
            choices += [self.roll_back, self.roll_back, self.crash] * bool(self.models[id].checkpoints)
        operation = self.random.choice(choices)
        try:
            operation(id)
            self.soak.done[operation.__name__] += 1
        except Unanswered as failure:
            self.soak.done["unanswered"] += 1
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
        self.seed, self.done, self.over = random.getrandbits(32), Counter(), threading.Event()
        self.random = random.Random(self.seed)
        print(f"seed {self.seed}")

    def kill_something(self):
        role = self.random.choice([*SERVICES, "gateway", "launcher"])
        if role == "launcher":
            self.home.server.kill()
            self.home.server.wait()
            wait_for(self.serve_again, "a new launcher")
        elif victims := [process for process in self.home.processes() if process.argv[1:3] == ["role", role]]:
            with contextlib.suppress(ProcessLookupError):
                self.random.choice(victims).kill()
        self.done["killed"] += 1

    def serve_again(self):
        """A client may have started one first."""
        self.home.attempt("shutdown")
        with contextlib.suppress(AssertionError):
            self.home.serve()
            return True

    def fill_the_disk(self):
        host.fill(ballast := self.home.path / "ballast")
        self.over.wait(self.random.uniform(1, 8))
        ballast.unlink()
        self.done["filled"] += 1

    def misbehave(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self.over.wait(self.random.uniform(2, 10)):
            self.random.choice([self.kill_something] * 4 + [self.fill_the_disk])()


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
    home.serve()
    soak = Soak(home, https)
    clients = [Client(soak, number) for number in range(CLIENTS)]
    home("run", "--memory=256M", "--", "true")
    footprint, (descriptors, memory) = home.footprint(), holdings(home)

    with ThreadPoolExecutor(CLIENTS) as threads:
        runs = [threads.submit(client.run) for client in clients]
        try:
            soak.misbehave(seconds * 2 / 3)
            soak.over.wait(seconds / 3)  # in which a leak can grow, as no process is replaced
        finally:
            soak.over.set()
    for run in runs:
        run.result()
    print(dict(soak.done))
    assert soak.done["read"] and soak.done["write"]

    for client in clients:
        for id in client.models:
            client.read(id)
            home("audit", id, "--verify")
    home.remove_sandboxes()
    wait_for(lambda: home.footprint() == footprint, "all that the sandboxes had to go")
    wait_for(lambda: holdings(home)[0] == descriptors, "the descriptors to be closed")
    grown = {name: size - memory[name] for name, size in holdings(home)[1].items()}
    print(f"bytes of memory gained: {grown}")
    assert max(grown.values()) < 12 << 20  # the last events, and SQLite's cache
