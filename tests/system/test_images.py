"""Templates made of container images."""

import base64
import gzip
import json
import os
import pty
import re
import ssl
import struct
import subprocess
import tarfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard

from git_server import make_certificate
from harness import images, mcp
from harness.home import BUILD
from harness.images import TOOLS, Image, busybox, entry, layer, link, program
from harness.servers import Recorder, running

# What makes any image resolve names, keep its PATH and trust the gateway, and the folders above that.
FITTED = {
    *("", "/etc", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"),
    *("/etc/ssh", "/etc/ssh/ssh_config.d", "/etc/ssh/ssh_config.d/airlock.conf"),
    *("/etc/profile.d", "/etc/profile.d/00-airlock-path.sh"),
    *("/etc/ssl", "/etc/ssl/certs", "/etc/ssl/certs/ca-certificates.crt"),
    *("/usr", "/usr/local", "/usr/local/share", "/usr/local/share/ca-certificates"),
    "/usr/local/share/ca-certificates/airlock.crt",
}
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0).decode("latin-1")


def awkward_layers():
    xattrs = {"SCHILY.xattr.user.colour": "green", "SCHILY.xattr.security.capability": CAPABILITY}
    return [
        layer(
            *map(
                entry,
                ["data/", "data/gone", "data/kept", "data/tree/", "data/tree/leaf", "data/changes-kind/"],
            ),
            *map(
                entry, ["opaque/", "opaque/old", "opaque/both/", "opaque/both/old", "real/", "becomes-folder"]
            ),
            entry("data/setuid", b"s", mode=0o4755, uid=1200, gid=1300),
            entry("data/setgid/", mode=0o2770, gid=50),
            entry("data/capable", b"c", mode=0o755, uid=7, pax_headers=xattrs),
            entry("data/first", b"linked"),
            link("data/second", "data/first", tarfile.LNKTYPE),
            entry("data/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
            entry("data/pipe", type=tarfile.FIFOTYPE),
            entry("data/naïve 日本語 " + "long" * 40, b"name", uid=3_000_000),
            link("shortcut", "/real"),
        ),
        layer(
            *map(entry, ["data/.wh.gone", "data/.wh.tree", "data/.wh.never-there"]),
            *map(entry, ["opaque/", "opaque/both/", "opaque/both/new", "opaque/.wh..wh..opq", "opaque/new"]),
            entry("data/changes-kind", b"a file now"),
            entry("becomes-folder/"),
            entry("shortcut/through", b"lands in real"),
            link("data/third", "data/first", tarfile.LNKTYPE),
        ),
        layer(entry("data/second", b"no longer linked"), entry("data/", mode=0o751, uid=5)),
        layer(entry("opaque/both/")),  # umoci gave it the time of day, on removing what it held
    ]


def assert_equal_to_umoci(home, template, image, tmp_path, *also_fitted):
    image.write_layout(tmp_path / "for-umoci")
    subprocess.run(
        ["umoci", "unpack", "--image", tmp_path / "for-umoci:latest", tmp_path / "bundle"], check=True
    )

    def files(survey):
        lines = dict(line.split("\t", 1) for line in survey.splitlines())
        return {
            path: facts
            for path, facts in lines.items()
            if path not in FITTED and not path.endswith(also_fitted) and "/lib/modules" not in path
        }

    theirs = files(subprocess.check_output([TOOLS / "survey", tmp_path / "bundle/rootfs"], text=True))
    assert (
        files(home("run", f"--template={template}", "--user=0", "--", "/bin/survey", "/", limit=600))
        == theirs
    )
    return theirs


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_the_root_is_what_umoci_unpacks(home, tmp_path):
    layers = [busybox(), *awkward_layers()]
    home.build("awkward", "--image", Image(*layers).write_layout(tmp_path / "layout"))
    files = assert_equal_to_umoci(home, "awkward", Image(*layers, codings=["+gzip"]), tmp_path)
    assert "security.capability" in files["/data/capable"] and "links=2" in files["/data/first"]
    assert "/opaque/both/new" in files and not {"/opaque/both/old", "/data/gone", "/data/tree"} & set(files)


@pytest.mark.lengthy
def test_a_musl_image_with_no_shell_keeps_its_user_workdir_and_env(home, tmp_path):
    loader = next(Path("/lib").glob("ld-musl-*.so.1"), None) or pytest.skip("this host has no musl")
    files = layer(
        program(f"lib/{loader.name}", loader),
        program("opt/tools/survey", TOOLS / "survey-musl"),
        program("opt/tools/env", TOOLS / "busybox"),
        entry("work/", uid=4000, gid=5000),
    )
    image = Image(
        files, layer(), files, User="4000:5000", WorkingDir="/work", Env=["PATH=/opt/tools", "COLOUR=a=b c"]
    )
    home.build("bare", "--image", image.write_docker_archive(tmp_path / "saved.tar"), "--memory=256M")

    sandbox = home.create("--template=bare")
    home("file", "write", sandbox.id, "note", input="hi")
    assert "/note\t100644 4000:5000" in home("exec", sandbox.id, "--", "survey", ".")
    assert home("file", "read", sandbox.id, "/work/note") == "hi"
    assert "COLOUR=a=b c" in home("exec", sandbox.id, "--", "env").splitlines()
    assert sandbox.attempt("true").returncode == 127
    assert home.json("inspect", sandbox.id)["memory"] == 256 << 20


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_pull_with_basic_auth_picks_this_platform(home, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        import crypt
    (tmp_path / "htpasswd").write_text(
        "alice:" + crypt.crypt("se:cret", crypt.mksalt(crypt.METHOD_BLOWFISH, rounds=16))
    )
    auth = {"htpasswd": {"realm": "tests", "path": str(tmp_path / "htpasswd")}}
    image = Image(busybox(), layer(entry("zstd")), layer(entry("plain"))).beside_a_foreign_one()
    nobody = {"DOCKER_CONFIG": str(tmp_path)}

    with images.registry(tmp_path, auth, images.basic("alice:se:cret")) as registry:
        name = registry.push(image)
        assert "sign in" in home.refuse_build("pulled", "--image", name, env=nobody)
        signed_in = ["--username=alice", "--image"]
        assert "the password" in home.refuse_build("pulled", *signed_in, name, input="wrong")
        assert "check the name and the tag" in home.refuse_build(
            "pulled", *signed_in, name + "0", input="se:cret"
        )
        first = home.build("pulled", *signed_in, name, input="se:cret\n")

        auths = {
            f"https://localhost:{registry.port}/v1/": {"auth": base64.b64encode(b"alice:se:cret").decode()}
        }
        (tmp_path / "config.json").write_text(json.dumps({"auths": auths}))
        usual = {**nobody, "AIRLOCK_REGISTRY": f"localhost:{registry.port}"}
        assert home.build("pulled", "--image", f"team/app@{image.top['digest']}", env=usual) == first
    assert {"zstd", "plain"} <= (
        found := set(home("run", "--template=pulled", "--", "ls").split())
    ) and "foreign" not in found


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_pull_with_a_token_over_tls_and_a_registry_that_lies(home, tmp_path):
    certificate = make_certificate(tmp_path, "localhost")
    helper = tmp_path / "docker-credential-tests"
    helper.write_text("""#!/bin/sh\necho '{"Username": "bob", "Secret": "word"}'\n""")
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text('{"credsStore": "tests"}')
    untrusting = {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:{os.defpath}"}
    env = {**untrusting, "AIRLOCK_CA_FILE": str(certificate)}
    image = Image(busybox(), layer(entry("token", os.urandom(16))), codings=[""])

    with running(images.TokenService(tmp_path, "bob:word", certificate)) as tokens:
        realm = f"https://localhost:{tokens.port}/token"
        auth = {
            "token": {
                "realm": realm,
                "service": "registry",
                "issuer": "tests",
                "rootcertbundle": str(tokens.root),
            }
        }
        pusher = "Bearer " + tokens.sign("team/app", ["pull", "push"])
        with images.registry(
            tmp_path, auth, pusher, certificate, ssl.create_default_context(cafile=certificate)
        ) as registry:
            name = registry.push(image)
            assert "AIRLOCK_CA_FILE" in home.refuse_build("token", "--image", name, env=untrusting)
            for part in (image.parts[1], json.loads(image.manifests[image.top["digest"]])["config"]):
                (stored,) = tmp_path.glob(f"storage/**/blobs/sha256/*/{part['digest'][7:]}/data")
                whole = stored.read_bytes()
                stored.write_bytes(whole[:-1] + b"!")
                assert f"should have the digest {part['digest']}" in home.refuse_build(
                    "token", "--image", name, env=env
                )
                stored.write_bytes(whole)
            first = home.build("token", "--image", name, env=env)

            def store(**login):
                (tmp_path / "config.json").write_text(json.dumps({"auths": {name.split("/")[0]: login}}))

            store(identitytoken="expired")
            assert "refuses your identity token" in home.refuse_build("token", "--image", name, env=env)
            for login in {"identitytoken": tokens.IDENTITY_TOKEN}, {"registrytoken": pusher.split()[1]}:
                store(**login)
                assert home.build("token", "--image", name, env=env) == first
    assert "token" in home("run", "--template=token", "--", "ls").split()


@pytest.mark.any_vmm
def test_credentials_follow_no_redirect(home, tmp_path):
    image = Image(layer(entry("empty")), architecture=images.FOREIGN)
    with running(Recorder()) as front, running(Recorder()) as storage:

        def guarded(answer):
            challenge = {"WWW-Authenticate": 'Basic realm="tests"'}
            return lambda handler: (
                answer(handler) if handler.headers["Authorization"] else handler.reply(401, headers=challenge)
            )

        elsewhere = {"Location": f"http://localhost:{storage.port}/config"}
        front.routes["/v2/app/manifests/latest"] = guarded(
            lambda handler: handler.reply(200, image.manifests[image.top["digest"]])
        )
        front.routes[f"/v2/app/blobs/{images.digest(image.config)}"] = guarded(
            lambda handler: handler.reply(307, headers=elsewhere)
        )
        storage.routes["/config"] = lambda handler: handler.reply(200, image.config)
        refusal = home.refuse_build(
            "far", "--username=a", f"--image=http://localhost:{front.port}/app", input="b"
        )
    assert f"nothing for linux/{images.ARCHITECTURE}" in refusal
    assert [(seen.path, seen.headers["Authorization"]) for seen in storage.requests] == [("/config", None)]


def serve_image(server, image):
    """Returns its name."""
    documents = {f"blobs/{name}": data for name, data in image.blobs.items()}
    for path, data in {**documents, "manifests/latest": image.manifests[image.top["digest"]]}.items():
        server.routes[f"/v2/app/{path}"] = lambda handler, data=data: handler.reply(200, data)
    return f"http://localhost:{server.port}/app"


def in_turn(*answers):
    """The last one is repeated."""
    left = list(answers)
    return lambda handler: (left.pop(0) if len(left) > 1 else left[0])(handler)


def busy(status, seconds=None):
    return lambda handler: handler.reply(status, headers={} if seconds is None else {"Retry-After": seconds})


@pytest.mark.any_vmm
def test_a_busy_registry_is_asked_again_but_not_for_ever(home, http):
    name = serve_image(http, Image(layer(entry("empty")), architecture=images.FOREIGN))
    path = "/v2/app/manifests/latest"
    for answers, count, outcome in (
        ([busy(429, "0"), busy(500), busy(503, "0"), http.routes[path]], 4, "nothing for linux"),
        ([busy(502, "0")], 6, "answered 502; try again later"),
        ([busy(429, "3600")], 1, "try again later, or sign in"),
        ([busy(404)], 1, "check the name and the tag"),
    ):
        http.requests.clear()
        http.routes[path] = in_turn(*answers)
        assert outcome in home.refuse_build("busy", "--image", name)
        assert [seen.path for seen in http.requests].count(path) == count


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_layer_that_breaks_off_is_resumed_and_its_progress_is_shown(home, http):
    noise = os.urandom(3 << 20)
    image = Image(busybox(), layer(entry("noise", noise)), codings=["+gzip"])
    name, digest = serve_image(http, image), image.parts[1]["digest"]
    blob, third = image.blobs[digest], len(image.blobs[digest]) // 3

    def part(status, start, end):
        def answer(handler):
            handler.reply(status, blob[start:end], {"Content-Length": str(len(blob) - start)})
            handler.close_connection = True

        return answer

    # The second answer ignores the range, as some servers do.
    answers = part(200, 0, third), part(200, 0, 2 * third), part(206, 2 * third, len(blob))
    http.routes[f"/v2/app/blobs/{digest}"] = in_turn(*answers)
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        home.build("resumed", "--image", name, stderr=stderr)
        text = shown.read(1 << 16).decode()
    assert re.search(r"  [12] of 4 MiB +\r", text) and text.count("broke off; trying again") == 2, text
    ranges = [seen.headers["Range"] for seen in http.requests if digest in seen.path]
    assert ranges == [None, f"bytes={third}-", f"bytes={2 * third}-"]
    assert home("run", "--template=resumed", "--", "cat", "/noise", text=False) == noise


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_a_zstd_layer_may_have_a_window_as_large_as_docker_takes(home, tmp_path, monkeypatch):
    def layout(window_log):
        parameters = zstandard.ZstdCompressionParameters(window_log=window_log)
        stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
        monkeypatch.setitem(images.CODINGS, "+zstd", lambda data: stream.compress(data) + stream.flush())
        image = Image(busybox(), layer(entry("wide", os.urandom(8).hex().encode())))
        return image.write_layout(tmp_path / str(window_log))

    assert len(home("run", "--image", layout(29), "--", "cat", "/wide", limit=600)) == 16
    assert "a window of more than 512 MiB" in home.refuse_build("wide", "--image", layout(30))


def saying(word):
    return Image(busybox(), layer(entry("word", word.encode())), User="app", Env=["FROM=the image"])


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.also_on_fleet
def test_an_image_runs_in_one_step_and_keeps_its_tag_until_it_is_pulled(home, tmp_path):
    script = "--", "sh", "-c", 'cat /word; echo " $FROM $USER $ONCE"'
    with images.registry(tmp_path, {}, "") as registry:
        env = {"AIRLOCK_REGISTRY": f"localhost:{registry.port}"}
        registry.push(saying("old"), "library/tool", "1.0")
        first = home.attempt("run", "--image=tool:1.0", "-eONCE=1", "--cpus=1", *script, env=env, limit=600)
        assert first.stdout == "old the image app 1\n" and "sending layer 2 of 2" in first.stderr, first

        registry.push(saying("new"), "library/tool", "1.0")
        again = home.attempt("run", "--image=docker.io/library/tool:1.0", *script, env=env)
        assert (again.stdout, again.stderr) == ("old the image app \n", "")
        name = home("template", "pull", "tool:1.0", env=env, limit=600).strip()
        assert re.fullmatch(r"image-tool:1\.0-\w{16}", name)
        assert "check the name and the tag" in home.attempt("run", "--image=tool:2", *script, env=env).stderr

    # The registry has gone.
    sandbox = home("create", "--image=tool:1.0", env=env).strip()
    assert home("exec", sandbox, "--", "cat", "/word") == "new"
    with mcp.stdio(home, f"--image=localhost:{registry.port}/library/tool:1.0") as client:
        assert "new" in mcp.text_of(
            client.ask(mcp.call("run_command", 1, mcp.STATELESS, command="cat /word"))
        )
    assert "contradict" in home.refuse("create", "--image=tool:1.0", "--template=base")
    home("template", "rm", name)


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_an_agent_uses_only_the_images_that_an_admin_has_pulled(own_home, http, tmp_path):
    own_home.listen()
    agent, admin = own_home.key("agent"), own_home.key("admin", "--role=admin")
    stranger = own_home.key("stranger", "--tenant=other")
    name = serve_image(http, saying("shared"))
    command = "run", "--image", name, "--", "cat", "/word"
    assert f"`airlock template pull {name}:latest`" in own_home.refuse(*command, env=agent)
    assert http.requests == []
    own_home("template", "pull", name, env=admin, limit=600)
    assert own_home(*command, env=agent) == "shared"
    assert "only an admin" in own_home.refuse(*command, env=stranger)


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_an_image_on_disk_is_followed_as_it_changes_and_two_runs_may_build_it_at_once(home, tmp_path):
    name = saying("first").write_docker_archive(tmp_path / "saved.tar")
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda _: home("run", "--image", name, "--", "cat", "/word", limit=600), range(2))
        assert list(runs) == ["first", "first"]
    saying("second").write_docker_archive(tmp_path / "saved.tar")
    assert home("run", "--image", name, "--", "cat", "/word", limit=600) == "second"


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_no_layer_touches_the_host_or_fills_its_disk(small_disk, tmp_path):
    home = small_disk("1800M")
    bystander = home.create()
    victim = tmp_path / "victim"
    victim.write_text("untouched")
    escapes = layer(
        entry(f"../../../../../..{victim}", b"climbed"),
        link("out", str(tmp_path)),
        entry("out/victim", b"followed"),
        entry("out/.wh.victim"),
        entry(".wh.."),
    )
    home.build(
        "hostile", "--image", Image(busybox(), escapes).write_layout(tmp_path / "escapes"), "--memory=256M"
    )
    assert victim.read_text() == "untouched"
    assert home("run", "--template=hostile", "--", "cat", victim) == "followed"

    noise = os.urandom(1 << 10) * (1 << 10)
    bomb = Image(layer(*(entry(f"bomb-{number}", noise) for number in range(70)))).write_layout(
        tmp_path / "bomb"
    )
    assert "more than the build's disk" in home.refuse_build("bomb", "--image", bomb, "--disk=64M")
    assert "disk is full; give it more" in home.refuse_build(
        "bomb", "--image", bomb, "--disk=72M", "--memory=256M"
    )

    home("template", "prune")
    home.fill(leave=170 << 20)
    assert "the disk is full" in home.refuse_build("bomb", "--image", bomb)
    assert home.free_space() > 160 << 20 and bystander("echo fine >note; sync; cat note") == "fine\n"
    assert [template["name"] for template in home.json("template", "ls")] == ["base", "hostile"]


@pytest.mark.any_vmm
def test_what_is_not_an_image(home, tmp_path):
    (tmp_path / "packed.tar").write_bytes(gzip.compress(layer(entry("manifest.json", b"[]"))))
    layout = Image(b"not a tar stream" * 100).write_layout(tmp_path / "layout")
    for reference, cure in (
        (f"oci:{tmp_path}/absent", "No such file"),
        (f"oci:{tmp_path}", "lacks index.json"),
        (f"{layout}:other", "no image with the tag other"),
        (f"docker-archive:{tmp_path}/packed.tar", "not compressed"),
        ("localhost:1/a b", "does not name an image"),
        (layout, "cannot unpack the tar stream"),
    ):
        assert cure in home.refuse_build("broken", "--image", reference)
    assert "either --image" in home.refuse_build("broken")


CLIENTS = {
    "openssl": "openssl s_client -quiet -verify_return_error -verify_hostname api.test api.test:$PORT"
    " </opt/request",
    "python": """python3 -c "import urllib.request as u; print(u.urlopen('$URL').read())" """,
    "certifi": """env -u SSL_CERT_FILE PYTHONPATH=/opt python3 -c "import certifi, ssl, urllib.request as u
print(u.urlopen('$URL', context=ssl.create_default_context(cafile=certifi.where())).read())" """,
    "node": """node -e "require('https').get('$URL', answer => answer.pipe(process.stdout))" """,
    "go": "/opt/fetch $URL",
    "java": "java -cp /opt Fetch $URL",
    "git": "git ls-remote $URL/repository; echo hello",
}
GO = """package main
import ("io"; "net/http"; "os")
func main() {
    answer, err := http.Get(os.Args[1])
    if err != nil { panic(err) }
    io.Copy(os.Stdout, answer.Body)
}
"""
JAVA = """public class Fetch { public static void main(String[] urls) throws Exception {
    new java.net.URL(urls[0]).openStream().transferTo(System.out); } }
"""


@pytest.mark.slow
@pytest.mark.any_vmm
def test_a_debian_image_is_what_umoci_unpacks_and_all_its_clients_trust_the_gateway(home, https, tmp_path):
    packages = "--include=ca-certificates,default-jre-headless,git,nodejs,openssl,python3"
    subprocess.run(
        [
            "unshare",
            "--mount",
            "mmdebstrap",
            "--quiet",
            "--variant=essential",
            packages,
            "bookworm",
            tmp_path / "debian.tar",
        ],
        check=True,
    )
    (tmp_path / "fetch.go").write_text(GO)
    (tmp_path / "Fetch.java").write_text(JAVA)
    go = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(tmp_path / "go"), "PATH": os.defpath}
    subprocess.run(["go", "build", "fetch.go"], cwd=tmp_path, env=go, check=True)
    subprocess.run(["/usr/bin/javac", "Fetch.java"], cwd=tmp_path, check=True)
    certifi = (path for path in (BUILD / "peers/e2b/certifi").iterdir() if path.is_file())
    clients = layer(
        program("bin/survey", TOOLS / "survey"),
        *(program(f"opt/{name}", tmp_path / name) for name in ("fetch", "Fetch.class")),
        entry(
            "opt/request", b"GET / HTTP/1.1\r\nHost: api.test:%d\r\nConnection: close\r\n\r\n" % https.port
        ),
        entry("opt/certifi/"),
        *(program(f"opt/certifi/{path.name}", path) for path in certifi),
    )
    image = Image((tmp_path / "debian.tar").read_bytes(), clients, codings=["+gzip"])
    home.build("debian", "--image", image.write_layout(tmp_path / "layout"))
    fitted = "/security", "/jssecacerts", "/cacert.pem", "/usr/lib"
    files = assert_equal_to_umoci(home, "debian", image, tmp_path, *fitted)
    assert len(files) > 5000

    url = f"https://api.test:{https.port}"
    rule = json.dumps({"host": f"api.test:{https.port}", "inspect": True})
    sandbox = home.create(
        "--template=debian", f"--allow={rule}", f"--env=URL={url}", f"--env=PORT={https.port}"
    )
    for client, script in CLIENTS.items():
        before = len(sandbox.audit(kind="request", verdict="allow"))
        assert "hello" in sandbox.attempt(script, limit=300).stdout, client
        assert len(sandbox.audit(kind="request", verdict="allow")) > before, client
    assert not sandbox.attempt(
        "keytool -list -storepass changeit -keystore /usr/lib/jvm/default-java/lib/security/jssecacerts",
        limit=300,
    ).returncode
