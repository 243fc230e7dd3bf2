"""How a bucket is reached: credentials, TLS, proxies, regions and clocks. No test here needs a guest."""

import datetime
import email.utils
import json
import os
import secrets
import socket
import struct
import time
import urllib.parse

import pytest

from git_server import make_certificate
from harness import host
from harness.api import Api, connect_unix
from harness.home import Home
from harness.s3 import (
    BUCKET,
    REGION,
    Bucket,
    answer,
    cut_answer,
    damage_request,
    drop,
    drop_answer,
    only,
    pass_on,
)
from harness.servers import CompanyProxy, NameServer, running
from harness.timing import wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.lengthy]

ROLES = "/latest/meta-data/iam/security-credentials/"


@pytest.fixture
def bare(new_path):
    home = Home(new_path())
    yield home
    home.destroy()


def check(home):
    """Returns why the store cannot be used, or None."""
    with Api(home) as api:
        status, reply = api.call("POST", "/v1/store/check")
    assert status in (200, 503), reply
    return reply["error"]["message"] if status == 503 else None


def serve(home, bucket, variables, **settings):
    home.configure(**bucket.settings | settings)
    home.serve(env={name: str(value) for name, value in variables.items()})


def log_of(home):
    return (home.path / "test.log").read_text()


class Aws:
    """Gives the proxy what SeaweedFS lacks: temporary keys, regions, a clock and buckets as host names.
    botocore checks each signature, and then signs the request again for SeaweedFS."""

    def __init__(self, bucket):
        self.server = bucket.server
        self.issued, self.used = {}, []
        self.region, self.clock_ahead = REGION, 0
        bucket.proxy.fault = self

    def issue(self, lifetime=3600):
        expiry = datetime.datetime.fromtimestamp(time.time() + lifetime, datetime.UTC)
        keys = {
            "AccessKeyId": "ASIA" + secrets.token_hex(8).upper(),
            "SecretAccessKey": secrets.token_urlsafe(30),
            "Token": secrets.token_urlsafe(300) + "/+=",
            "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        self.issued[keys["AccessKeyId"]] = keys
        return keys

    def signature(self, request, names, keys):
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        url = f"http://{request.headers['Host']}{request.path}"
        unsigned = AWSRequest(request.command, url, {name: request.headers[name] for name in names})
        unsigned.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = S3SigV4Auth(Credentials(*keys), "s3", self.region)
        text = signer.string_to_sign(unsigned, signer.canonical_request(unsigned))
        return signer.signature(text, unsigned)

    def __call__(self, request):
        fields = dict(part.strip().split("=") for part in request.headers["Authorization"][17:].split(","))
        key_id, _, region, *_ = fields["Credential"].split("/")
        names, keys = fields["SignedHeaders"].split(";"), self.issued.get(key_id)
        signed = datetime.datetime.strptime(request.headers["X-Amz-Date"], "%Y%m%dT%H%M%S%z").timestamp()
        request.date_time_string = lambda: email.utils.formatdate(time.time() + self.clock_ahead, usegmt=True)
        if region != self.region:
            return answer(301, "PermanentRedirect", {"x-amz-bucket-region": self.region})(request)
        if abs(time.time() + self.clock_ahead - signed) > 900:
            return answer(403, "RequestTimeTooSkewed")(request)
        if not keys or request.headers["X-Amz-Security-Token"] != keys["Token"]:
            return answer(400, "ExpiredToken")(request)
        if fields["Signature"] != self.signature(request, names, (key_id, keys["SecretAccessKey"])):
            return answer(403, "SignatureDoesNotMatch")(request)
        self.used.append(key_id)

        if request.headers["Host"].startswith(f"{BUCKET}."):
            request.path = f"/{BUCKET}{request.path}"
        if "list-type" in request.path:
            request.path += "&max-keys=2"  # so that a few objects fill several pages
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        names.remove("x-amz-security-token")
        del request.headers["X-Amz-Security-Token"]
        request.headers.replace_header("X-Amz-Date", now)
        signature = self.signature(request, names, (self.server.key_id, self.server.key))
        request.headers.replace_header(
            "Authorization",
            f"AWS4-HMAC-SHA256 Credential={self.server.key_id}/{now[:8]}/{region}/s3/aws4_request, "
            f"SignedHeaders={';'.join(names)}, Signature={signature}",
        )
        return pass_on(request)


def as_variables(keys):
    return {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["Token"],
    }


def as_profile(keys, title="default"):
    return f"[{title}]\n" + "".join(
        f"{name.lower()} = {value}\n" for name, value in as_variables(keys).items()
    )


def offer_instance_role(server, issue):
    def guarded(make):
        def route(handler):
            is_known = handler.headers["X-aws-ec2-metadata-token"] == "session"
            handler.reply(*((200, make().encode()) if is_known else (401,)))

        return route

    def start_session(handler):
        is_right = handler.command == "PUT" and handler.headers["X-aws-ec2-metadata-token-ttl-seconds"]
        handler.reply(200 if is_right else 400, b"session")

    server.routes["/latest/api/token"] = start_session
    server.routes[ROLES] = guarded(lambda: "saver\n")
    server.routes[ROLES + "saver"] = guarded(lambda: json.dumps({"Code": "Success", **issue()}))
    return {
        "AWS_EC2_METADATA_DISABLED": "false",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{server.port}/",
    }


def test_doctor_starts_a_server_with_the_callers_variables_and_checks_the_store(bare, bucket):
    def row(**options):
        rows = json.loads(bare.attempt("doctor", "--json", **options).stdout)
        return next(row for row in rows if row["check"] == "store")

    bare.configure(store=bucket.store)
    lacking = row()
    assert lacking["result"] == "problem" and "put keys in /nonexistent/credentials" in lacking["detail"]
    assert not bucket.proxy.requests
    bare.shutdown()

    assert row(env=bucket.variables | {"AWS_ENDPOINT_URL": bucket.endpoint})["result"] == "ok"
    methods = [seen.method for seen in bucket.proxy.requests if seen.is_for_object]
    assert methods == ["PUT", "GET", "DELETE", "GET"] and bucket.objects() == {}
    assert bucket.proxy.connections <= 2


def test_only_the_mover_has_the_keys_and_it_has_nothing_else(bare, bucket, tmp_path, token):
    keys = Aws(bucket).issue()
    (tmp_path / "keys").write_text(as_profile(keys) + f"[other]\naws_secret_access_key = {token}\n")
    serve(bare, bucket, {"AWS_SHARED_CREDENTIALS_FILE": tmp_path / "keys"})
    assert check(bare) is None

    secret, mover = keys["SecretAccessKey"].encode(), bare.role("mover")
    assert host.found_in(mover.memory(), [secret, token.encode()]) == {secret}
    for name in "server", "vault", "dialer":
        assert not host.found_in(bare.role(name).memory(), [secret]), name
    assert not host.found_in_files(bare.tree("."), [secret, keys["Token"].encode()])
    assert mover.uid == bare.first_uid + 5
    assert (int(mover.status["CapEff"], 16), mover.status["NoNewPrivs"], mover.status["Seccomp"]) == (
        0,
        "1",
        "2",
    )

    mover.kill()
    assert check(bare) is None
    bare.shutdown()
    bare.configure()
    bare.serve()
    assert not [process for process in bare.processes() if "mover" in process.argv]


def test_a_secrets_command_does_not_get_the_stores_keys(bare, bucket, tmp_path):
    bucket.attach(bare)
    bare("secret", "set", "TOKEN", "--to=example.com", f"--command=env >{tmp_path}/seen; echo a-long-value")
    seen = (tmp_path / "seen").read_text()
    assert "AIRLOCK_HOME=" in seen and "AWS_" not in seen and check(bare) is None


def test_a_profile_is_read_as_it_was_saved_and_again_when_its_keys_change(bare, bucket, tmp_path):
    aws, folder = Aws(bucket), tmp_path / ".aws"
    folder.mkdir()

    def save(keys):
        text = "\ufeff# mine\n" + as_profile(aws.issue()) + "\n; for saves\n" + as_profile(keys, "work")
        (folder / "credentials").write_text(text, newline="\r\n")

    save(first := aws.issue())
    (folder / "config").write_text(
        f"[profile work]\nregion = {REGION} # Ireland\nservices = own\n"
        f"[services own]\ns3 =\n  endpoint_url = {bucket.endpoint}\n",
        encoding="utf-16",
    )
    bare.configure(store=bucket.store)
    unset = {"AWS_SHARED_CREDENTIALS_FILE": "", "AWS_CONFIG_FILE": ""}
    bare.serve(env=unset | {"HOME": str(tmp_path), "AWS_PROFILE": "work"})
    assert check(bare) is None and set(aws.used) == {first["AccessKeyId"]}

    del aws.issued[first["AccessKeyId"]]
    assert 'refuses the keys from the profile "work" (400 ExpiredToken)' in check(bare)
    save(second := aws.issue())
    assert check(bare) is None and aws.used[-1] == second["AccessKeyId"]


@pytest.mark.parametrize(
    ("text", "profile", "words"),
    [
        ("[default]\n", "work", 'the profile "work" is in neither'),
        ("[default]\naws_access_key_id = A\n", "", "the secret access key is missing"),
        ("[default]\nhunter2\n", "", "line 2 is not a setting"),
        ("[default]\nsso_session = hunter2\n", "", "uses sso_session, which Airlock does not support"),
    ],
)
def test_a_faulty_profile_is_explained_and_no_other_identity_is_used(
    bare, bucket, http, tmp_path, text, profile, words
):
    (tmp_path / "keys").write_text(text)
    variables = {"AWS_SHARED_CREDENTIALS_FILE": tmp_path / "keys", "AWS_PROFILE": profile}
    serve(bare, bucket, variables | offer_instance_role(http, Aws(bucket).issue))
    assert words in check(bare) and "hunter2" not in check(bare) + log_of(bare)
    assert not http.requests


def test_a_web_identity_is_traded_for_keys_with_the_token_of_the_moment(
    bare, bucket, https, certificate, tmp_path
):
    aws, file, role = Aws(bucket), tmp_path / "token", "arn:aws:iam::123456789012:role/saver"

    def assume_role(handler):
        form = dict(urllib.parse.parse_qsl(https.requests[-1].body.decode()))
        if (form["Action"], form["RoleArn"]) != ("AssumeRoleWithWebIdentity", role) or "old" in form[
            "WebIdentityToken"
        ]:
            return answer(400, "ExpiredTokenException")(handler)
        keys = aws.issue()
        keys = keys | {"SessionToken": keys["Token"]}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        return handler.reply(200, f"<Response><Credentials>{fields}</Credentials></Response>".encode())

    https.routes["/"] = assume_role
    file.write_text("old.web.token\n")
    variables = {
        "AWS_WEB_IDENTITY_TOKEN_FILE": file,
        "AWS_ROLE_ARN": role,
        "AWS_ENDPOINT_URL_STS": f"https://api.test:{https.port}",
        "AWS_CA_BUNDLE": certificate,
    }
    serve(bare, bucket, variables, egress={"hosts": {"api.test": "127.0.0.1"}})
    assert "400 ExpiredTokenException; check the token" in check(bare)
    file.write_text("new.web+token\n")
    assert check(bare) is None
    assert b"WebIdentityToken=new.web%2Btoken" in https.requests[-1].body.split(b"&")
    assert "web.token" not in log_of(bare)


def test_a_containers_keys_are_renewed_before_they_expire(bare, bucket, http, tmp_path):
    aws, lifetimes = Aws(bucket), iter([10])
    (tmp_path / "token").write_text("pod-token\n")
    http.routes["/v1/credentials"] = lambda handler: handler.reply(
        200, json.dumps(aws.issue(next(lifetimes, 3600))).encode()
    )
    variables = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{http.port}/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": tmp_path / "token",
    }
    serve(bare, bucket, variables | offer_instance_role(http, aws.issue))
    wait_for(lambda: check(bare) is None and len(set(aws.used)) == 2, "new keys, though none was refused")
    assert check(bare) is None
    assert [(seen.path, seen.headers["Authorization"]) for seen in http.requests] == 2 * [
        ("/v1/credentials", "pod-token")
    ]


