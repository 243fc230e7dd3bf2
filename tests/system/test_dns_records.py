"""SRV, TXT and MX lookups, which are the only ones that reach a real name server."""

import json
import socket
import socketserver
import struct
import threading

import pytest

from harness.neighbour import GATEWAY
from harness.servers import CompanyProxy, running
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm

A, MX, TXT, AAAA, SRV, ANY = 1, 15, 16, 28, 33, 255
SERVER_FAILURE, NO_SUCH_NAME, TRUNCATED = 2, 3, 0x200
SERVICE = "_mongodb._tcp.db.test"


def encoded(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".") if label) + b"\0"


ZONE = {
    (SERVICE, SRV): [struct.pack(">HHH", 1, n, 27017) + encoded(f"shard{n}.db.test") for n in range(3)],
    ("db.test", TXT): [b"\x10authSource=admin", b"\x03one\x03t\0o"],
    ("db.test", MX): [b"\0\x0a" + encoded("mail.db.test")],
    ("long.db.test", TXT): [(b"\xc8" + b"x" * 200) * 2 + b"\x0athe middle"] * 2,
    ("_http._tcp.db.test", SRV): [struct.pack(">HHH", 1, 1, 80) + encoded("mirror.db.test")],
}


class Zone(socketserver.ThreadingTCPServer):
    """Answers from ZONE, also on `udp`. It holds back the answer for slow.db.test until `release` is set."""

    class Stream(socketserver.StreamRequestHandler):
        def handle(self):
            reply = self.server.answer(self.rfile.read(int.from_bytes(self.rfile.read(2))), 65535)
            self.wfile.write(len(reply).to_bytes(2) + reply)

    class Datagram(socketserver.DatagramRequestHandler):
        def handle(self):
            self.wfile.write(self.server.answer(self.rfile.read(), 512))

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Stream)
        self.port = self.server_address[1]
        self.udp = socketserver.ThreadingUDPServer(self.server_address, self.Datagram)
        self.udp.answer = self.answer
        self.udp.daemon_threads = True
        self.asked = []
        self.release = threading.Event()

    def answer(self, query, limit):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, kind = ".".join(labels), int.from_bytes(query[at + 1 : at + 3])
        self.asked.append((name, kind))
        if name == "slow.db.test":
            self.release.wait(seconds(60))
        flags = 0x8180 if any(name == known for known, _ in ZONE) else 0x8180 | NO_SUCH_NAME
        records = [
            struct.pack(">HHHIH", 0xC00C, kind, 1, 5, len(data)) + data for data in ZONE.get((name, kind), [])
        ]
        if at + 5 + sum(map(len, records)) > limit:
            flags, records = flags | TRUNCATED, []
        return b"".join(
            [query[:2], struct.pack(">HHHI", flags, 1, len(records), 0), query[12 : at + 5], *records]
        )


# The C library's own resolver, as most clients use it. It asks again over TCP if an answer is truncated.
CLIENT = """
import ctypes, json, sys
def look_up(name, kind):
    answer = ctypes.create_string_buffer(65536)
    length = ctypes.CDLL("libc.so.6").res_query(name.encode(), 1, kind, answer, len(answer))
    raw, records = answer.raw, []
    at = raw.index(0, 12) + 5
    while at < length:
        size = int.from_bytes(raw[at + 10 : at + 12])
        records.append(raw[at + 12 : at + 12 + size].hex())
        at += 12 + size
    return records or raw[3] & 15
print(json.dumps([look_up(*question) for question in QUESTIONS]))
"""


def look_up(guest, *questions):
    """For each question the records, or else the response code."""
    answers = json.loads(guest.python(CLIENT.replace("QUESTIONS", repr(questions))))
    return [list(map(bytes.fromhex, each)) if isinstance(each, list) else each for each in answers]


@pytest.fixture(scope="module")
def served(clone_seed, egress):
    with running(zone := Zone()), running(zone.udp):
        home = clone_seed()
        home.configure(egress={**egress, "resolver": f"127.0.0.1:{zone.port}"})
        home.serve()
        yield home, zone
        home.destroy()


@pytest.fixture
def home(served):
    yield served[0]
    served[0].remove_sandboxes()


@pytest.fixture
def zone(served):
    served[1].asked.clear()
    return served[1]


