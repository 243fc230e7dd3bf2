"""The manual's examples, run from its own text."""

import base64
import json
import os
import shlex
import shutil
import socket
import subprocess

import pytest

from git_server import GitServer, make_certificate, make_repository
from harness import host, images
from harness.api import Api
from harness.browser import cdp_url, png_size, serve_page
from harness.chromium import playwright
from harness.e2b import JAVASCRIPT, Clients, find_node
from harness.home import AIRLOCK, Home, Sandbox
from harness.lone_host import lone_host
from harness.manual import adapted, examples, follow
from harness.mcp import sdk
from harness.servers import Recorder, at_port_443
from harness.stock import clone_stock
from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm

ALL = slice(None)
WORK = "airlock create --name work --copy package.json:package.json"


@pytest.mark.parametrize(
    ("page", "blocks", "before", "expected"),
    [
        (
            "getting-started",
            ALL,
            "",
            ["no rule allows example.com", "hello", "airlock-placeholder-API_KEY", "42"],
        ),
        ("coding-agents", ALL, "", ["Agent"]),
        ("lifecycle", ALL, "", []),
        pytest.param("volumes", ALL, "", ["remember this"], marks=pytest.mark.lengthy),
        ("commands", slice(1), "", ["hello\nhi"]),
        pytest.param("commands", slice(1, 3), WORK, ["serving", '"build"'], marks=pytest.mark.slow),
        ("secrets", ALL, "", ["hello"]),
        ("api", ALL, "airlock ls", ['"data":"aGkK"']),
        ("audit", ALL, "airlock run --name work -- curl -s example.com", ["no rule allows", "intact"]),
        ("console", ALL, "", ["/console/#"]),
        ("operating", ALL, "airlock secret set KEPT --to example.com <<<$TOKEN", []),
        ("e2b", slice(1), "", ["GNU/Linux"]),
    ],
)
def test_the_examples_run(own_home, example_site, token, tmp_path, page, blocks, before, expected):
    own_home.configure(egress=example_site.egress)
    variables = {"TOKEN": token, "ID": "AKIAEXAMPLEEXAMPLE00", "SECRET": token, "CLIENT_SECRET": token}
    output = follow(own_home, tmp_path, before, *examples(page)[blocks], **variables)
    assert all(text in output for text in expected) and token not in output


def test_the_readme_clones_a_private_repository(own_home, token, tmp_path):
    (owner := tmp_path / "acme").mkdir()
    make_repository(owner)

    def forge(certificate, address):
        return GitServer(tmp_path, certificate, "x-access-token", token, address)

    with at_port_443(forge, tmp_path, "github.com") as server:
        own_home.configure(egress=server.egress)
        follow(own_home, tmp_path, adapted(examples("README")[1], {"make install": ""}), TOKEN=token)


def test_the_policy_holds_a_request_until_it_is_approved(own_home, tmp_path):
    with at_port_443(Recorder, tmp_path, "api.github.com") as forge:
        own_home.configure(egress={**forge.egress, "groups": {"packages": ["mirror.example.com"]}})
        own_home("secret", "set", "GITHUB_TOKEN", "--to=api.github.com", input="not-a-real-token-0123456789")
        policy, *others = examples("policy", "yaml")
        for other in others:
            own_home("run", "--policy=-", "--", "true", input=other)
        sandbox = Sandbox(own_home, own_home("create", "--policy=-", input=policy).strip())
        with sandbox.start("curl -s -d title=Hi https://api.github.com/repos/acme/app/issues") as client:
            (held,) = wait_for(lambda: own_home.json("approvals"), "the request to be held")
            approve = adapted(examples("policy")[0], {"3f9c2a81b07d": held["id"]})
            assert "title=Hi" in follow(own_home, tmp_path, approve)
            assert client.communicate(timeout=seconds(60))[0] == b"hello\n"


def serve_greeting(sandbox, port):
    sandbox("echo up >index.html")
    sandbox.detach(f"python3 -m http.server --bind 127.0.0.1 {port}")
    sandbox(f"until curl -s localhost:{port}; do sleep 0.2; done")


def test_a_port_is_forwarded_and_linked_to(own_home, tmp_path):
    own_home.listen()
    sandbox = own_home.create("--name=work")
    forward, link = examples("commands")[3].splitlines()
    for port in 5432, 3000:
        serve_greeting(sandbox, port)

    with own_home.start(*shlex.split(forward, comments=True)[1:], text=True) as forwarder:
        try:
            address, port = forwarder.stdout.readline().strip().split(":")
            with socket.create_connection((address, port), seconds(60)) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                assert connection.makefile("rb").read().endswith(b"\r\nup\n")
        finally:
            forwarder.kill()
    assert follow(own_home, tmp_path, f'curl -sL -b /dev/null "$({link}\n)"') == "up\n"