def test_an_instances_keys_are_renewed_when_they_are_refused(bare, bucket, http):
    aws = Aws(bucket)
    serve(bare, bucket, offer_instance_role(http, aws.issue))
    assert check(bare) is None and len(http.requests) == 3
    aws.issued.clear()
    assert check(bare) is None and len(http.requests) == 6

    aws.issued.clear()
    http.routes[ROLES] = lambda handler: handler.reply(404)
    assert "there are no credentials" in check(bare)


def test_variables_come_first(bare, bucket, http, tmp_path):
    aws = Aws(bucket)
    (tmp_path / "keys").write_text(as_profile(aws.issue()))
    others = {"AWS_SHARED_CREDENTIALS_FILE": tmp_path / "keys"} | offer_instance_role(http, aws.issue)
    serve(bare, bucket, as_variables(keys := aws.issue()) | others)
    assert check(bare) is None and set(aws.used) == {keys["AccessKeyId"]} and not http.requests


def test_the_buckets_region_and_time_are_learned(bare, bucket):
    aws = Aws(bucket)
    aws.region, aws.clock_ahead = "ap-south-1", -7200
    serve(bare, bucket, as_variables(aws.issue()))
    assert check(bare) is None
    wait_for(lambda: "clock and the store's differ" in log_of(bare), "the log")
    assert f"is in the region ap-south-1, not {REGION}" in log_of(bare)


