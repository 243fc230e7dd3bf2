"""Servers that echo a secret."""

import base64
import gzip
import json
import zlib
from urllib.parse import quote

import brotli
import pytest
import zstandard

from harness.timing import seconds

PLACEHOLDER = "airlock-placeholder-TOKEN"
CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}


@pytest.fixture
def value(token):
    return f'{token}/+="é'


@pytest.fixture
def url(https):
    return f"https://api.test:{https.port}"


@pytest.fixture
def holder(home, https, value):
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}=basic:bot", input=value)
    return home.create(f"--allow=api.test:{https.port}", "--secret=TOKEN")


def chunk(handler, data):
    handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_an_echo_becomes_the_placeholder_wherever_it_is(holder, https, url, value, token, version):
    def everywhere(handler):
        sent = handler.headers["Authorization"]
        handler.wfile.write(
            f"HTTP/1.1 103 Hints\r\nLink: {sent}\r\n\r\nHTTP/1.1 200 {sent}\r\nSeen: {value}\r\n".encode()
        )
        handler.wfile.write(b"Transfer-Encoding: chunked\r\n\r\n")
        for byte in f"{sent} {value} {quote(value, safe='')} {json.dumps(value)}\n".encode():
            chunk(handler, bytes([byte]))
        handler.wfile.write(f"0\r\nLast: {value}\r\n\r\n".encode())

    https.routes["/"] = everywhere
    output = holder(f"curl -si {version} {url}")
    basic = "Basic " + base64.b64encode(f"bot:{PLACEHOLDER}".encode()).decode()
    assert f'{basic} {PLACEHOLDER} {PLACEHOLDER} "{PLACEHOLDER}"\n' in output
    assert f"seen: {PLACEHOLDER}".lower() in output.lower() and f"ast: {PLACEHOLDER}" in output
    assert token not in output and https.requests[0].headers["Authorization"][10:50] not in output


@pytest.mark.any_vmm
def test_compression_hides_no_echo(holder, https, url, value, token, neighbour):
    guest, text = neighbour(holder), f"before {value} after".encode()
    coded = {name: compress(text) for name, compress in CODINGS.items()} | {
        "gzip, br": brotli.compress(gzip.compress(text))
    }
    for coding, body in coded.items():
        https.routes["/"] = lambda handler, coding=coding, body=body: handler.reply(
            200, body, {"Content-Encoding": coding}
        )
        output = guest(f"curl -si --compressed {url}")
        assert output.endswith(f"\n\nbefore {PLACEHOLDER} after") and "content-length: 38\n" in output

    for coding, body in ("gzip", gzip.compress(text, 0)[:40]), ("zstd", text), ("compress", text):
        https.routes["/"] = lambda handler, coding=coding, body=body: handler.reply(
            200, body, {"Content-Encoding": coding}
        )
        output = guest(f"curl -s -w '%{{http_code}}' -H 'Accept-Encoding: compress, gzip;q=0.5, *' {url}")
        assert output.endswith("502") and coding in output and token[:12] not in output
    https.routes["/web"] = lambda handler: handler.reply(200, gzip.compress(text), {"grpc-encoding": "gzip"})
    assert https.requests[-1].headers["Accept-Encoding"] == "gzip;q=0.5"
    assert "cannot be checked" in guest(f"curl -s -H grpc-accept-encoding:gzip {url}/web")
    assert "grpc-accept-encoding" not in https.requests[-1].headers


@pytest.mark.any_vmm
@pytest.mark.parametrize("coding", CODINGS)
def test_a_compression_bomb_costs_bounded_memory(holder, https, url, neighbour, coding):
    guest = neighbour(holder)
    guest(f"curl -s {url}")
    before, zeroes = holder.gateway.peak_memory(), bytes(200 << 20)
    bomb = brotli.compress(zeroes, quality=1, lgwin=24) if coding == "br" else CODINGS[coding](zeroes)
    https.routes["/bomb"] = lambda handler: handler.reply(200, bomb, {"Content-Encoding": coding})
    assert guest(f"curl -sf {url}/bomb | wc -c") == f"{len(zeroes)}\n"
    assert holder.gateway.peak_memory() - before < 40 << 20


@pytest.mark.any_vmm
def test_only_what_could_begin_a_secret_is_held_back(holder, https, url, value, neighbour):
    def stream(handler):
        handler.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        compressor = zlib.compressobj(wbits=31)
        chunk(
            handler,
            compressor.compress(f"data: one\n\ndata: {value[:20]}".encode())
            + compressor.flush(zlib.Z_SYNC_FLUSH),
        )
        https.proceed.wait(seconds(60))
        handler.close_connection = True

    https.routes["/"] = stream
    with neighbour(holder).start(f"curl -sN {url}") as client:
        assert client.stdout.read(17) == "data: one\n\ndata: "
        https.proceed.set()
        assert client.stdout.read() == "" and client.wait() != 0


@pytest.mark.any_vmm
def test_a_large_download_keeps_its_length_and_a_former_value_stays_hidden(
    home, holder, https, url, value, neighbour
):
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}", input="a-value-that-replaces-it")
    body = b"." * 2_000_000 + value.encode()
    https.routes["/"] = lambda handler: handler.reply(200, body)
    output = neighbour(holder)(f"curl -si {url}")
    assert f"content-length: {len(body)}\n" in output
    assert output.endswith("." + PLACEHOLDER.ljust(len(value.encode()), "-"))
