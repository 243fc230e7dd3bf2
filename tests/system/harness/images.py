"""Container images, made by hand, and a real registry to pull them from."""

import base64
import contextlib
import gzip
import hashlib
import http.client
import io
import json
import os
import platform
import socket
import subprocess
import tarfile
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import zstandard

from git_server import Handler, LoopbackServer
from harness import host
from harness.home import BUILD
from harness.timing import wait_for

TOOLS = BUILD / "tools"
ARCHITECTURE, FOREIGN = ("arm64", "amd64") if platform.machine() == "aarch64" else ("amd64", "arm64")
OCI = "application/vnd.oci.image."
CODINGS = {"": bytes, "+gzip": lambda data: gzip.compress(data, 1), "+zstd": zstandard.compress}


def keep_from_docker_hub():
    """A mirror that is malformed makes the CLI refuse a name with no host, before it connects to anything."""
    os.environ["AIRLOCK_REGISTRY"] = "none in tests"
    os.environ.pop("DOCKER_AUTH_CONFIG", None)


def entry(name, content=b"", **fields):
    """A file, unless `type` says otherwise or the name ends with a slash."""
    info = tarfile.TarInfo(name)
    info.mtime, info.size = 1_600_000_000 + len(name), len(content)
    info.type, info.mode = (tarfile.DIRTYPE, 0o755) if name.endswith("/") else (tarfile.REGTYPE, 0o644)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def link(name, target, type=tarfile.SYMTYPE):
    return entry(name, type=type, linkname=target, mode=0o777)


def program(name, source):
    return entry(name, Path(source).read_bytes(), mode=0o755)


def layer(*entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, content)
    return stream.getvalue()


def busybox():
    """A small system, with the user `app`."""
    applets = "sh cat echo id ls mkdir pwd rm sleep stat test touch wget httpd find sort chmod ln head"
    return layer(
        entry("bin/"),
        program("bin/busybox", TOOLS / "busybox"),
        program("bin/survey", TOOLS / "survey"),
        *(link(f"bin/{applet}", "busybox") for applet in applets.split()),
        entry("etc/"),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1200:1300::/srv:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\napp:x:1300:\nstaff:x:50:\n"),
        entry("tmp/", mode=0o1777),
    )


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Image:
    """Its layers are compressed in each way in turn."""

    def __init__(self, *layers, codings=("+gzip", "+zstd", ""), architecture=ARCHITECTURE, **config):
        self.blobs, self.manifests, self.layers = {}, {}, layers
        rootfs = {"type": "layers", "diff_ids": [digest(each) for each in layers]}
        self.platform = {"os": "linux", "architecture": architecture}
        self.config = json.dumps({**self.platform, "config": config, "rootfs": rootfs}).encode()
        coded = [(codings[number % len(codings)], each) for number, each in enumerate(layers)]
        self.parts = [
            self.add(self.blobs, "layer.v1.tar" + coding, CODINGS[coding](each)) for coding, each in coded
        ]
        self.top = self.add_manifest(
            "manifest", config=self.add(self.blobs, "config.v1+json", self.config), layers=self.parts
        )

    @staticmethod
    def add(shelf, kind, data):
        shelf[digest(data)] = data
        return {"mediaType": OCI + kind, "digest": digest(data), "size": len(data)}

    def add_manifest(self, kind, **fields):
        document = {"schemaVersion": 2, "mediaType": f"{OCI}{kind}.v1+json", **fields}
        return self.add(self.manifests, f"{kind}.v1+json", json.dumps(document).encode())

    def beside_a_foreign_one(self):
        foreign = Image(layer(entry("foreign")), architecture=FOREIGN)
        self.blobs.update(foreign.blobs)
        self.manifests.update(foreign.manifests)
        self.top = self.add_manifest(
            "index", manifests=[{**each.top, "platform": each.platform} for each in (foreign, self)]
        )
        return self

    def write_layout(self, folder):
        (folder / "blobs/sha256").mkdir(parents=True)
        for name, data in {**self.blobs, **self.manifests}.items():
            (folder / "blobs" / name.replace(":", "/")).write_bytes(data)
        tagged = {**self.top, "annotations": {"org.opencontainers.image.ref.name": "latest"}}
        (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [tagged]}))
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return f"oci:{folder}"

    def write_docker_archive(self, path):
        """As `docker save` does, which makes a link of a layer that it has written already."""
        names = [f"{number}/layer.tar" for number in range(len(self.layers))]
        members = [
            link(name, f"../{names[self.layers.index(data)]}")
            if data in self.layers[:number]
            else entry(name, data)
            for number, (name, data) in enumerate(zip(names, self.layers, strict=True))
        ]
        manifest = [{"Config": "config.json", "RepoTags": ["app:1"], "Layers": names}]
        path.write_bytes(
            layer(
                *members,
                entry("config.json", self.config),
                entry("manifest.json", json.dumps(manifest).encode()),
            )
        )
        return f"docker-archive:{path}"


