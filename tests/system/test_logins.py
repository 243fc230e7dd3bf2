"""Passwords that the gateway types, cookies that it keeps, and profiles."""

import email
import json
import re
import secrets
import ssl
from html import escape
from http.client import HTTPSConnection
from urllib.parse import parse_qs

import pytest

from harness import host, peers
from harness.browser import driven

PLACEHOLDER = "airlock-placeholder-PASSWORD"
CURL = "curl -s -b jar -c jar"


class Site:
    """Gives a session to whoever posts to /login, and says at /me whether one is good."""

    def __init__(self, server):
        self.server, self.sessions = server, []
        self.address = f"api.test:{server.port}"
        self.url = f"https://{self.address}"
        server.routes |= {"/login": self.sign_in, "/me": self.recognise, "/logout": self.sign_out}

    def sign_in(self, handler):
        self.sessions.append(secrets.token_hex(16) + "7")
        cookie = f"session={self.sessions[-1]}; HttpOnly; Secure; Path=/"
        handler.reply(200, headers={"Set-Cookie": cookie, "set-cookie": "theme=dark"})

    def recognise(self, handler):
        is_known = any(f"session={session}" in (handler.headers["Cookie"] or "") for session in self.sessions)
        handler.reply(200, b"welcome" if is_known else b"stranger")

    def sign_out(self, handler):
        handler.reply(200, headers={"Set-Cookie": "session=; Max-Age=0; Path=/"})

    @property
    def last(self):
        return self.server.requests[-1]


@pytest.fixture
def password(token):
    return f'{token}&"é= <+'


@pytest.fixture
def site(https):
    return Site(https)


def holder_in(home, site, password, *options):
    home("secret", "set", "PASSWORD", f"--to={site.address}/login=login:pass", input=password)
    return home.create(f"--allow={site.address}", "--secret=PASSWORD", *options)


@pytest.fixture
def holder(home, site, password):
    return holder_in(home, site, password)


def sign_in(guest, site):
    assert guest(f"{CURL} -d pass={PLACEHOLDER} {site.url}/login; {CURL} {site.url}/me") == "welcome"


@pytest.mark.any_vmm
def test_the_password_goes_in_its_field_of_each_kind_of_body(holder, site, password, neighbour):
    guest = neighbour(holder)
    for version in "--http1.1", "--http2", "--http1.1 -H Transfer-Encoding:chunked":
        guest(f"curl -s {version} -d user={PLACEHOLDER} -d pass={PLACEHOLDER} {site.url}/login")
        assert parse_qs(site.last.body.decode()) == {"user": [PLACEHOLDER], "pass": [password]}

    guest(f"""curl -s --json '{{"pass": "{PLACEHOLDER}", "stay": true}}' {site.url}/login""")
    assert json.loads(site.last.body) == {"pass": password, "stay": True}

    guest(f"curl -s -F user=ann -F pass={PLACEHOLDER} {site.url}/login")
    head = f"Content-Type: {site.last.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + site.last.body).get_payload()
    assert [part.get_payload(decode=True) for part in parts] == [b"ann", password.encode()]
    assert len(holder.audit(kind="request", secret="PASSWORD")) == 5


@pytest.mark.any_vmm
def test_it_goes_nowhere_else(home, site, password, token, other_https, http, neighbour):
    others = f"https://other.test:{other_https.port}", f"http://api.test:{http.port}"
    rules = (json.dumps({"host": url.partition("//")[2], "inspect": True}) for url in others)
    holder = holder_in(home, site, password, *(f"--allow={rule}" for rule in rules))
    guest, form = neighbour(holder), f"pass={PLACEHOLDER}"
    for url in *(f"{url}/login" for url in others), f"{site.url}/comments", f"{site.url}/login/../comments":
        guest(f"curl -s --path-as-is -d {form} {url}")
    guest(f"curl -s -d comment={PLACEHOLDER} '{site.url}/login?{form}'")
    guest(f"curl -s -H Content-Type:text/plain -d {form} {site.url}/login")
    guest(f"curl -s --data-binary @- {site.url}/login", f"{form}&long={'x' * 300_000}")

    seen = site.server.requests + other_https.requests + http.requests
    assert len(seen) == 7 and all(PLACEHOLDER.encode() in request.body for request in seen)
    assert token not in "".join(f"{request.path} {request.headers} {request.body}" for request in seen)
    assert len(site.last.body) > 300_000 and not holder.audit(secret="PASSWORD")
    assert "needs the path" in home.refuse("secret", "set", "X", "--to=api.test=login:pass", input=password)