def test_an_e2b_port_takes_its_token(own_home, tmp_path):
    own_home.listen()
    source = (
        "import e2b; s = e2b.Sandbox.create(); print(s.sandbox_id, s.get_host(8000), s.traffic_access_token)"
    )
    made, address, token = Clients(own_home).python("-c", source).split()
    serve_greeting(Sandbox(own_home, made), 8000)
    assert follow(own_home, tmp_path, examples("e2b")[1], HOST=address, TOKEN=token) == "up\n"


def test_the_mcp_configurations_connect(own_home, tmp_path):
    own_home.configure(egress={"groups": {"packages": ["mirror.example.com"]}})
    own_home.listen()
    holder = own_home.key("editor", "--policy=-", input="allow: [group:packages]")
    on_stdio, over_http = examples("mcp", "json")

    follow(own_home, tmp_path, *examples("mcp"), **holder)
    on_stdio = json.loads(adapted(on_stdio, {"/src": tmp_path}))["mcpServers"]["airlock"]
    with sdk(own_home, "auto", AIRLOCK.with_name(on_stdio["command"]), *on_stdio["args"]) as client:
        assert client.run("ls app") == "package.json\n"

    here = {"https://airlock.example.com:7447": holder["AIRLOCK_URL"], "alk_...": holder["AIRLOCK_API_KEY"]}
    over_http = json.loads(adapted(over_http, here))["mcpServers"]["airlock"]
    bearer = over_http["headers"]["Authorization"].removeprefix("Bearer ")
    with sdk(own_home, "auto", over_http["url"], bearer) as client:
        assert client.run("echo hi") == "hi\n"


def test_the_api_answers_as_its_page_shows(home, sandbox):
    events, error = examples("api", "json")
    with Api(home) as api:
        seen = list(api.lines("POST", f"/v1/sandboxes/{sandbox.id}/exec", {"argv": ["echo", "hi"]}))
        refusal = api.call("GET", "/v1/sandboxes/x")[1]
    assert seen == [json.loads(line) for line in adapted(events, {"81": seen[0]["pid"]}).splitlines()]
    cure = refusal["error"]["message"].partition("; ")[2]
    assert refusal == json.loads(adapted(error, {"...": json.dumps(cure)[1:-1]}))


def test_a_server_takes_every_setting(empty_home, tmp_path):
    certificate, port = make_certificate(tmp_path, "localhost"), host.free_port()
    (master_key := tmp_path / "key").write_text(base64.b64encode(os.urandom(32)).decode())
    master_key.chmod(0o600)
    own = {
        "7447": port,
        "/etc/airlock/chain.pem": certificate,
        "/etc/airlock/key.pem": certificate.with_suffix(".key"),
        "/etc/airlock/key": master_key,
        "/etc/corp-ca.pem": certificate,
        "5353": host.free_port(),
        "3128": host.free_port(),
    }
    empty_home.link_images()
    (empty_home.path / "config.yaml").write_text(adapted(examples("operating", "yaml")[0], own))
    empty_home.serve()
    holder = {
        "AIRLOCK_URL": f"https://localhost:{port}",
        "AIRLOCK_CA_FILE": str(certificate),
        "AIRLOCK_API_KEY": empty_home("key", "create", "ci", "--role=admin").strip(),
    }
    assert empty_home("run", "--allow=group:packages", "--", "echo", "hi", env=holder) == "hi\n"


def test_a_team_is_set_up(own_home, tmp_path):
    (serve, make_key), (elsewhere, others) = examples("teams")[0].splitlines(), examples("teams")[1:]
    (own_home.path / "config.yaml").write_text("vmm: qemu\n" + "".join(examples("teams", "yaml")))
    with lone_host(own_home, tmp_path) as server:
        own_home.serve(*shlex.split(adapted(serve, {"sudo airlock serve": ""})))
        key = follow(own_home, tmp_path, make_key).strip()
        (tmp_path / "ci.yaml").write_text("allow: [example.com]")
        shutil.copy(own_home.path / "tls/ca.pem", tmp_path / "airlock-ca.pem")
        output = server(
            *["bash", "-euc", adapted(elsewhere, {"alk_...": key}) + others],
            env={"PATH": f"{AIRLOCK.parent}:{os.defpath}", "HOME": tmp_path},
            cwd=tmp_path,
        )
    assert output.startswith("alk_") and json.loads(output.splitlines()[1])["role"] == "admin"
    assert {key["name"]: key["tenant"] for key in own_home.json("key", "ls")} == {
        "lead": "acme",
        "ci": "acme",
    }