class Feature(Image):
    """A dev container's feature, as its specification's CLI publishes one."""

    def __init__(self, install, **metadata):
        self.blobs, self.manifests = {}, {}
        self.archive = layer(
            entry("./"),
            entry("./devcontainer-feature.json", json.dumps(metadata).encode()),
            entry("./install.sh", f"#!/bin/sh\n{install}\n".encode()),
        )
        kind = "application/vnd.devcontainers"
        self.top = self.add_manifest(
            "manifest",
            config={**self.add(self.blobs, "", b"{}"), "mediaType": kind},
            layers=[{**self.add(self.blobs, "", self.archive), "mediaType": f"{kind}.layer.v1+tar"}],
        )


def unpadded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(
        b"="
    )


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


class TokenService(LoopbackServer):
    """Signs whatever scope is asked for, for one user, who has a password and an identity token."""

    IDENTITY_TOKEN = "refresh+me/="

    class Handler(Handler):
        def do_GET(self):
            if self.headers["Authorization"] != basic(self.server.credentials):
                return self.reply(401)
            _, name, actions = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")
            self.reply(200, json.dumps({"token": self.server.sign(name, actions.split(","))}).encode())

        def do_POST(self):
            form = {name: value for name, (value,) in parse_qs(self.read_body().decode()).items()}
            _, name, actions = form.pop("scope").split(":")
            wanted = {"grant_type": "refresh_token", "refresh_token": self.server.IDENTITY_TOKEN}
            if form != {**wanted, "service": "registry", "client_id": "airlock"}:
                return self.reply(400)
            self.reply(200, json.dumps({"access_token": self.server.sign(name, actions.split(","))}).encode())

    def __init__(self, folder, credentials, certificate):
        super().__init__(self.Handler, certificate)
        self.credentials, self.key, self.root = credentials, folder / "token.key", folder / "token.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tokens -days 1"
        subprocess.run(
            [*request.split(), "-keyout", self.key, "-out", self.root], check=True, stderr=subprocess.DEVNULL
        )

    def sign(self, name, actions):
        now = int(time.time())
        header = {"typ": "JWT", "alg": "RS256", "x5c": ["".join(self.root.read_text().splitlines()[1:-1])]}
        access = [{"type": "repository", "name": name, "actions": actions}]
        claims = {
            "iss": "tests",
            "aud": "registry",
            "sub": "user",
            "nbf": now - 60,
            "exp": now + 3600,
            "access": access,
        }
        signed = unpadded(header) + b"." + unpadded(claims)
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key], input=signed)
        return (signed + b"." + unpadded(signature)).decode()


class Registry:
    """Debian's docker-registry, on loopback."""

    def __init__(self, port, authorization, context):
        self.port, self.authorization, self.context = port, authorization, context

    def request(self, method, path, body=None, content_type="application/octet-stream"):
        connection = http.client.HTTPConnection("localhost", self.port)
        if self.context:
            connection = http.client.HTTPSConnection("localhost", self.port, context=self.context)
        with contextlib.closing(connection):
            connection.request(
                method, path, body, {"Authorization": self.authorization, "Content-Type": content_type}
            )
            response = connection.getresponse()
            assert response.status < 300, response.read()
            return response.headers

    def push(self, image, repository="team/app", tag="v1"):
        for name, data in image.blobs.items():
            place = urlsplit(self.request("POST", f"/v2/{repository}/blobs/uploads/")["Location"])
            self.request("PUT", f"{place.path}?{place.query}&digest={name}", data)
        for name, data in [*image.manifests.items(), (tag, image.manifests[image.top["digest"]])]:
            self.request("PUT", f"/v2/{repository}/manifests/{name}", data, json.loads(data)["mediaType"])
        return f"localhost:{self.port}/{repository}:{tag}"


@contextlib.contextmanager
def registry(folder, auth, authorization, certificate=None, context=None):
    port = host.free_port()
    settings = {"addr": f"127.0.0.1:{port}"}
    if certificate:
        settings["tls"] = {"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))}
    storage = {"filesystem": {"rootdirectory": str(folder / "storage")}}
    (folder / "registry.yml").write_text(
        json.dumps({"version": 0.1, "storage": storage, "http": settings, "auth": auth})
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [TOOLS / "docker-registry", "serve", folder / "registry.yml"]
    with (
        open(folder / "registry.log", "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(is_listening, "the registry")
            yield Registry(port, authorization, context)
        finally:
            server.kill()