@pytest.mark.any_vmm
def test_a_page_that_repeats_the_password_or_the_cookie_shows_neither(holder, site, password, neighbour):
    guest = neighbour(holder)
    sign_in(guest, site)
    site.server.routes["/debug"] = lambda handler: handler.reply(
        200, f'<input value="{escape(password)}"> {handler.headers["Cookie"]}'.encode()
    )
    page = guest(f"{CURL} {site.url}/debug")
    assert f'value="{PLACEHOLDER}"' in page and "theme=dark" in page
    assert "session=airlock-cookie-" in page and site.sessions[0] not in page


@pytest.mark.any_vmm
def test_a_cookie_of_the_guests_choosing_tests_no_guess_at_a_kept_one(holder, site, neighbour):
    guest = neighbour(holder)
    sign_in(guest, site)
    (session,) = site.sessions
    site.server.routes["/debug"] = lambda handler: handler.reply(200, f"<p>Session1:{session}</p>".encode())
    site.server.routes["/choose"] = lambda handler: handler.reply(
        200, headers={"Set-Cookie": f"choice={handler.path.partition('?')[2]}; HttpOnly"}
    )
    pages = [
        guest(f"curl -s '{site.url}/choose?Session1:{guess}'; curl -s {site.url}/debug")
        for guess in ("zzzz", session[:4])
    ]
    assert pages[0] == pages[1] and pages[0].startswith("<p>Session1:airlock-cookie-")


@pytest.mark.any_vmm
def test_beside_another_secret_only_the_kept_cookies_are_sent(home, site, password, token, neighbour):
    home("secret", "set", "KEY", f"--to={site.address}/me=header:X-Key", input=token[::-1])
    guest = neighbour(holder_in(home, site, password, "--secret=KEY"))
    sign_in(guest, site)
    assert site.last.headers["Cookie"] == f"session={site.sessions[0]}"
    guest(f"{CURL} -H Authorization:stranger -H X-CSRF-Token:1 -d pass=x {site.url}/login")
    headers = site.last.headers
    assert "theme=dark" in headers["Cookie"] and "X-CSRF-Token" in headers and "Authorization" not in headers


@pytest.mark.lengthy
def test_a_session_stays_outside_and_lasts_through_a_suspend_a_fork_and_a_crash(holder, site, token):
    sign_in(holder, site)
    assert "theme\tdark" in holder("cat jar")
    (stand_in,) = re.findall(r"airlock-cookie-\w+", holder("cat jar"))
    needles = {token.encode(), site.sessions[0].encode(), stand_in.encode()}
    holder("cat jar >/dev/shm/kept")
    assert host.found_in(holder.vmm.memory(), needles) == {stand_in.encode()}
    assert not host.found_in(host.file_pieces(holder.folder / "cookies"), needles)

    holder.do("suspend")
    holder.do("resume")
    (child,) = holder.fork()
    holder.gateway.kill()
    for sandbox in holder, child:
        assert sandbox(f"{CURL} --retry 30 --retry-delay 1 --retry-all-errors {site.url}/me") == "welcome"
    child(f"cp jar old; {CURL} {site.url}/logout")
    assert child(f"curl -s -b old {site.url}/me") == "stranger"
    assert holder(f"{CURL} {site.url}/me") == "welcome"
    assert holder.audit(kind="request", path="/me", cookies=1)