def test_an_allowed_name_gets_its_records_and_no_other_leaves(home, zone, neighbour):
    sandbox = home.create("--allow=db.test:27017")
    guest = neighbour(sandbox)
    allowed = [(SERVICE, SRV), ("db.test", TXT), ("db.test", MX)]
    assert look_up(guest, *((name.upper(), kind) for name, kind in allowed)) == [ZONE[q] for q in allowed]
    assert look_up(guest, ("_ldap._tcp.db.test", SRV), ("db.test", SRV)) == [NO_SUCH_NAME, 0]
    assert zone.asked == [*allowed, ("_ldap._tcp.db.test", SRV), ("db.test", SRV)]
    logged = sandbox.audit(kind="lookup", verdict="allow")
    assert [record["host"] for record in logged] == [name for name, _ in zone.asked]
    assert (logged[0]["type"], logged[0]["rule"]) == ("SRV", "db.test:27017")

    zone.asked.clear()
    denied = [
        ("other.test", TXT),
        ("_mongodb._tcp.other.test", SRV),
        ("data.db.test", MX),
        (SERVICE, TXT),
        ("_a._b._tcp.db.test", SRV),
    ]
    never_sent = [("db.test", AAAA), ("db.test", ANY), ("_http._tcp.db.test", SRV)]
    assert look_up(guest, *denied, *never_sent) == [0] * 8
    refusals = sandbox.audit(kind="lookup", verdict="deny")
    assert [record["host"] for record in refusals] == [name for name, _ in denied]
    assert "does not allow other.test" in refusals[1]["reason"]

    home("policy", "set", sandbox.id, "-", input="allow: [other.test]")
    assert look_up(guest, ("db.test", TXT)) == [0]
    assert zone.asked == []


def test_lookups_are_paid_for_from_the_budget(home, zone, neighbour, tmp_path):
    (tmp_path / "policy.yaml").write_text("allow: ['*.db.test']\nbudget: {requests: 3, upload: 175}\n")
    sandbox = home.create("--policy", tmp_path / "policy.yaml")
    long_name, other_long_name = "a" * 63 + ".db.test", "b" * 63 + ".db.test"
    names = [long_name, other_long_name, "c.db.test", "d.db.test", "e.db.test"]
    look_up(neighbour(sandbox), *((name, TXT) for name in names))
    assert [name for name, _ in zone.asked] == [long_name, "c.db.test", "d.db.test"]
    reasons = [record["reason"] for record in sandbox.audit(kind="lookup", verdict="deny")]
    assert "budget.upload" in reasons[0] and "budget.requests" in reasons[1]


def test_records_past_the_download_budget_are_withheld(home, zone, neighbour):
    sandbox = home.create_with(allow=["db.test"], budget={"download": 10})
    assert set(look_up(neighbour(sandbox), ("db.test", TXT))) <= {0, SERVER_FAILURE}
    sent, failed, *_ = sandbox.audit(kind="lookup")
    assert sent["verdict"] == "allow" and "budget.download" in failed["error"] and "verdict" not in failed
    assert zone.asked == [("db.test", TXT)]


def test_long_and_slow_answers_hold_up_no_other(home, zone, neighbour):
    sandbox = home.create("--allow=*.db.test")
    guest = neighbour(sandbox)
    assert look_up(guest, ("long.db.test", TXT)) == [ZONE["long.db.test", TXT]]

    slow = struct.pack(">HHHHI", 1, 0x100, 1, 0, 0) + encoded("slow.db.test") + struct.pack(">HH", TXT, 1)
    codes = guest.python(f"""
import socket
with socket.socket(type=socket.SOCK_DGRAM) as client:
    for _ in range(40):
        client.sendto({slow!r}, ("{GATEWAY}", 53))
    print(*(client.recv(512)[3] & 15 for _ in range(8)))
""")
    assert codes.split() == [str(SERVER_FAILURE)] * 8
    ((address,),) = look_up(guest, ("shard0.db.test", A))
    assert socket.inet_ntoa(address).startswith("198.18.")
    zone.release.set()


def test_no_lookup_bypasses_a_company_proxy(own_home, egress, name_server, neighbour):
    with running(CompanyProxy()) as proxy:
        own_home.configure(egress={**egress, "proxy": f"http://127.0.0.1:{proxy.port}"})
        sandbox = own_home.create("--allow=proxied.test")
        assert look_up(neighbour(sandbox), ("proxied.test", TXT)) == [0]
    (record,) = sandbox.audit(kind="lookup")
    assert record["verdict"] == "deny" and "company proxy" in record["reason"]
    assert "proxied.test" not in name_server.asked
