"""Template builds from E2B's published clients."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from harness import images
from harness.e2b import Clients
from harness.images import Image, busybox, entry, layer, link
from harness.servers import Recorder, running

pytestmark = [pytest.mark.any_vmm, pytest.mark.also_on_fleet]

SCENARIOS = Path(__file__).with_name("peers") / "e2b_builds.py"

# Stands for a package manager: it notes what it was asked for, and brings something that passes for Bash.
APK = b"""#!/bin/sh
echo "$@" >/asked
printf '#!/bin/sh\\nexec sh "$@"\\n' >/bin/bash
chmod 755 /bin/bash
"""


@pytest.fixture
def context(tmp_path):
    (tmp_path / "context/src/deep").mkdir(parents=True)
    for name in ("a.txt", "deep/b.txt", "c.bin"):
        (tmp_path / "context/src" / name).write_text(Path(name).stem + "\n")
    return tmp_path / "context"


def ask(method, url, body=None, key=None):
    """With no client in between. Returns the status and the answer."""
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"X-API-Key": key} if key else {}, method=method)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.loads(response.read() or "null")


@pytest.mark.lengthy
def test_a_build_from_a_private_registry_and_its_tags(e2b, certificate, context, tmp_path):
    applets = (link(f"bin/{name}", "busybox") for name in ["chown", "cut", "grep", "printf", "tee"])
    image = Image(busybox(), layer(*applets, entry("bin/apk", APK, mode=0o755)), Env=["WHO=the image"])
    trust = ssl.create_default_context(cafile=certificate)
    trust.check_hostname = False  # it is pushed to by another name
    with running(images.TokenService(tmp_path, "bob:word", certificate)) as tokens:
        auth = {"service": "registry", "issuer": "tests", "rootcertbundle": str(tokens.root)}
        auth["realm"] = f"https://other.test:{tokens.port}/token"
        pusher = "Bearer " + tokens.sign("team/app", ["pull", "push"])
        with images.registry(tmp_path, {"token": auth}, pusher, certificate, trust) as registry:
            name = registry.push(image).replace("localhost", "api.test")
            e2b.python(SCENARIOS, "from_a_private_image", name, context, limit=300)
    e2b.python(SCENARIOS, "catalogue")
    assert not [each for each in e2b.home.processes() if "puller" in each.argv]


def test_an_image_name_leads_to_no_host_path_and_no_closed_address(own_home, egress, tmp_path):
    own_home.configure(egress={**egress, "private": []})
    own_home.listen()
    image = Image(busybox())
    with running(Recorder()) as server:
        Clients(own_home).python(
            *(SCENARIOS, "refusals"),
            *(image.write_layout(tmp_path / "layout"), "no image from a folder or a file"),
            *(image.write_docker_archive(tmp_path / "saved.tar"), "no image from a folder or a file"),
            *(str(tmp_path / "layout"), "does not name an image"),
            *(f"http://127.0.0.1:{server.port}/team/app", "closed"),
            *(f"http://api.test:{server.port}/team/app", "closed"),
        )
        assert server.connections == 0


def test_the_operator_names_the_usual_registry_and_a_redirect_is_screened_too(own_home, certificate):
    with running(Recorder(certificate)) as server:
        own_home.listen(registry=f"api.test:{server.port}")
        path, own_port = "/v2/library/python/manifests/3", {"Location": f"https://api.test:{own_home.port}/"}
        server.routes[path] = lambda handler: handler.reply(307, headers=own_port)
        Clients(own_home).python(SCENARIOS, "refusals", "python:3", "closed")
        assert [request.path for request in server.requests] == [path]


def test_a_build_and_its_upload_link_are_its_tenants_alone(e2b):
    api = e2b.env["E2B_API_URL"]
    builder, stranger, agent = (
        e2b.home.key(name, *options)["AIRLOCK_API_KEY"]
        for name, *options in (
            ["builder", "--role=admin"],
            ["stranger", "--role=admin", "--tenant=strangers"],
            ["helper"],
        )
    )
    assert ask("POST", f"{api}/v3/templates", {"name": "linked"}, agent)[0] == 403
    build = ask("POST", f"{api}/v3/templates", {"name": "linked"}, builder)[1]["buildID"]
    files, job = f"{api}/templates/linked/files/0a", f"templates/linked/builds/{build}"
    assert ask("GET", files, key=stranger)[0] == ask("GET", f"{api}/{job}/status", key=stranger)[0] == 404
    assert ask("POST", f"{api}/v2/{job}", {}, stranger)[0] == 404

    url = ask("GET", files, key=builder)[1]["url"]
    for wrong in (files, url[:-1], url.replace("/0a?", "/0b?")):
        assert ask("PUT", wrong, b"")[0] == 403
    assert ask("GET", files, key=builder)[1]["present"] is False
    assert ask("PUT", url, b"content")[0] == 204
    assert ask("GET", files, key=builder)[1]["present"] is True
    e2b.home("key", "rm", "builder")
    assert ask("PUT", url, b"")[0] == 403


@pytest.mark.slow
def test_builds_on_base_use_the_cache_the_network_and_each_other(e2b, context):
    with running(Recorder()) as server:
        e2b.python(SCENARIOS, "from_base", context, f"http://api.test:{server.port}/tool", limit=600)
        assert [request.path for request in server.requests] == ["/tool", "/tool"]
    e2b.python(SCENARIOS, "a_failing_step", limit=300)


@pytest.mark.slow
def test_a_build_from_javascript(e2b, context):
    source = """
        import { Sandbox, Template, waitForFile } from "e2b";
        const template = Template({ fileContextPath: process.argv[2] })
          .fromBaseImage()
          .copy("src", "/opt/src")
          .setStartCmd("cat /opt/src/deep/b.txt >/tmp/up", waitForFile("/tmp/up"));
        await Template.build(template, "scripted", { tags: ["v1"] });
        const sandbox = await Sandbox.create("scripted:v1");
        const { stdout } = await sandbox.commands.run("cat /tmp/up", { timeoutMs: 0 });
        await sandbox.kill();
        console.log(stdout.trim(), (await Template.getTags("scripted")).map((each) => each.tag).join());
    """
    assert e2b.node(source, context, limit=300) == "b v1\n"


@pytest.mark.slow
def test_the_cli_builds_lists_and_deletes(e2b, context):
    (context / "e2b.Dockerfile").write_text(
        "FROM e2bdev/base\nCOPY src/a.txt /etc/\nRUN id -un >/etc/b.txt\n"
    )
    e2b.cli("template", "create", "typed", "--memory-mb=512", cwd=context, limit=300)
    assert (
        e2b.home("run", "--template=typed", "--", "sh", "-c", "cat /etc/[ab].txt; id -un")
        == "a\nroot\nuser\n"
    )
    assert "typed" in e2b.cli("template", "list")
    with pytest.raises(AssertionError, match="does not support publishing"):
        e2b.cli("template", "publish", "typed", "--yes", stdin=subprocess.DEVNULL)
    e2b.cli("template", "delete", "typed", "--yes")
    assert "typed" not in e2b.cli("template", "list")
