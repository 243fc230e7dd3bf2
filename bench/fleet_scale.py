"""A real control server and PostgreSQL with simulated nodes, beside a tenth of that, and beside pgbench.

Usage: fleet_scale.py [NODES [SANDBOXES [SECONDS]]], as root, after `make images`.

The fleet is measured at a tenth of its size, grown, and measured again. Each node runs ten sandboxes. The
rest are copies of a real suspended one's rows, with its audit log but without the files of its save.
"""

import contextlib
import hashlib
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from fleet_rig import Database, Fleet, can_run, fleet, require_space

from report import report, report_figure
from rig import Api, cpu_seconds, in_turns, started, wait_for

NODES = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
SANDBOXES = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
SECONDS = int(sys.argv[3]) if len(sys.argv) > 3 else 15  # of each turn; a node renews once in 15
RUNNING_PER_NODE = 10
CLIENTS = 16
BYTES_PER_SANDBOX = 6 << 10  # with room to spare
PATH = "/v1/sandboxes"

# Copy number N has the id that copy_id() gives, and is a second younger than the one before it.
# Triggers are off, since each would update the same row of `accounts`. That is done once instead.
COPY = """
SET session_replication_role = replica;
CREATE TEMPORARY TABLE copies AS
SELECT left(md5(n::text), 12) AS id,
    to_char(timestamp '1970-01-01' + n * interval '1 second', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') AS created
FROM generate_series(:first, :last) n;

INSERT INTO sandboxes
SELECT copy.* FROM sandboxes s, copies c, json_populate_record(s, json_build_object(
    'id', c.id, 'family', c.id, 'created', c.created,
    'view', replace(replace(s.view::text, s.id, c.id), s.created, c.created)::json)) copy
WHERE s.id = :'model';

INSERT INTO audit_logs
SELECT copy.* FROM audit_logs l, copies c,
    jsonb_populate_record(l, jsonb_build_object('sandbox', c.id, 'created', c.created)) copy
WHERE l.sandbox = :'model';

INSERT INTO audit_chunks
SELECT c.id, count, hash, lengths, records FROM copies c, audit_chunks WHERE sandbox = :'model';

SELECT add_to_account(s.tenant, ARRAY[n, 0, 0, n * disk, n * suspension, n * length])
FROM sandboxes s JOIN audit_logs ON sandbox = id, (SELECT count(*) AS n FROM copies) each WHERE id = :'model';
"""

MODEL = """
SELECT json_build_object('view', view, 'report', report, 'caches', json_build_object(
    'templates', (SELECT json_agg(t) FROM (SELECT owner, name, tag, digest FROM templates) t),
    'own_stock', report->'own_stock', 'volumes', '[]'::json, 'saves', '[]'::json))
FROM sandboxes, nodes
"""


class Client(Api):
    """Over TCP and with a key, as a fleet's clients are."""

    def __init__(self, port: int, key: str) -> None:
        http.client.HTTPConnection.__init__(self, "127.0.0.1", port)
        self.key = key

    def putrequest(self, *arguments: Any, **options: Any) -> None:
        super().putrequest(*arguments, **options)
        self.putheader("Authorization", f"Bearer {self.key}")

    def create(self) -> str:
        return str(self.call("POST", PATH, {})["id"])

    def remove(self, id: str) -> None:
        self.call("DELETE", f"{PATH}/{id}")

    def time_create(self) -> float:
        start = time.perf_counter()
        id = self.create()
        elapsed = time.perf_counter() - start
        self.remove(id)
        return elapsed

    def time_get(self, path: str, expected: bytes) -> float:
        start = time.perf_counter()
        answer = self.send_json("GET", path).read()
        elapsed = time.perf_counter() - start
        if expected not in answer:
            raise RuntimeError(f"{path} gave {answer[:500]!r}")
        return elapsed


def copy_id(number: int) -> str:
    return hashlib.md5(str(number).encode()).hexdigest()[:12]


