"""Vendors' own SDKs in the guest, with their keys outside."""

import json
import queue
import sys

import pytest

from harness.peers import PEERS, seaweedfs
from harness.timing import seconds

pytestmark = pytest.mark.any_vmm

KEY_ID = "AKIDOFTHETESTSERVER"


@pytest.mark.lengthy
def test_the_anthropic_sdk_gets_each_event_before_the_next_is_sent(home, https, token):
    words, heard = ["One", "two", "three"], queue.Queue()
    message = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }

    def answer(handler):
        def send(kind, **fields):
            handler.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

        handler.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
        )
        send("message_start", message=message)
        send("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for word in words:
            send("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
            heard.get(timeout=seconds(60))
        send("message_stop")
        handler.close_connection = True

    https.routes["/v1/messages"] = answer
    place = f"api.test:{https.port}"
    home(
        "secret", "set", "ANTHROPIC_API_KEY", "--for=anthropic", f"--to={place}=header:x-api-key", input=token
    )
    sandbox = home.create(
        f"--copy={PEERS}/guest/anthropic:lib", f"--allow={place}", "--secret=ANTHROPIC_API_KEY"
    )
    source = """
import anthropic
messages = [{"role": "user", "content": "Count"}]
with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=messages) as stream:
    for text in stream.text_stream:
        print(text, flush=True)
"""
    with home.start(
        "exec",
        sandbox.id,
        "-e",
        "PYTHONPATH=lib",
        "-e",
        f"ANTHROPIC_BASE_URL=https://{place}",
        "--",
        "python3",
        "-c",
        source,
    ) as client:
        for word in words:
            assert client.stdout.readline().decode() == word + "\n", client.stderr.read()
            heard.put(word)
        assert client.wait(seconds(60)) == 0
    assert [request.headers.get_all("X-Api-Key") for request in https.requests] == [[token]]


@pytest.mark.slow
def test_boto3_against_a_server_that_checks_signatures(home, tmp_path, certificate, token):
    if not (PEERS / "seaweedfs").exists():
        pytest.skip("SeaweedFS comes from conda-forge; install micromamba, and run `make test-full`")
    with seaweedfs(tmp_path, certificate, KEY_ID, token) as port:
        place = f"api.test:{port}"
        home("secret", "set", "AWS", f"--to={place}=aws:eu-west-1/s3", input=f"{KEY_ID}:{token}")
        sandbox = home.create(f"--copy={PEERS}/aws:lib", f"--allow={place}", "--secret=AWS")
        source = """
import boto3, botocore.exceptions, io, os
s3, data, key = boto3.client("s3"), os.urandom(9_000_000), "a folder/é +&=~(1).bin"
s3.create_bucket(Bucket="work")
s3.put_object(Bucket="work", Key="small", Body=b"text", Metadata={"note": "two  spaces"})
s3.upload_fileobj(io.BytesIO(data), "work", key)
large, small = (s3.get_object(Bucket="work", Key=name)["Body"].read() for name in (key, "small"))
print(large == data, small)
print([item["Key"] for item in s3.list_objects_v2(Bucket="work", Prefix="a folder/é +")["Contents"]] == [key])
try:
    boto3.client("s3", region_name="us-east-1").list_buckets()
except botocore.exceptions.ClientError as error:
    print(error.response["ResponseMetadata"]["HTTPStatusCode"])
"""
        variables = "-e", "PYTHONPATH=lib", "-e", f"AWS_ENDPOINT_URL=https://{place}"
        assert (
            home("exec", sandbox.id, "-i", *variables, "--", "python3", "-", input=source, limit=400)
            == "True b'text'\nTrue\n403\n"
        )
        assert "is for eu-west-1/s3 only" in sandbox.audit(verdict="deny")[0]["reason"]

        home("secret", "set", "AWS", f"--to={place}=aws:eu-west-1/s3", input=f"{KEY_ID}:not-the-right-key")
        assert "SignatureDoesNotMatch" in sandbox(f"curl -s https://{place}/work/small")


def test_a_signature_is_the_one_that_botocore_would_make(home, https, token, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(PEERS / "aws")])
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    place, session = f"api.test:{https.port}", "session/token+value="
    keys = {"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": token, "SessionToken": session}
    home("secret", "set", "AWS", f"--to={place}=aws:eu-west-1/sqs", input=json.dumps(keys, indent=2))
    sandbox = home.create(f"--allow={place}", "--secret=AWS")
    curl = 'curl -s --aws-sigv4 "aws:amz:$AWS_REGION:sqs" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'
    sandbox(f"{curl} -H 'X-Amz-Target: a   b' -d body 'https://{place}/a%20b/c?b=2&a-b=%2F&a=1&a'")

    (seen,) = https.requests
    signed = seen.headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest(
        seen.method, f"https://{place}{seen.path}", {name: seen.headers[name] for name in signed}, seen.body
    )
    request.context["timestamp"] = seen.headers["X-Amz-Date"]
    signer = SigV4Auth(Credentials(KEY_ID, token, session), "sqs", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert (
        seen.headers["Authorization"].endswith(f"Signature={signature}")
        and KEY_ID in seen.headers["Authorization"]
    )
    assert {"host", "x-amz-target", "x-amz-security-token"} <= set(signed) and seen.headers[
        "X-Amz-Security-Token"
    ] == session

    refusals = {
        f"{curl.replace(':sqs', ':iam')} https://{place}": "signed for eu-west-1/iam",
        f"{curl} -H 'x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD' https://{place}": "each chunk",
        f"curl -s https://{place}/?X-Amz-Signature=1": "presigned",
    }
    for script, reason in refusals.items():
        assert reason in sandbox(script)
    assert len(https.requests) == 1
