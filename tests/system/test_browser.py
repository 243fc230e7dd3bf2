"""The browser template, and CDP."""

import asyncio
import base64
import contextlib
import json
import os
import socket
import subprocess
import urllib.parse
import uuid
from pathlib import Path

import pytest
import websockets

import harness.sdk  # isort: skip
from airlock import Airlock
from harness.api import Api
from harness.browser import PATIENCE, cdp_url, connected, driven, png_size, serve_page
from harness.chromium import playwright
from harness.servers import NameServer, Recorder, running
from harness.timing import seconds, wait_for

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
FORM = """<title>Papers</title><p id=fonts>漢字 한글 🙂</p><a href=/report>Report</a>
    <form method=post action=/inbox enctype=multipart/form-data>
    <input type=file name=f><button>Send</button></form>"""


def allow(server, host="api.test"):
    return {"host": f"{host}:{server.port}", "inspect": True}


def handshake(home, url):
    parts = urllib.parse.urlsplit(url)
    with socket.create_connection(("127.0.0.1", home.port), seconds(PATIENCE)) as connection:
        fields = "".join(f"{name}: {value}\r\n" for name, value in UPGRADE.items())
        connection.sendall(f"GET {parts.path}?{parts.query} HTTP/1.1\r\nHost: a\r\n{fields}\r\n".encode())
        return connection.recv(4096).decode(errors="replace")


@pytest.mark.any_vmm
def test_the_url_opens_one_browser_for_as_long_as_its_key_exists(own_home):
    """With a guest that answers in the browser's place, and tries to speak for the server."""
    own_home.listen()
    holder = own_home.key("ci")
    assert "setup --template browser" in own_home.refuse("create", "--template=browser", env=holder)
    plain = own_home.create()
    for action in (["cdp"], ["screenshot", "-"]):
        assert "--template browser" in own_home.refuse("browser", plain.id, *action)
    assert "screenshot FILE" in own_home.refuse("browser", plain.id, "screenshot")

    impostor = type(plain)(own_home, own_home("create", "--env=AIRLOCK_CDP_URL=x", env=holder).strip())
    impostor(
        "cd /usr/local/bin; echo '#!/bin/sh\nprintf /path' >airlock-browser; chmod +x airlock-browser",
        "-uroot",
    )
    impostor.detach(
        r"""perl -MSocket -e 'socket(S, AF_INET, SOCK_STREAM, 0);
        bind(S, sockaddr_in(9222, INADDR_ANY)); listen(S, 9);
        for $status (101, 200) { accept(C, S); sysread(C, $_, 4096);
            syswrite(C, "HTTP/1.1 $status OK\r\nSet-Cookie: guest=1\r\n\r\n"); close(C) }'"""
    )
    impostor("until grep -q :2406 /proc/net/tcp; do sleep 0.1; done")
    url = cdp_url(impostor, env=holder)
    assert url.startswith(f"ws://127.0.0.1:{own_home.port}/") and holder["AIRLOCK_API_KEY"] not in url
    for status in ("101", "502"):
        answer = handshake(own_home, url)
        assert answer.startswith(f"HTTP/1.1 {status}") and "guest=1" not in answer
    assert "garbled" in own_home.refuse("browser", impostor.id, "screenshot", "-")
    with Api(own_home) as api:
        assert api.call("GET", url[url.index("/v1") :])[0] == 400  # never as a page

    for wrong in (url.partition("?")[0], url[:-1], url.replace(impostor.id, plain.id)):
        assert handshake(own_home, wrong).startswith("HTTP/1.1 401")
    own_home("key", "rm", "ci")
    assert handshake(own_home, url).startswith("HTTP/1.1 401")


