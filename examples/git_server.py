"""An HTTPS git server on loopback that demands a token: `git http-backend` behind Basic authentication.

Usage: git_server.py FOLDER, with the token on stdin. Prints the port, then serves private.git.
"""

import base64
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ANY_PORT = ("127.0.0.1", 0)


def make_certificate(folder: Path, *names: str) -> Path:
    """Returns a self-signed certificate for `names`, with its key beside it."""
    certificate = folder / f"{names[0]}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={names[0]}", "-addext", "subjectAltName=DNS:" + ",DNS:".join(names)]
    command += ["-out", str(certificate), "-keyout", str(certificate.with_suffix(".key"))]
    subprocess.run(command, check=True, capture_output=True)
    return certificate


def make_repository(folder: Path) -> None:
    work = folder / "work"
    work.mkdir()
    (work / "README").write_text("Only the holder of the token can read this.\n")
    git = ["git", "-C", str(work), "-c", "user.name=Demo", "-c", "user.email=demo@example.com"]
    for step in ("init -b main", "add README", "commit -m Start", "clone --bare . ../private.git"):
        subprocess.run(git + step.split(), check=True, capture_output=True)


class LoopbackServer(ThreadingHTTPServer):
    """Speaks TLS if it is given a certificate."""

    request_queue_size = 128

    def __init__(
        self,
        handler: type[BaseHTTPRequestHandler],
        certificate: Path | None,
        address: tuple[str, int] = ANY_PORT,
    ) -> None:
        super().__init__(address, handler)
        self.port = self.socket.getsockname()[1]
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class GitServer(LoopbackServer):
    def __init__(
        self, folder: Path, certificate: Path, user: str, token: str, address: tuple[str, int] = ANY_PORT
    ) -> None:
        super().__init__(GitHandler, certificate, address)
        self.folder = folder
        self.authorization = "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()


class GitHandler(Handler):
    server: GitServer

    def serve(self) -> None:
        body = self.read_body()
        if self.headers["Authorization"] != self.server.authorization:
            self.reply(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
            return

        path, _, query = self.path.partition("?")
        environment = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "REMOTE_USER": "holder",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        backend = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True)
        head, _, content = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self.reply(int(headers.pop("Status", "200").split()[0]), content, headers)

    do_GET = do_POST = serve


def main() -> None:
    folder = Path(sys.argv[1])
    make_repository(folder)
    server = GitServer(folder, make_certificate(folder, "git.test"), "bot", sys.stdin.read())
    print(server.port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