def cursor_at(number: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z,", time.gmtime(number))


def family_cpu_seconds(pid: int) -> float:
    """Of a process and its living descendants."""
    children = subprocess.run(["pgrep", f"--parent={pid}"], capture_output=True).stdout.split()
    with contextlib.suppress(OSError):
        return cpu_seconds(pid) + sum(family_cpu_seconds(int(child)) for child in children)
    return 0


class Simulation:
    def __init__(self, ours: Fleet, stack: contextlib.ExitStack) -> None:
        self.fleet, self.stack = ours, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.new_client = partial(Client, ours.port, ours.home("key", "create", "bench"))
        self.nodes = self.copies = 0
        self.running: list[str] = []
        self.simulators: list[int] = []
        self.model = self.observe_real_node()
        for step in (
            ["genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", "key.pem"],
            ["pkey", "-in", "key.pem", "-pubout", "-out", "public.pem"],
        ):
            subprocess.run(["openssl", *step], cwd=self.folder, check=True)

    def observe_real_node(self) -> str:
        """It leaves the fleet its template, and a suspended sandbox, whose id this gives."""
        with self.fleet.node("real"):
            client = self.new_client()
            id = client.create()
            model = json.loads(self.fleet.database.query(MODEL))
            model["usage"] = client.call("GET", f"{PATH}/{id}")["usage"]
            client.call("POST", f"{PATH}/{id}/suspend", {})
            self.fleet.home("node", "drain", "real")
        self.fleet.home("node", "rm", "real")
        model.update(port=self.fleet.port, token=self.fleet.home("node", "token"))
        (self.folder / "model.json").write_text(json.dumps(model))
        return id

    def together(self, work: Callable[[Client, int], list[str]]) -> list[str]:
        def run(number: int) -> list[str]:
            with contextlib.closing(self.new_client()) as client:
                return work(client, number)

        with ThreadPoolExecutor(CLIENTS) as threads:
            return [id for ids in threads.map(run, range(CLIENTS)) for id in ids]

    def grow(self, nodes: int, sandboxes: int) -> None:
        copies, database = sandboxes - nodes * RUNNING_PER_NODE - 1, self.fleet.database
        for first in range(self.copies, copies, 100_000):
            database.query(COPY, model=self.model, first=first, last=min(first + 100_000, copies) - 1)
        program = Path(__file__).with_name("simulated_nodes.py")
        argv = sys.executable, "-B", program, self.folder, self.nodes, nodes - self.nodes
        simulator = self.stack.enter_context(started(*argv, stdout=subprocess.PIPE))
        if not (simulator.stdout and simulator.stdout.readline()):
            raise RuntimeError("the simulated nodes have not joined")
        self.simulators.append(simulator.pid)
        self.nodes, self.copies = nodes, copies
        wait_for(lambda: len(self.fleet.ready_nodes()) == nodes)

        wanted = range(nodes * RUNNING_PER_NODE - len(self.running))
        self.running += self.together(lambda client, i: [client.create() for _ in wanted[i::CLIENTS]])
        database.query("VACUUM ANALYZE; CHECKPOINT")

    def latencies(self) -> dict[str, list[float]]:
        client, copy = self.new_client(), partial(random.randrange, self.copies)
        contenders: dict[str, Callable[[], float]] = {
            "Create": client.time_create,
            "Get a running sandbox": lambda: client.time_get(
                f"{PATH}/{random.choice(self.running)}", b"running"
            ),
            "Get a suspended one": lambda: client.time_get(f"{PATH}/{copy_id(copy())}", b"suspended"),
            "A page of the list": lambda: client.time_get(f"{PATH}?after={cursor_at(copy())}", b'"id"'),
        }
        return in_turns(100 * SECONDS, contenders)

    def cpu(self) -> dict[str, float]:
        return {
            "the control server": family_cpu_seconds(self.fleet.pid),
            "PostgreSQL": family_cpu_seconds(self.fleet.database.pid),
            "clients and simulated nodes": time.process_time() + sum(map(cpu_seconds, self.simulators)),
        }

    def create_rate(self, costs: list[dict[str, float]]) -> float:
        """Adds the CPU time of a create to `costs`."""

        def keep_creating(client: Client) -> Iterator[str]:
            while time.perf_counter() < start + SECONDS:
                yield client.create()

        def remove(client: Client, number: int) -> list[str]:
            for id in ids[number::CLIENTS]:
                client.remove(id)
            return []

        before, start = self.cpu(), time.perf_counter()
        ids = self.together(lambda client, _: list(keep_creating(client)))
        elapsed = time.perf_counter() - start
        costs.append({name: (used - before[name]) / len(ids) for name, used in self.cpu().items()})
        self.together(remove)
        return len(ids) / elapsed


def pgbench_rate(database: Database) -> float:
    output = database.run("pgbench", "--no-vacuum", f"--client={CLIENTS}", f"--time={SECONDS}")
    return float(re.findall(r"^tps = ([\d.]+)", output, re.MULTILINE)[-1])


def throughput(simulation: Simulation) -> None:
    database = simulation.fleet.database
    database.run("pgbench", "--initialize", "--quiet", f"--scale={CLIENTS}")
    database.query("CHECKPOINT")
    costs: list[dict[str, float]] = []
    contenders = {
        "creates": partial(simulation.create_rate, costs),
        "pgbench": partial(pgbench_rate, database),
    }
    report(f"Creates, by {CLIENTS} clients", in_turns(3, contenders), "a second", at_least=1 / 3)
    for name in costs[0]:
        report_figure(
            f"Processor time for each, in {name}", statistics.median(cost[name] for cost in costs[1:]), "s"
        )


def measure(simulation: Simulation) -> None:
    sizes = {}
    for divisor in 10, 1:
        simulation.grow(NODES // divisor, SANDBOXES // divisor)
        sizes[f"Among {SANDBOXES // divisor:,}"] = simulation.latencies()
    for title in next(iter(sizes.values())):
        report(
            f"{title}, among {SANDBOXES:,}",
            {size: samples[title] for size, samples in reversed(sizes.items())},
            at_most=1.3,
        )
    throughput(simulation)


def main() -> None:
    if NODES < 10 or SANDBOXES < 2 * RUNNING_PER_NODE * NODES:
        raise SystemExit(f"Give at least 10 nodes, and {2 * RUNNING_PER_NODE} sandboxes for each.")
    with fleet() as ours, contextlib.ExitStack() as stack:
        require_space(ours.database.folder, (3 << 30) + SANDBOXES * BYTES_PER_SANDBOX)
        measure(Simulation(ours, stack))


if __name__ == "__main__" and can_run():
    main()