def test_a_bucket_is_addressed_by_its_own_name_over_verified_tls(bare, s3_server, tmp_path):
    name = f"{BUCKET}.s3.test"
    certificate = make_certificate(tmp_path, name)
    with Bucket.behind_proxy(s3_server, certificate) as bucket:
        variables, hosts = as_variables(Aws(bucket).issue()), {name: "127.0.0.1"}
        s3 = {
            "endpoint": f"https://s3.test:{bucket.proxy.port}",
            "region": REGION,
            "addressing_style": "virtual",
        }
        serve(bare, bucket, variables, s3=s3, egress={"hosts": hosts})
        assert f"the certificate of {name} does not verify" in check(bare) and not bucket.proxy.requests
        bare.shutdown()
        serve(bare, bucket, variables, s3=s3, egress={"hosts": hosts, "ca_file": str(certificate)})
        assert check(bare) is None
        assert all(seen.path.startswith(f"/{bucket.prefix}/") for seen in bucket.proxy.requests)


@pytest.mark.parametrize("way", ["egress.proxy", "HTTP_PROXY", "NO_PROXY"])
def test_a_company_proxy_is_used_unless_the_store_is_exempt(bare, bucket, name_server, way):
    with running(CompanyProxy()) as proxy:
        url, place = f"http://me:pw@127.0.0.1:{proxy.port}", f"{NameServer.KNOWN}:{bucket.proxy.port}"
        egress = {"resolver": f"127.0.0.1:{name_server.port}"} | (
            {} if way == "HTTP_PROXY" else {"proxy": url}
        )
        variables = dict.fromkeys(["http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"], "")
        variables |= {"HTTP_PROXY": {way: url}, "NO_PROXY": {way: "example.com, .test"}}.get(way, {})
        serve(bare, bucket, bucket.variables | variables, s3={"endpoint": f"http://{place}"}, egress=egress)
        assert check(bare) is None
        assert set(proxy.asked) == (set() if way == "NO_PROXY" else {(place, "Basic bWU6cHc=")})


