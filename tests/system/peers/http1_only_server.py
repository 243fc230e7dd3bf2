"""Usage: http1_only_server.py CERTIFICATE HOW. Prints its port.

It offers HTTP/2, and answers there with HTTP_1_1_REQUIRED: in a `reset`, in a `late-reset` once it has the
body, or in a `goaway`. In HTTP/1.1 it answers with the method and the body's digest.
"""

import hashlib
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from h2 import config, connection, errors, events

CERTIFICATE, HOW = sys.argv[1:]
REQUIRED = errors.ErrorCodes.HTTP_1_1_REQUIRED


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        if self.request.selected_alpn_protocol() != "h2":
            return super().handle()
        peer = connection.H2Connection(config.H2Configuration(client_side=False))
        peer.initiate_connection()
        while data := self.request.recv(65536):
            for event in peer.receive_data(data):
                if HOW == "late-reset" and isinstance(event, events.DataReceived):
                    peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if not isinstance(
                    event, events.StreamEnded if HOW == "late-reset" else events.RequestReceived
                ):
                    continue
                if HOW == "goaway":
                    peer.close_connection(REQUIRED, last_stream_id=0)
                    self.request.sendall(peer.data_to_send())
                    return self.rfile.read()
                peer.reset_stream(event.stream_id, REQUIRED)
            self.request.sendall(peer.data_to_send())

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        text = f"{self.command} {hashlib.sha256(body).hexdigest()}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = answer


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(CERTIFICATE, Path(CERTIFICATE).with_suffix(".key"))
context.set_alpn_protocols(["h2", "http/1.1"])
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