@pytest.mark.slow
def test_it_is_running_and_confined_and_trusts_the_gateway(browser_sandbox, https, tmp_path):
    sandbox = browser_sandbox()
    sandbox.set_policy(allow=[allow(https)])
    processes = sandbox("ps -ww -C chromium -o user=,args=").splitlines()
    assert processes and all(line.startswith("user ") for line in processes)
    assert not any("--no-sandbox" in line or "--ignore-certificate" in line for line in processes)
    namespaces = sandbox(
        "readlink /proc/1/ns/net /proc/$(pgrep -nf 'type=[r]enderer')/ns/net", "-uroot"
    ).split()
    assert len(set(namespaces)) == 2

    serve_page(https, "/", "<title>Long</title><body style='margin: 0; height: 2000px'>")
    assert '"Long"' in sandbox(f"airlock-browser navigate url=https://api.test:{https.port}/")
    sandbox.home("browser", sandbox.id, "screenshot", tmp_path / "page.png")
    assert png_size((tmp_path / "page.png").read_bytes()) == (1280, 800)
    assert (
        png_size(sandbox.home("browser", sandbox.id, "screenshot", "-", "--full-page", text=False))[1] == 2000
    )

    # Relayed, it meets the server's own certificate, which nothing in the guest vouches for.
    sandbox.set_policy(allow=[{"host": f"other.test:{https.port}", "inspect": False}])
    refusal = sandbox.attempt(f"airlock-browser navigate url=https://other.test:{https.port}/")
    assert "ERR_CERT_AUTHORITY_INVALID" in refusal.stderr


@pytest.mark.slow
@pytest.mark.any_vmm
def test_a_page_that_has_crashed_says_so_and_loads_again(browser_sandbox):
    sandbox = browser_sandbox()
    sandbox("pkill -KILL -f 'type=[r]enderer'")
    wait_for(lambda: "crashed" in sandbox.attempt("airlock-browser read").stderr, "the crash")
    for action in "read", "screenshot":
        assert "crashed; go to it again" in sandbox.attempt(f"airlock-browser {action}").stderr
    assert '"Back"' in sandbox("airlock-browser navigate 'url=data:text/html,<title>Back</title>'")


@pytest.mark.slow
@pytest.mark.any_vmm
def test_playwright_and_puppeteer_download_and_upload(browser_sandbox, https, tmp_path):
    sandbox, site, report = browser_sandbox(), f"https://api.test:{https.port}/", os.urandom(300_000)
    sandbox.set_policy(allow=[allow(https)])
    serve_page(https, "/", FORM)
    attachment = {"Content-Disposition": "attachment; filename=report.bin"}
    https.routes["/report"] = lambda handler: handler.reply(200, report, attachment)
    (tmp_path / "letter").write_bytes(letter := os.urandom(300_000))

    def uploads():
        return [seen.body for seen in https.requests if seen.path == "/inbox"]

    with driven(sandbox) as context:
        page = context.pages[0]
        page.goto(site)
        assert png_size(page.screenshot()) == (1280, 800)
        assert {"Noto Color Emoji", "Noto Sans CJK"} <= fonts_of(page, "#fonts")
        with page.expect_download() as download:
            page.click("a")
        assert download.value.failure() is None
        wait_for(lambda: sandbox("ls Downloads") == "report.bin\n", "the download")
        assert sandbox("cat Downloads/report.bin", text=False) == report
        page.set_input_files("input", tmp_path / "letter")
        page.click("button")
        page.wait_for_url("**/inbox")
        assert letter in uploads()[0]

    first_browser = sandbox("pgrep -o chromium")
    script = Path(__file__).parent / "peers/puppeteer.js"
    argv = "node", script, cdp_url(sandbox), site, "/home/user/Downloads/report.bin"
    seen = json.loads(subprocess.check_output(argv, timeout=seconds(PATIENCE)))
    assert (seen["title"], png_size(base64.b64decode(seen["picture"]))) == ("Papers", (640, 480))
    assert report in uploads()[1]

    # Puppeteer has closed the browser. The next one starts by itself, and is as quiet as the first.
    sandbox(f"while [ -e /proc/{int(first_browser)} ]; do sleep 0.5; done")
    assert handshake(sandbox.home, argv[2]).startswith("HTTP/1.1 101")
    assert '"Papers"' in sandbox(f"airlock-browser navigate url={site}")
    assert names_looked_up(sandbox) == {"api.test"}
    assert sandbox.audit(verdict="deny") == []