def test_faults_that_pass_are_retried(bare, bucket):
    bucket.attach(bare)
    assert check(bare) is None
    for method, fault in [
        ("PUT", answer(503, "SlowDown")),
        ("PUT", drop),
        ("PUT", drop_answer),
        ("PUT", damage_request),
        ("GET", answer(500, "InternalError")),
        ("GET", cut_answer),
        ("DELETE", drop_answer),
    ]:
        bucket.proxy.requests.clear()
        bucket.proxy.fault = only(method, fault, times=2)
        assert check(bare) is None
        assert sum(seen.is_for_object for seen in bucket.proxy.requests) == 4 + 2, (method, fault)
    assert bucket.objects() == {}


def test_a_stalled_request_is_given_up_and_sent_again(bare, bucket):
    bucket.attach(bare)
    bucket.proxy.fault = only("PUT", lambda request: bucket.proxy.proceed.wait(), times=1)
    assert check(bare) is None


def test_a_refusal_that_will_not_pass_is_explained_at_once(bare, bucket):
    bucket.attach(bare)
    assert check(bare) is None
    for fault, words in [
        (answer(507, "XMinioStorageFull"), "it is full (507 XMinioStorageFull); free some space"),
        (answer(403, "QuotaExceeded"), "it is full"),
        (answer(404, "NoSuchBucket"), "there is no such bucket"),
        (answer(403, "AccessDenied"), "denies a PUT to the server's variables (403 AccessDenied); allow s3:"),
        (lambda request: request.reply(404, b"<html>nginx</html>"), "answered 404; check the endpoint"),
    ]:
        bucket.proxy.requests.clear()
        bucket.proxy.fault = only("PUT", fault)
        message = check(bare)
        assert message.startswith(f"cannot use the store {bucket.store}: ") and words in message
        assert [seen.method for seen in bucket.proxy.requests].count("PUT") == 1


