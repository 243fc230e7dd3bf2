"""Unmodified clients in the guest, with no flags for the gateway's sake."""

import asyncio
import contextlib
import io
import json
import ssl
import subprocess
import tarfile
import threading

import pytest
import websockets.legacy.server

from harness.packages import publish_wheel
from harness.peers import PEERS, nginx, script


def inspected(port):
    return {"host": f"api.test:{port}", "inspect": True}


def publish_module(files, url):
    manifest = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(files / "tiny.tgz", "w:gz") as archive:
        for name, text in {
            "package.json": json.dumps(manifest),
            "index.js": "console.log('from npm')",
        }.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/tiny.tgz"}}}
    (files / "tiny").write_text(
        json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )


def publish_deb(files):
    control = "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: <a@example.com>\nDescription: tiny\n"
    (files / "tree/DEBIAN").mkdir(parents=True)
    (files / "tree/DEBIAN/control").write_text(control)
    (files / "tree/installed").write_text("from apt\n")
    subprocess.run(["dpkg-deb", "--build", "tree", "tiny.deb"], cwd=files, check=True, capture_output=True)
    digest = subprocess.check_output(["sha256sum", "tiny.deb"], cwd=files, text=True).split()[0]
    size = (files / "tiny.deb").stat().st_size
    (files / "Packages").write_text(f"{control}Filename: tiny.deb\nSize: {size}\nSHA256: {digest}\n")


@pytest.mark.any_vmm
@pytest.mark.parametrize("client", ["wget", "pip", "npm", "apt"])
@pytest.mark.lengthy
def test_package_managers(own_home, egress, tmp_path, certificate, client):
    with nginx(tmp_path, certificate, http2=True, more="types { text/html html; }") as server:
        url = f"https://api.test:{server.port}"
        (server.files / "note").write_text("from wget\n")
        publish_wheel(server.files)
        publish_module(server.files, url)
        publish_deb(server.files)
        scripts = {
            "wget": f"wget -qO- {url}/note",
            "pip": f"PIP_INDEX_URL={url}/simple pip install -q tiny && python3 -m tiny",
            "npm": f"NPM_CONFIG_REGISTRY={url} npm install tiny >&2 && node node_modules/tiny",
            "apt": f"echo 'deb [trusted=yes] {url} ./' | sudo tee /etc/apt/sources.list >&2 &&"
            " sudo apt-get update >&2 && sudo apt-get install -y tiny >&2 && cat /installed",
        }
        own_home.configure(egress=egress | {"groups": {"packages": [f"api.test:{server.port}"]}})
        sandbox = own_home.create("--allow=group:packages")
        assert sandbox(scripts[client], limit=300) == f"from {client}\n"
    assert sandbox.audit(verdict="deny") == []


@pytest.mark.any_vmm
def test_ssh_by_name_and_its_refusal(home):
    with script("ssh_server.py", "host") as server:
        sandbox = home.create(f"--allow=git.test:{server.port}")
        ssh = f"ssh -o StrictHostKeyChecking=no -p {server.port}"
        assert sandbox(f"{ssh} git.test uptime") == "ran uptime\n"
        refused = sandbox.attempt(f"{ssh} other.test uptime")
    assert f"airlock: {sandbox.audit(verdict='deny')[0]['reason']}" in refused.stderr


GRPC_CLIENT = """
import grpc, queue
channel = grpc.{opening}
def attempt(method):
    try:
        return channel.unary_unary("/test/" + method).with_call(b"")
    except grpc.RpcError as error:
        print(error.code().name, error.details().partition(";")[0])

for method, words in ("Shout", [b"one", b"two" * 500_000]), ("Repeat", [b"token-"]):
    outbox = queue.Queue()
    call = channel.stream_stream("/test/" + method)(iter(outbox.get, None))
    for word in words:
        outbox.put(word)
        print(next(call)[-6:].decode())
    outbox.put(None)
    print(list(call), *(value for _, value in call.trailing_metadata()))
attempt("Fail")
attempt("Forbidden")
answer, call = attempt("Tell")
print(answer.rstrip(b"-\\0").decode(), "/", call.trailing_metadata()[0][1])
"""


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.parametrize("is_tls", [True, False], ids=["tls", "cleartext"])
def test_grpc_with_trailers_two_way_streams_and_a_secret(home, certificate, token, is_tls):
    with script("grpc_server.py", "grpc", *([certificate] if is_tls else [])) as server:
        host = f"api.test:{server.port}"
        home("secret", "set", "TOKEN", f"--to={host}", input=token)
        denied = [{"host": host, "paths": ["/test/Forbidden"]}]
        sandbox = home.create_with(
            f"--copy={PEERS}/guest/grpc:lib", allow=[host], deny=denied, secrets=["TOKEN"]
        )
        opening = (
            f"secure_channel('{host}', grpc.ssl_channel_credentials())"
            if is_tls
            else f"insecure_channel('{host}')"
        )
        lines = sandbox.python(GRPC_CLIENT.format(opening=opening), "--env=PYTHONPATH=lib").splitlines()
        assert server.stdout.readline().strip() == (f"Bearer {token}" if is_tls else "none")
    seen = "Bearer airlock-placeholder-TOKEN" if is_tls else "none"
    reason = sandbox.audit(verdict="deny")[0]["reason"].partition(";")[0]
    assert lines == [
        *["ONE", "TWOTWO", "[] heard", "token-", "[]"],
        "NOT_FOUND no such thing",
        f"PERMISSION_DENIED airlock: {reason}",
        f"{seen} / {seen}",
    ]


@contextlib.contextmanager
def websocket_server(certificate, converse):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))

    async def listen():
        return await websockets.legacy.server.serve(
            converse, "127.0.0.1", 0, ssl=context, max_size=None, ping_interval=None
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(server.close)
        asyncio.run_coroutine_threadsafe(server.wait_closed(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


WEBSOCKET_CLIENT = """
import asyncio, time, websockets
async def main():
    patient = dict(max_size=None, open_timeout=None, ping_interval=None)
    async with websockets.connect("wss://api.test:{port}/", **patient) as socket:
        time.sleep({idle})
        for message in "token", "", "é" * 300_000:
            await socket.send(message)
            print(await socket.recv() == message)
        await socket.send("tell")
        print(await socket.recv())
        print(await socket.recv())
        await socket.wait_closed()
        print(socket.close_reason)
asyncio.run(main())
"""


@pytest.mark.any_vmm
@pytest.mark.parametrize("idle", [0, pytest.param(200, marks=pytest.mark.slow)])
def test_a_websocket_gets_its_secret_and_no_echo_of_it(home, certificate, token, idle):
    credentials = []

    async def converse(socket, path):
        credential = socket.request_headers["Authorization"]
        credentials.append(credential)
        while (message := await socket.recv()) != "tell":
            await socket.send(message)
        await socket.send(credential)
        await socket.send(iter(credential))
        await socket.close(reason=credential)

    with websocket_server(certificate, converse) as port:
        home("secret", "set", "TOKEN", f"--to=api.test:{port}", input=token)
        library = f"--copy={websockets.__path__[0]}:websockets"
        sandbox = home.create(library, f"--allow=api.test:{port}", "--secret=TOKEN")
        source = WEBSOCKET_CLIENT.format(port=port, idle=idle)
        output = home("exec", sandbox.id, "-i", "--", "python3", "-", input=source, limit=400)
    assert credentials == [f"Bearer {token}"]
    assert output.splitlines() == ["True"] * 3 + ["Bearer airlock-placeholder-TOKEN"] * 3