@pytest.mark.slow
def test_templates_are_built(own_home, tmp_path):
    """From a small image, in which busybox plays the project's tools."""
    tools = {"make": 'echo "made $1"', "npm": "exec httpd -f -p 3000 -h /www", "curl": 'wget -qO- "$2"'}
    scripts = (
        images.entry(f"bin/{name}", f"#!/bin/sh\n{text}\n".encode(), mode=0o755)
        for name, text in tools.items()
    )
    (project := tmp_path / "project").mkdir()
    (project / "Dockerfile").write_text("FROM tools\nRUN mkdir /www && echo up >/www/index.html\n")
    own_home.configure(egress={"groups": {"packages": ["mirror.example.com"]}})
    with images.registry(tmp_path, {}, "") as registry:
        image = registry.push(images.Image(images.busybox(), images.layer(*scripts)))
        script = adapted(
            "".join(examples("templates")), {"registry.example.com/team/tools:1.4": f"http://{image}"}
        )
        assert "made test" in follow(own_home, project, script)
    assert own_home("run", "--template=web", "--", "curl", "-s", "localhost:3000") == "up\n"


@pytest.fixture
def browsing(new_path, example_site):
    clone_stock("browser", home := Home(new_path()))
    home.configure(egress=example_site.egress)
    home.listen()
    yield home
    home.destroy()


@pytest.mark.slow
def test_a_browser_is_driven(browsing, example_site, tmp_path):
    serve_page(example_site, "/", "<title>Example</title>")
    assert "ws://127.0.0.1" in follow(browsing, tmp_path, *examples("browser"))
    assert png_size((tmp_path / "page.png").read_bytes()) == (1280, 800)
    with playwright().sync_playwright() as driver:
        names = {"playwright": driver, "url": cdp_url(Sandbox(browsing, "web"))}
        exec(examples("browser", "python")[0], names)
        assert names["page"].title() == "Example"

    source = f"""import puppeteer from "puppeteer-core";
        const url = process.argv[2];
        {examples("browser", "js")[0]}
        console.log(await (await browser.pages())[0].title());
        await browser.disconnect();"""
    argv = find_node(), "--input-type=module", "-", names["url"]
    title = subprocess.check_output(argv, input=source, text=True, cwd=JAVASCRIPT, timeout=seconds(300))
    assert title == "Example\n"


@pytest.mark.slow
def test_a_login_becomes_a_profile(browsing, example_site, token, tmp_path):
    cookie = {"Set-Cookie": "session=0123456789abcdef; HttpOnly; Path=/"}
    serve_page(example_site, "/account/login", "Welcome", cookie)
    sign_in = "airlock exec work -- curl -d password=airlock-placeholder-SHOP_PASSWORD https://shop.example.com/account/login"
    prepare, reuse = examples("logins")
    follow(browsing, tmp_path, prepare, sign_in, reuse, PASSWORD=token)
    login, orders = example_site.requests
    assert login.body == f"password={token}".encode()
    assert orders.headers["Cookie"] == "session=0123456789abcdef"


def test_an_e2b_rule_sets_a_secret(own_home, example_site, token):
    own_home.configure(egress=example_site.egress)
    own_home.listen()
    source = f"from e2b import Sandbox, Secret\nvalue = {token!r}\n" + examples("e2b", "python")[0]
    Clients(own_home).python("-", input=source)
    (made,) = own_home.json("ls")
    assert Sandbox(own_home, made["id"])("curl -s https://api.example.com/") == "hello\n"
    assert example_site.requests[0].headers["Authorization"] == f"Bearer {token}"


@pytest.mark.slow
def test_an_e2b_template_serves_its_site(own_home, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("up")
    own_home.listen()
    # A package that is there already, as a test asks no index.
    build = adapted(examples("e2b-templates", "python")[0], {'"requests"': '"pip"'})
    (tmp_path / "build.py").write_text(build + 'print(sandbox.commands.run("curl -s localhost:8000").stdout)')
    assert Clients(own_home).python(tmp_path / "build.py", limit=600).endswith("up\n")


@pytest.mark.slow
def test_the_code_interpreter_gives_a_table_and_a_chart(stock_home):
    source = examples("e2b-templates", "python")[1]
    output = Clients(stock_home("code-interpreter-v1")).python("-", input=source, limit=300)
    assert output == "{'units': [3, 5]}\n5.0\n"