def test_the_real_server_refuses_wrong_keys(bare, bucket, token):
    serve(bare, bucket, bucket.variables | {"AWS_SECRET_ACCESS_KEY": token})
    assert "refuses the keys from the server's variables (403 SignatureDoesNotMatch)" in check(bare)
    assert token not in log_of(bare) and bucket.names() == {}


def test_a_store_that_is_down_is_given_up_after_eight_attempts(bare, bucket):
    bucket.attach(bare)
    bucket.proxy.fault = only("PUT", answer(503, "SlowDown"))
    assert check(bare).endswith(
        "answered 503 SlowDown; check that it is up and can be reached, and try again"
    )
    assert sum(seen.is_for_object and seen.method == "PUT" for seen in bucket.proxy.requests) == 8
    bare.shutdown()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        serve(bare, bucket, bucket.variables, s3={"endpoint": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        assert "Connection refused; check that it is up" in check(bare)


def test_a_listing_goes_through_every_page(bare, bucket):
    def list_page(page):
        with connect_unix(bare.path / "run/mover.sock") as mover, mover.makefile("rb") as replies:
            request = json.dumps({"v": 1, "id": 1, "call": "list", "body": {"page": page}}).encode()
            mover.sendall(struct.pack(">I", len(request)) + request)
            return json.loads(replies.read(struct.unpack(">I", replies.read(4))[0]))["body"]

    serve(bare, bucket, as_variables(Aws(bucket).issue()))
    assert check(bare) is None
    for _ in range(4):
        bucket.write(secrets.token_hex(16), os.urandom(10))
    pages = [list_page("")]
    while pages[-1]["next"]:
        pages.append(list_page(pages[-1]["next"]))
    assert len(pages) == 3 and [name for page in pages for name in page["names"]] == sorted(bucket.names())