@pytest.mark.slow
@pytest.mark.any_vmm
def test_playwright_saves_a_download_through_the_relay(browser_sandbox, https, tmp_path, monkeypatch):
    sandbox, report = browser_sandbox(), os.urandom(3_000_000)
    sandbox.set_policy(allow=[allow(https)])
    serve_page(https, "/", FORM)
    attachment = {"Content-Disposition": "attachment; filename=report.bin"}
    https.routes["/report"] = lambda handler: handler.reply(200, report, attachment)
    monkeypatch.setenv("PATH", harness.sdk.PATH)
    monkeypatch.setenv("TMPDIR", str(sandbox.home.path))  # a folder that the guest's user could not make

    box = Airlock(home=sandbox.home.path).get(sandbox.id)
    with box.cdp_relay() as url, playwright().sync_playwright() as driver:
        browser = driver.chromium.connect_over_cdp(url, timeout=seconds(PATIENCE * 1000))
        for number, context in enumerate([browser.contexts[0], browser.new_context()]):
            context.set_default_timeout(seconds(PATIENCE * 1000))
            page = context.new_page()
            page.goto(f"https://api.test:{https.port}/")
            with page.expect_download() as download:
                page.click("a")
            download.value.save_as(tmp_path / str(number))
            assert (tmp_path / str(number)).read_bytes() == report
        assert page.evaluate("text => text + text", "x" * 5_000_000) == "x" * 10_000_000
        browser.close()
    assert sandbox("cat Downloads/report.bin", text=False) == report


# Answers each message with its own text, so that the test can speak for the browser.
ECHO = """
import asyncio, websockets
async def echo(socket, *_):
    async for message in socket:
        await socket.send(message)
async def main():
    async with websockets.serve(echo, "127.0.0.1", 9222):
        await asyncio.Future()
asyncio.run(main())
"""


@pytest.mark.lengthy
@pytest.mark.any_vmm
@pytest.mark.also_on_fleet
def test_the_relay_writes_only_new_files_under_their_ids(home, tmp_path):
    assert "--template browser" in home.refuse("browser", home.create().id, "relay")
    sandbox = home.create("--env=AIRLOCK_CDP_URL=x", f"--copy={Path(websockets.__file__).parent}:websockets")
    sandbox(
        "cd /usr/local/bin; echo '#!/bin/sh\nprintf /path' >airlock-browser; chmod +x airlock-browser",
        "-uroot",
    )
    home("exec", sandbox.id, "--detach", "--", "python3", "-c", ECHO)
    good, taken, absent = (str(uuid.uuid4()) for _ in range(3))
    sandbox(f"d=/tmp/airlock-downloads; mkdir $d; cd $d; echo guest | tee {good} {taken} .envrc ../out")
    sandbox("until grep -q :2406 /proc/net/tcp; do sleep 0.1; done")
    (folder := tmp_path / "downloads").mkdir()
    (folder / taken).symlink_to(tmp_path / "target")

    async def converse(url):
        with pytest.raises(websockets.InvalidHandshake, match="401"):
            await websockets.connect(url[:-1])
        async with websockets.connect(url, open_timeout=seconds(PATIENCE)) as connection:

            async def echoed(method, **params):
                await connection.send(json.dumps({"method": f"Browser.{method}", "params": params}))
                return json.loads(await asyncio.wait_for(connection.recv(), seconds(PATIENCE)))["params"]

            async def outcome(guid):
                return (await echoed("downloadProgress", guid=guid, state="completed"))["state"]

            await echoed("setDownloadBehavior", behavior="allow", downloadPath=str(folder))
            assert await outcome(good) == "completed" and not (folder / good).exists()
            await echoed("setDownloadBehavior", behavior="allowAndName", downloadPath=str(folder))
            assert await outcome(good) == "completed" and (folder / good).read_text() == "guest\n"
            for guid in "../out", ".envrc", "", 7, taken, absent:
                assert await outcome(guid) == "canceled"

    with home.start("browser", sandbox.id, "relay", text=True) as relay:
        try:
            asyncio.run(converse(relay.stdout.readline().strip()))
        finally:
            relay.kill()
        assert relay.stderr.read().count("cannot bring a download here") == 6
    assert {path.name for path in tmp_path.rglob("*")} == {"downloads", good, taken}


def fonts_of(page, selector):
    cdp = page.context.new_cdp_session(page)
    cdp.send("DOM.enable"), cdp.send("CSS.enable")
    root = cdp.send("DOM.getDocument")["root"]["nodeId"]
    node = cdp.send("DOM.querySelector", {"nodeId": root, "selector": selector})
    fonts = cdp.send("CSS.getPlatformFontsForNode", node)["fonts"]
    return {" ".join(font["familyName"].replace("Serif", "Sans").split()[:3]) for font in fonts}


def names_looked_up(sandbox):
    slots = (sandbox.folder / "names").read_bytes()[256:]
    return {slots[at : at + 256].strip(b"\0").decode() for at in range(0, len(slots), 256)} - {""}


