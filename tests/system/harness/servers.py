"""The servers that guests talk to. All are on loopback, and each keeps what it saw."""

import contextlib
import hashlib
import secrets
import select
import socket
import socketserver
import struct
import threading
from dataclasses import dataclass
from email.message import Message

import pytest

from git_server import Handler, LoopbackServer, make_certificate
from harness.timing import seconds


@contextlib.contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def at_port_443(kind, folder, *names):
    """Runs a server for those names, at a loopback address of its own. A home needs its `egress`."""
    certificate = make_certificate(folder, *names)
    address = "127.{}.{}.{}".format(*(1 + secrets.randbelow(254) for _ in range(3)))
    try:
        server = kind(certificate, (address, 443))
    except OSError:
        pytest.skip("something on this host listens on port 443 of every address")
    server.egress = {
        "hosts": dict.fromkeys(names, address),
        "private": [f"{address}/32"],
        "ca_file": str(certificate),
    }
    return running(server)


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes


class Recorder(LoopbackServer):
    def __init__(self, certificate=None, address=("127.0.0.1", 0)):
        super().__init__(RecordingHandler, certificate, address)
        self.connections = 0
        self.requests = []
        self.proceed = threading.Event()
        self.routes = {}  # from a path to a function that takes the handler

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        pass  # several tests break their connections on purpose


class RecordingHandler(Handler):
    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def serve(self):
        if self.path == "/early":
            self.close_connection = True
            return self.reply(413, b"too much", {"Connection": "close"})
        if self.path == "/accepted":
            self.reply(202)
        body = self.read_body()
        self.server.requests.append(Seen(self.command, self.path, self.headers, body))
        route, _, argument = self.path.partition("?")
        if route in self.server.routes:
            self.server.routes[route](self)
        elif route == "/digest":
            self.reply(200, hashlib.sha256(body).hexdigest().encode())
        elif route == "/redirect":
            self.reply(302, headers={"Location": argument})
        elif route == "/events":
            self.send_events()
        elif route == "/upgrade":
            self.upgrade(argument)
        elif route == "/drop":
            self.close_connection = True
        elif route != "/accepted":
            self.reply(200, b"hello\n")

    def send_events(self):
        """With no length, so the body ends when the connection does."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nfirst\n")
        self.server.proceed.wait(seconds(60))
        self.wfile.write(b"second\n")
        self.close_connection = True

    def upgrade(self, protocol):
        self.wfile.write(f"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n".encode())
        self.wfile.write(self.rfile.readline().upper())
        self.close_connection = True


class Greeter(socketserver.ThreadingTCPServer):
    """Not HTTP: speaks first, and answers only after the client's half-close."""

    daemon_threads = True

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.connections += 1
            self.wfile.write(b"220 ready\n")
            self.wfile.write(self.rfile.read()[::-1])

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port = self.server_address[1]
        self.connections = 0


class NameServer(socketserver.UDPServer):
    """Knows one name. The dialer is pointed here, so no test's lookup leaves the machine."""

    KNOWN = "resolved.test"

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, endpoint = self.request
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            name, question = ".".join(labels), query[12 : at + 5]
            self.server.asked.append(name)

            known = name == NameServer.KNOWN
            answers = int(known and question.endswith(b"\0\1\0\1"))
            header = query[:2] + struct.pack(">HHHI", 0x8180 if known else 0x8183, 1, answers, 0)
            record = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton("127.0.0.1")
            endpoint.sendto(header + question + record * answers, self.client_address)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port = self.server_address[1]
        self.asked = []


class CompanyProxy(LoopbackServer):
    """Takes CONNECT to any name, and leads it to loopback."""

    class Handler(Handler):
        def do_CONNECT(self):
            self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
            self.close_connection = True
            if self.path.startswith("blocked."):
                return self.reply(403)
            with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
                greeting = upstream.recv(100) if select.select([upstream], [], [], 0.2)[0] else b""
                self.wfile.write(b"HTTP/1.0 200 Connected\r\n\r\n" + greeting)
                ends = {self.connection: upstream, upstream: self.connection}
                while ends:
                    source = select.select(list(ends), [], [])[0][0]
                    if data := source.recv(65536):
                        ends[source].sendall(data)
                    else:
                        ends.pop(source).shutdown(socket.SHUT_WR)

    def __init__(self):
        super().__init__(self.Handler, None)
        self.asked = []
