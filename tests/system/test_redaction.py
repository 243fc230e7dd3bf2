"""Servers that echo a secret."""

import base64
import gzip
import json
import re
import zlib
from urllib.parse import quote

import brotli
import pytest
import zstandard

from harness.peers import PEERS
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
def test_events_arrive_at_once_and_an_unfinished_one_never(holder, https, url, value, neighbour):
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
        assert client.stdout.read(11) == "data: one\n\n"
        https.proceed.set()
        assert client.stdout.read() == "" and client.wait() != 0


@pytest.mark.any_vmm
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_pause_does_not_tell_whether_a_guess_begins_the_secret(
    holder, https, url, token, neighbour, version
):
    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        chunk(handler, b"one\ndata: " + handler.path.partition("?")[2].encode())
        https.proceed.wait(seconds(60))
        handler.close_connection = True

    https.routes["/"] = stream
    guest, rests = neighbour(holder), []
    for guess in token[:7], "token-z":
        https.proceed.clear()
        with guest.start(f"curl -sN {version} {url}/?{guess}") as client:
            assert client.stdout.readline() == "one\n"
            https.proceed.set()
            rests.append(client.stdout.read())
    assert rests == ["", ""]


def serve_ranges(https, body, path="/"):
    def answer(handler):
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", handler.headers["Range"] or handler.headers["Part"] or "")
        if not asked or handler.headers.get("If-Range", '"now"') != '"now"':
            return handler.reply(200, body)
        first = int(asked[1]) if asked[1] else max(len(body) - int(asked[2]), 0)
        part = body[first : int(asked[2]) + 1 if asked[1] and asked[2] else None]
        if not part:
            return handler.reply(416, headers={"Content-Range": f"bytes */{len(body)}"})
        return handler.reply(
            206, part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(body)}"}
        )

    https.routes[path] = answer


@pytest.mark.any_vmm
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_an_echo_cannot_be_read_in_ranges_and_downloads_resume(holder, https, url, value, neighbour, version):
    filler, length = "".join(f"{number} " for number in range(100_000)), len(value.encode())
    clean, at = filler + PLACEHOLDER.ljust(length, "-") + filler, len(filler)
    serve_ranges(https, (filler + value + filler).encode())
    guest, curl = neighbour(holder), f"curl -s {version} {url}"

    parts = "; ".join(f"{curl} -r {first}-{first + 9}" for first in range(at - 10, at + 50, 10))
    assert guest(parts) == clean[at - 10 : at + 50]
    assert guest(f"{curl} -r -{at + 20} -H 'If-Range: \"now\"'") == clean[-at - 20 :]
    assert guest(f"{curl} -r {at}-{at + 9} -H 'If-Range: \"then\"'") == clean
    assert guest(f"{curl} -r {at}-{at + 9},{at + 10}-{at + 19}") == clean
    assert "cannot be checked" in guest(f"{curl} -H Part:bytes={at}-{at + 9}")

    resume = f"{curl} -C - -o file -w '%{{http_code}} '"
    assert guest(f"{curl} -r 0-{at + 9} -o file; {resume}; {resume}; cat file") == "206 416 " + clean
    assert [record["status"] for record in holder.audit(kind="response") if "error" in record] == [502]


@pytest.mark.any_vmm
def test_boto3_downloads_in_parallel_ranges(home, https, url, token, neighbour):
    place, text = f"api.test:{https.port}", "".join(f"{number} " for number in range(200_000))
    home("secret", "set", "AWS", f"--to={place}=aws:eu-west-1/s3", input=f"AKID:{token}:session-{token}")
    serve_ranges(https, text.encode(), "/bucket/key")
    source = f"""
import boto3.s3.transfer, io, os
s3 = boto3.client("s3", "eu-west-1", endpoint_url="{url}", verify=os.environ["SSL_CERT_FILE"],
                  aws_access_key_id="placeholder", aws_secret_access_key="placeholder")
parts = boto3.s3.transfer.TransferConfig(multipart_threshold=1, multipart_chunksize=300_000)
file = io.BytesIO()
s3.download_fileobj("bucket", "key", file, Config=parts)
print(file.getvalue().decode(), end="")
"""
    assert neighbour(home.create(f"--allow={place}", "--secret=AWS")).python(source, PEERS / "aws") == text
    assert "bytes=168928-731071" in [seen.headers["Range"] for seen in https.requests]


@pytest.mark.any_vmm
def test_no_head_or_record_states_how_well_an_echo_compresses(holder, https, url, token, neighbour):
    def answer(handler):
        text = f"{token} {handler.path.partition('?')[2]}"
        handler.reply(200, gzip.compress(text.encode()), {"Content-Encoding": "gzip"})

    https.routes["/echo"] = answer
    guest, curl = neighbour(holder), "curl -s --compressed"
    guest(f"{curl} -I {url}; {curl} -r 0-1 {url}")
    assert [seen.headers["Accept-Encoding"] for seen in https.requests] == ["identity"] * 2
    guest(f"{curl} {url}/echo?{token[:20]} {url}/echo?{token[:20][::-1]}")
    right, wrong = holder.audit(kind="response", path="/echo")
    assert right["bytes_down"] == wrong["bytes_down"]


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
