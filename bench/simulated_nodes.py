"""Nodes with no VMs, for fleet_scale.py. They speak the real protocol, and say what a real node has said.

Usage: simulated_nodes.py FOLDER FIRST COUNT. The folder has model.json, key.pem and public.pem.
The nodes share that key. It prints a line once all hold their leases, and ends at the first failure.
"""

import asyncio
import itertools
import json
import random
import resource
import secrets
import socket
import ssl
import struct
import sys
import urllib.request
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Handler = Callable[["Peer", str, Json], Awaitable[Json]]

PREAMBLE = b"\0airlock-fleet 1\n"
LENGTHS = struct.Struct(">II")
RENEWALS_PER_LEASE = 8
ROOM = 64  # times the real node's, so that even a few nodes can take a burst of creates


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Peer(asyncio.Protocol):
    """As src/protocol/peer.h has it. No call here takes long, so a cancellation is ignored."""

    def __init__(self, tasks: asyncio.TaskGroup, handle: Handler) -> None:
        self.tasks, self.handle = tasks, handle
        self.received = bytearray()
        self.numbers = itertools.count(1)
        self.waiting: dict[int, asyncio.Future[Json]] = {}

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        for answer in self.waiting.values():
            if not answer.done():
                answer.set_result({"error": "the connection was lost"})

    def data_received(self, data: bytes) -> None:
        self.received += data
        while len(self.received) >= LENGTHS.size:
            text, attached = LENGTHS.unpack_from(self.received)
            if len(self.received) < (end := LENGTHS.size + text + attached):
                return
            envelope = json.loads(self.received[LENGTHS.size : end - attached])
            del self.received[:end]
            if "call" in envelope:
                self.tasks.create_task(self.answer(envelope))
            elif "cancel" not in envelope:
                self.waiting.pop(envelope["id"]).set_result(envelope)

    def send(self, envelope: Json, attached: bytes = b"") -> None:
        if self.transport.is_closing():
            raise ConnectionError("the control server has hung up")
        text = json.dumps(envelope).encode()
        self.transport.write(LENGTHS.pack(len(text), len(attached)) + text + attached)

    async def answer(self, call: Json) -> None:
        self.send({"id": call["id"], "body": await self.handle(self, call["call"], call["body"])})

    async def call(self, name: str, body: Json, attached: bytes = b"") -> Json:
        number = next(self.numbers)
        answer = self.waiting[number] = asyncio.get_running_loop().create_future()
        self.send({"id": number, "call": name, "body": body}, attached)
        if "error" in (envelope := await answer):
            raise RuntimeError(f"{name}: {envelope['error']}")
        return envelope.get("body") or {}


