"""A real S3 server that checks signatures, and a proxy in front of it that injects faults.

def test_something(own_home, bucket):
    bucket.attach(own_home)  # sets `store` and `s3`, and serves with the keys
    bucket.proxy.fault = answer(503, "SlowDown")
"""

import contextlib
import http.client
import os
import secrets
import socket
import struct
import sys
import threading
from dataclasses import dataclass
from email.message import Message

import pytest

from git_server import Handler, LoopbackServer
from harness.peers import PEERS, seaweedfs
from harness.servers import running
from harness.timing import seconds, wait_for

BUCKET = "saves"
REGION = "eu-west-1"
OBJECTS = "airlock/objects/"


def isolate_from_aws():
    """No test may find this machine's own credentials, or ask its cloud for any."""
    for name in list(os.environ):
        if name.startswith("AWS_"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_EC2_METADATA_SERVICE_ENDPOINT="http://127.0.0.1:1",
        AWS_ENDPOINT_URL_STS="http://127.0.0.1:1",
        AWS_SHARED_CREDENTIALS_FILE="/nonexistent/credentials",
        AWS_CONFIG_FILE="/nonexistent/config",
    )


class S3Server:
    def __init__(self, port, key_id, key):
        sys.path.append(str(PEERS / "aws"))
        try:
            import boto3
            from botocore.config import Config
        finally:
            sys.path.pop()
        self.port, self.key_id, self.key = port, key_id, key
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{port}",
            region_name=REGION,
            aws_access_key_id=key_id,
            aws_secret_access_key=key,
            config=Config(proxies={}),
        )

    def is_ready(self):
        with contextlib.suppress(self.client.exceptions.ClientError):
            self.client.create_bucket(Bucket=BUCKET)
        with contextlib.suppress(self.client.exceptions.ClientError):
            return self.client.put_object(Bucket=BUCKET, Key="ready", Body=os.urandom(1 << 16))

    @classmethod
    @contextlib.contextmanager
    def started(cls, folder):
        if not (PEERS / "seaweedfs").exists():
            pytest.skip("SeaweedFS comes from conda-forge; install micromamba, and run `make test-full`")
        folder.mkdir()
        key_id, key = "AKID" + secrets.token_hex(8).upper(), secrets.token_urlsafe(30)
        with seaweedfs(folder, None, key_id, key) as port:
            server = cls(port, key_id, key)
            wait_for(server.is_ready, "SeaweedFS to take objects", 120)
            yield server


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    size: int

    @property
    def is_for_object(self):
        """And not for a home's label, or a listing."""
        return OBJECTS in self.path and "/home-" not in self.path


class FaultProxy(LoopbackServer):
    """Passes requests on unchanged. While `fault` is set, that function gets each request instead."""

    class Handler(Handler):
        def serve(self):
            self.body = self.read_body()
            if len(self.body) < int(self.headers["Content-Length"] or 0):
                return self.cut()
            self.seen = Seen(self.command, self.path, self.headers, len(self.body))
            self.server.requests.append(self.seen)
            (self.server.fault or pass_on)(self)

        do_GET = do_PUT = do_DELETE = serve

        def ask_upstream(self):
            """Returns the status, the body and the headers."""
            with contextlib.closing(
                http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            ) as upstream:
                upstream.request(self.command, self.path, self.body, dict(self.headers))
                response = upstream.getresponse()
                kept = {name: value for name in ("Content-Range",) if (value := response.getheader(name))}
                return response.status, response.read(), kept

        def cut(self):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True

    def __init__(self, upstream, certificate=None):
        super().__init__(self.Handler, certificate)
        self.upstream = upstream
        self.fault = None
        self.requests = []
        self.connections = 0
        self.proceed = threading.Event()

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        pass  # connections are broken on purpose


def pass_on(request):
    request.reply(*request.ask_upstream())


def answer(status, code, headers=None):
    body = f"<?xml version='1.0'?>\n<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
    return lambda request: request.reply(status, body, headers)


def drop(request):
    request.cut()


def drop_answer(request):
    """The request takes effect, and its sender never hears of that."""
    request.ask_upstream()
    request.cut()


def cut_answer(request):
    status, body, headers = request.ask_upstream()
    request.reply(status, body[: len(body) // 2], headers | {"Content-Length": str(len(body))})
    request.cut()


def hold(request):
    """Until the proxy's `proceed` is set."""
    request.server.proceed.wait(seconds(300))
    pass_on(request)


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :] if data else data


def damage_request(request):
    request.body = flip(request.body)
    pass_on(request)


def damage_answer(request):
    status, body, headers = request.ask_upstream()
    request.reply(status, flip(body), headers)


def only(method, fault, times=None, after=0):
    """Limits a fault to requests for objects by that method: to so many, after letting some through."""
    lock, count = threading.Lock(), 0

    def limited(request):
        nonlocal count
        if request.command != method or not request.seen.is_for_object:
            return pass_on(request)
        with lock:
            count += 1
            is_hit = after < count and (times is None or count <= after + times)
        return (fault if is_hit else pass_on)(request)

    return limited


class Bucket:
    """A prefix of its own in the server's one bucket, since each bucket costs SeaweedFS several volumes."""

    def __init__(self, server, proxy):
        self.server, self.proxy = server, proxy
        self.prefix = secrets.token_hex(8)
        self.store = f"s3://{BUCKET}/{self.prefix}"
        self.endpoint = f"http://127.0.0.1:{proxy.port}"
        self.settings = {"store": self.store, "s3": {"endpoint": self.endpoint, "region": REGION}}
        self.variables = {"AWS_ACCESS_KEY_ID": server.key_id, "AWS_SECRET_ACCESS_KEY": server.key}

    @classmethod
    @contextlib.contextmanager
    def behind_proxy(cls, server, certificate=None):
        with running(FaultProxy(server.port, certificate)) as proxy:
            bucket = cls(server, proxy)
            try:
                yield bucket
            finally:
                proxy.proceed.set()
                for name in bucket.names():
                    bucket.remove(name)

    def attach(self, home, **settings):
        home.configure(**home.settings | self.settings | settings)
        home.serve(env=self.variables)

    def key(self, name):
        return {"Bucket": BUCKET, "Key": f"{self.prefix}/{OBJECTS}{name}"}

    def names(self):
        """The size of all that is under the prefix, by name."""
        pages = self.server.client.get_paginator("list_objects_v2").paginate(
            Bucket=BUCKET, Prefix=f"{self.prefix}/"
        )
        return {
            item["Key"].removeprefix(f"{self.prefix}/{OBJECTS}"): item["Size"]
            for page in pages
            for item in page.get("Contents", [])
        }

    def objects(self):
        """The same, without the homes' labels."""
        return {name: size for name, size in self.names().items() if not name.startswith("home-")}

    def read(self, name):
        return self.server.client.get_object(**self.key(name))["Body"].read()

    def write(self, name, data):
        self.server.client.put_object(**self.key(name), Body=data)

    def remove(self, name):
        self.server.client.delete_object(**self.key(name))
