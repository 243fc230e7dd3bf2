"""Usage: grpc_server.py [CERTIFICATE]. Prints its port. Messages are plain bytes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def shout(requests, context):
    for request in requests:
        yield request.upper()
    context.set_trailing_metadata([("verdict", "heard")])


def tell(request, context):
    credential = dict(context.invocation_metadata()).get("authorization", "none")
    print(credential, flush=True)
    context.set_trailing_metadata([("seen", credential)])
    context.set_compression(grpc.Compression.Gzip)
    return credential.encode() + bytes(1000)


def fail(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def repeat(requests, context):
    yield from requests


methods = {
    "Shout": grpc.stream_stream_rpc_method_handler(shout),
    "Repeat": grpc.stream_stream_rpc_method_handler(repeat),
    "Tell": grpc.unary_unary_rpc_method_handler(tell),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
}
server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("test", methods)])
if sys.argv[1:]:
    certificate = Path(sys.argv[1])
    pair = certificate.with_suffix(".key").read_bytes(), certificate.read_bytes()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
else:
    port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(port, flush=True)
server.wait_for_termination()