@pytest.mark.any_vmm
def test_a_cookies_placeholder_is_useless_in_another_sandbox_or_once_the_secret_is_gone(home, holder, site):
    sign_in(holder, site)
    other = home.create(f"--allow={site.address}", "--secret=PASSWORD")
    assert other(f"cat >jar; {CURL} {site.url}/me", "-i", input=holder("cat jar")) == "stranger"
    home("secret", "rm", "PASSWORD")
    assert holder(f"{CURL} {site.url}/me") == "stranger"


@pytest.mark.any_vmm
def test_a_profile_signs_in_a_later_task_until_it_is_revoked(home, holder, site):
    assert "sign in there" in home.refuse("profile", "save", "shop", holder.id)
    sign_in(holder, site)
    assert "a secret's name" in home.refuse("profile", "save", "PASSWORD", holder.id)
    home("profile", "save", "shop", holder.id)
    assert holder.audit(kind="profile", secret="shop")
    holder.do("rm")
    home("secret", "rm", "PASSWORD")

    (profile,) = home.json("profile", "ls")
    assert (profile["name"], profile["to"]) == ("shop", [f"{site.address}=cookies"])
    assert host.found_in_files(home.tree("vault", "state/audit"), [site.sessions[0].encode()]) == {}

    later = home.create(f"--allow={site.address}", "--profile=shop")
    assert later(f"curl -s {site.url}/me") == "welcome"
    assert later(f"curl -s -H Sec-Fetch-Site:cross-site -d buy=1 {site.url}/me") == "stranger"
    assert site.sessions[0] not in later("env")
    home("profile", "rm", "shop")
    assert later(f"curl -s {site.url}/me") == "stranger"
    assert "holds no cookies" in home.refuse("profile", "save", "again", later.id)
    assert "no profile shop" in home.refuse("profile", "rm", "shop")


def heard_over_cdp(page):
    """Gathers what the browser says of its own traffic, raw headers and bodies of requests included."""
    heard, cdp = [], page.context.new_cdp_session(page)
    for event in "requestWillBeSent", "responseReceived":
        cdp.on(f"Network.{event}", heard.append)
        cdp.on(f"Network.{event}ExtraInfo", heard.append)
    cdp.send("Network.enable")
    return heard


def admin_status(port, certificate, session):
    tls = ssl.create_default_context(cafile=certificate)
    tls.check_hostname = False
    connection = HTTPSConnection("127.0.0.1", port, context=tls)
    connection.request("GET", "/admin/", headers={"Host": "api.test", "Cookie": f"sessionid={session}"})
    return connection.getresponse().status


@pytest.mark.slow
@pytest.mark.any_vmm
def test_playwright_signs_in_to_djangos_admin(browser_home, browser_sandbox, certificate, token, tmp_path):
    with peers.script("django_admin.py", "django", tmp_path, certificate, token) as django:
        site = f"api.test:{django.port}"
        browser_home("secret", "set", "PASSWORD", f"--to={site}/admin/login/=login:password", input=token)
        sandbox = browser_sandbox(f"--allow={site}", "--secret=PASSWORD")
        with driven(sandbox) as context:
            page = context.pages[0]
            heard = heard_over_cdp(page)
            page.goto(f"https://{site}/admin/auth/user/")
            page.fill("[name=username]", "ann")
            page.fill("[name=password]", PLACEHOLDER)
            page.click("[type=submit]")
            assert page.inner_text(".field-email") == "private@example.com"
            cookies = {cookie["name"]: cookie["value"] for cookie in context.cookies()}
            told = json.dumps([heard, cookies, page.content()]).encode()

        (session,) = (path.name.removeprefix("sessionid") for path in tmp_path.glob("sessionid*"))
        stand_in = cookies["sessionid"]
        needles = {token.encode(), session.encode(), stand_in.encode()}
        assert host.found_in([told], needles) == {stand_in.encode()}
        assert host.found_in(sandbox.vmm.memory(), needles) == {stand_in.encode()}
        sandbox(f"echo {stand_in} >kept; sync")
        assert host.found_in(host.file_pieces(sandbox.work / "disk"), needles) == {stand_in.encode()}

        assert admin_status(django.port, certificate, session) == 200
        assert admin_status(django.port, certificate, stand_in) == 302