class Node:
    def __init__(self, name: str, folder: Path, model: Json, tasks: asyncio.TaskGroup) -> None:
        self.name, self.folder, self.model, self.tasks = name, folder, model, tasks
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setblocking(False)
        self.sandboxes: dict[str, Json] = {}
        self.addresses = ""  # the digest of those that it has been sent

    def context(self, side: ssl._SSLMethod, certificate: Path | None = None) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.model["ca"])
        if certificate:
            context.load_cert_chain(certificate, self.folder / "key.pem")
        return context

    def new_peer(self) -> Peer:
        return Peer(self.tasks, self.handle)

    async def connect(self, certificate: Path | None = None) -> Peer:
        connection = socket.create_connection(("127.0.0.1", self.model["port"]))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(PREAMBLE)
        _, peer = await asyncio.get_running_loop().create_connection(
            self.new_peer,
            sock=connection,
            ssl=self.context(ssl.PROTOCOL_TLS_CLIENT, certificate),
            server_hostname="control.airlock.invalid",
        )
        return peer

    async def accept(self, context: ssl.SSLContext) -> None:
        loop = asyncio.get_running_loop()
        while True:
            connection, _ = await loop.sock_accept(self.listener)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if await loop.sock_recv(connection, len(PREAMBLE)) != PREAMBLE:
                raise ConnectionError("the caller is not a control server")
            await loop.connect_accepted_socket(self.new_peer, connection, ssl=context)

    async def join(self) -> None:
        stranger, key = await self.connect(), (self.folder / "public.pem").read_text()
        issued = await stranger.call("enrol", {"token": self.model["secret"], "name": self.name, "key": key})
        stranger.transport.close()
        certificate = self.folder / f"{self.name}.pem"
        certificate.write_text(issued["certificate"])
        self.tasks.create_task(self.accept(self.context(ssl.PROTOCOL_TLS_SERVER, certificate)))
        self.uplink = await self.connect(certificate)
        self.tasks.create_task(self.keep_renewing(await self.renew()))

    def room(self) -> Json:
        real, size, count = (
            self.model["report"]["room"],
            self.model["view"]["description"],
            len(self.sandboxes),
        )
        return {
            **real,
            "capacity": {name: amount * ROOM for name, amount in real["capacity"].items()},
            "promised": {"sandboxes": count}
            | {name: size[name] * count for name in ("cpus", "memory", "disk")},
        }

    async def renew(self) -> float:
        """Gives the seconds until the next."""
        request = {
            "report": self.model["report"] | {"room": self.room()},
            "caches": self.model["caches"],
            "missing": {},
            "addresses": self.addresses,
            "listen": f"127.0.0.1:{self.listener.getsockname()[1]}",
        }
        reply = await self.uplink.call("server.renew", request)
        self.addresses = reply.get("addresses", {}).get("digest", self.addresses)
        return float(reply["lease"]) / 1e6 / RENEWALS_PER_LEASE

    async def keep_renewing(self, interval: float) -> None:
        await asyncio.sleep(random.uniform(0, interval))  # real nodes do not start together
        while True:
            await asyncio.sleep(await self.renew())

    def view(self, id: str, state: str) -> Json:
        real = self.model["view"]
        own = {"id": id, "created": self.sandboxes[id]["created"], "state": state}
        info = real["info"] | {"running": state == "running"}
        return {**real, "description": real["description"] | own, "info": info}

    async def report(self, id: str, *states: str) -> Json:
        """As src/member/sync.c does, with one audit record. Gives the description."""
        sandbox, state, view = self.sandboxes[id], states[-1], self.view(id, states[-1])
        record = f'\x1e{{"time":"{now()}","kind":"lifecycle","state":"{state}"}}\n'.encode()
        start, end = sandbox["shipped"], sandbox["shipped"] + len(record)
        sandbox.update(shipped=end, sequence=sandbox["sequence"] + 1)
        report = {
            "id": id,
            "epoch": 1,
            "sequence": sandbox["sequence"],
            "tenant": view["description"]["tenant"],
            "state": state,
            "events": [{"state": each} for each in states],
            "is_removing": state == "removed",
            "has_vmm": True,
            "has_run": True,
            "releases": False,
            "disk": view["description"]["disk"],
            "suspension": 0,
            "names": [],
            "files": [],
            "volumes": [],
            "view": view,
            "audit": {"from": start, "to": end, "at": 0, "length": len(record), "sizes": [len(record)]},
        }
        if (reply := await self.uplink.call("server.sync", report, record)) != {"shipped": end}:
            raise RuntimeError(f"the report was not committed: {reply}")
        return dict(view["description"])

    async def handle(self, control: Peer, name: str, request: Json) -> Json:
        if name == "create":
            id = secrets.token_hex(6)
            self.sandboxes[id] = {"created": now(), "shipped": 0, "sequence": 0}
            await control.call("admit", {"ticket": request["ticket"], "view": self.view(id, "starting")})
            return {"result": await self.report(id, "running"), "warnings": [], "room": self.room()}
        if name == "remove":
            await self.report(request["sandbox"], "removing", "removed")
            del self.sandboxes[request["sandbox"]]
            return {"room": self.room()}
        if name == "measure":
            return {id: {"usage": self.model["usage"], "transfer": None} for id in request["ids"]}
        raise NotImplementedError(name)


async def main(folder: Path, first: int, count: int) -> None:
    model = json.loads((folder / "model.json").read_text())
    model["secret"], ca_digest = model["token"].removeprefix("airlock-join-").split(".")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    model["ca"] = json.load(direct.open(f"http://127.0.0.1:{model['port']}/v1/fleet/{ca_digest}"))["pem"]
    async with asyncio.TaskGroup() as tasks:
        for number in range(first, first + count):
            await Node(f"simulated-{number}", folder, model, tasks).join()
        print("ready", flush=True)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
