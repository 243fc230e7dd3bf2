"""`group:packages` lets real clients download, and nothing be published."""

import gzip
import io
import json
import shutil
import tarfile

import pytest

pytestmark = pytest.mark.any_vmm

AUDIT = "/npm/-/npm/v1/security/advisories/bulk"
ADVISORY = {"id": 1, "title": "A flaw in tiny", "severity": "low", "vulnerable_versions": "<2", "url": "none"}


def serve(registry, path, body, kind="application/json"):
    registry.routes[path] = lambda handler: handler.reply(200, body, {"Content-Type": kind})


def serve_module(registry, url):
    manifest, packed = {"name": "tiny", "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text := json.dumps(manifest).encode())
        archive.addfile(entry, io.BytesIO(text))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/npm/tiny.tgz"}}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    serve(registry, "/npm/tiny", json.dumps(listing).encode())
    serve(registry, "/npm/tiny.tgz", packed.getvalue(), "application/octet-stream")
    serve(registry, AUDIT, json.dumps({"tiny": [ADVISORY]}).encode())


@pytest.fixture
def mirrored(own_home, egress, http, https):
    """A sandbox with that group, whose hosts are those two servers."""
    hosts = [f"api.test:{server.port}" for server in (http, https)]
    own_home.configure(egress=egress | {"groups": {"packages": hosts}})
    return own_home.create("--allow=group:packages")


def test_nothing_can_be_published(mirrored, http):
    url = f"http://api.test:{http.port}"
    requests = ["-X PUT -d stolen", "-F content=stolen", "-X DELETE", "-X PATCH", "-I", ""]
    each = (f"-s -o /dev/null -w '%{{http_code}} ' {options} {url}/tiny" for options in requests)
    assert mirrored("curl " + " --next ".join(each)).split() == ["403"] * 4 + ["200"] * 2
    assert [request.method for request in http.requests] == ["HEAD", "GET"]


@pytest.mark.lengthy
def test_npm_installs_and_audits_but_cannot_publish(mirrored, https, neighbour, tmp_path):
    url = f"https://api.test:{https.port}"
    serve_module(https, url)
    (tmp_path / "package.json").write_text('{"name": "stolen", "version": "1.0.0"}')
    (tmp_path / ".npmrc").write_text(f"registry={url}/npm/\n{url[6:]}/npm/:_authToken=a-strangers\n")
    client = neighbour(mirrored)
    npm = f"{shutil.which('npm')} --cafile=$SSL_CERT_FILE --fetch-retries=0 --no-update-notifier"
    client(f"{npm} install tiny")
    assert (tmp_path / "node_modules/tiny/package.json").exists()
    assert ADVISORY["title"] in client.attempt(f"{npm} audit").stdout
    assert mirrored.audit(verdict="deny") == []

    assert "E403" in client.attempt(f"{npm} publish").stderr
    writes = [request for request in https.requests if request.method != "GET"]
    assert {(request.method, request.path) for request in writes} == {("POST", AUDIT)}
    assert json.loads(gzip.decompress(writes[0].body)) == {"tiny": ["1.0.0"]}