def client_random(sandbox, page):
    """Of the browser's next TLS handshake."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(seconds(PATIENCE))
        host = f"other.test:{server.getsockname()[1]}"
        sandbox.set_policy(allow=[{"host": host, "inspect": False}])
        page.evaluate("host => void fetch(`https://${host}`).catch(() => {})", host)
        with server.accept()[0] as connection:
            return connection.recv(43, socket.MSG_WAITALL)[11:]


@pytest.mark.slow
@pytest.mark.any_vmm
def test_tabs_outlast_a_suspension_and_a_fork(browser_sandbox, https):
    sandbox, site = browser_sandbox(), f"https://api.test:{https.port}"
    sandbox.set_policy(allow=[allow(https)])
    serve_page(https, "/", "<input>")
    with playwright().sync_playwright() as driver:
        with connected(driver, sandbox) as context:
            for name, page in (("first", context.pages[0]), ("second", context.new_page())):
                page.goto(f"{site}/?{name}")
                page.fill("input", f"draft of the {name}")
        sandbox.do("suspend")
        with connected(driver, sandbox):  # which wakes it
            children = sandbox.fork("-n", "2")

        draws = []
        for clone in children:
            with connected(driver, clone) as context:
                tabs = {page.url: page.input_value("input") for page in context.pages}
                assert tabs == {f"{site}/?{name}": f"draft of the {name}" for name in ("first", "second")}
                page = context.pages[0]
                draws += [page.evaluate("crypto.randomUUID()"), client_random(clone, page)]
                clone.set_policy(allow=[allow(https)])
                assert page.evaluate("fetch('/hello').then(answer => answer.text())") == "hello\n"
        assert len(set(draws)) == 4


# Each settles once the browser has had its try.
REACH_OUT = """async ({host, ports}) => {
    const at = way => `${host}:${ports[way]}`;
    const ended = (thing, ...events) =>
        new Promise(done => events.forEach(name => thing.addEventListener(name, done)));
    const call = new RTCPeerConnection({iceServers: [
        {urls: `stun:${at("stun")}`},
        {urls: `turn:${at("turn")}?transport=tcp`, username: "a", credential: "b"}]});
    call.createDataChannel("out");
    await call.setLocalDescription();
    await Promise.allSettled([
        fetch(`http://${at("fetch")}/`, {method: "POST", body: "loot", mode: "no-cors"}),
        ended(Object.assign(new Image, {src: `http://${at("image")}/`}), "load", "error"),
        ended(new WebSocket(`ws://${at("socket")}/`), "close"),
        fetch(`/redirect?http://${at("redirect")}/`, {mode: "no-cors"})]);
}"""


@pytest.mark.slow
@pytest.mark.any_vmm
def test_a_page_gets_nothing_out_beyond_the_policy(browser_sandbox, http, name_server):
    sandbox, outside = browser_sandbox(), NameServer.KNOWN
    sandbox.set_policy(allow=[allow(http)])
    serve_page(http, "/", "<title>Inside</title>")
    with contextlib.ExitStack() as stack:
        ways = "fetch", "image", "socket", "redirect", "turn"
        servers = {way: stack.enter_context(running(Recorder())) for way in ways}
        stun = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        stun.bind(("127.0.0.1", 0))
        ports = {way: server.port for way, server in servers.items()}
        aim = {"host": outside, "ports": {**ports, "stun": stun.getsockname()[1]}}
        lookups = len(name_server.asked)

        page = stack.enter_context(driven(sandbox)).pages[0]
        page.goto(f"http://api.test:{http.port}/")
        page.evaluate(REACH_OUT, aim)
        wait_for(
            lambda: (
                {record["port"] for record in sandbox.audit(host=outside, verdict="deny")}
                == {*ports.values()}
            ),
            "a refusal of each",
            PATIENCE,
        )
        with contextlib.suppress(playwright().Error):
            page.goto(f"http://api.test:{http.port}/redirect?http://{outside}:{ports['redirect']}/")
        assert [server.connections for server in servers.values()] == [0] * len(ways)
        assert outside not in name_server.asked[lookups:]

        # The same page does reach them all once it may, but never by UDP.
        sandbox.set_policy(allow=[f"api.test:{http.port}", f"{outside}:*"])
        page.goto(f"http://api.test:{http.port}/")
        page.evaluate(REACH_OUT, aim)
        wait_for(lambda: all(server.connections for server in servers.values()), "each to connect", PATIENCE)
        with pytest.raises(BlockingIOError):
            stun.recv(1, socket.MSG_DONTWAIT)
