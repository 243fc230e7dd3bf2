"""Rules on requests, budgets, and changing a policy."""

import json
import shlex
import subprocess

import pytest

from harness.servers import Greeter, running
from harness.timing import seconds, wait_for

STATUS = "-s -o /dev/null -w '%{http_code} '"


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_every_request_on_a_connection_is_judged(home, https, version):
    host = f"api.test:{https.port}"
    sandbox = home.create_with(
        allow=[{"host": host, "methods": ["GET"], "paths": ["/repos/acme/**"]}],
        deny=[{"host": "api.test", "paths": ["/**/private"]}],
    )
    requests = {
        "/repos/acme/app": 200,
        "/repos/acme/@scope%2fname?q=1": 200,
        "/repos/rival/app": 403,
        "/repos/acme/app -X DELETE": 403,
        "/repos/acme/app -H X-HTTP-Method-Override:DELETE": 403,
        "/repos/acme/../rival": 403,
        "/repos/acme/%2e%2e%2Frival": 403,
        "/repos/acme/app/PRIV%41TE/": 403,
        "/repos/acme/last": 200,
    }
    each = (f"{STATUS} {version} --path-as-is https://{host}{request}" for request in requests)
    assert sandbox("curl " + " --next ".join(each), "--user=root").split() == list(
        map(str, requests.values())
    )
    assert [seen.path for seen in https.requests] == [
        path for path, status in requests.items() if status == 200
    ]


@pytest.mark.any_vmm
def test_run_ends_with_the_flags_that_would_have_allowed_it(home, http, https):
    narrow = f"--allow={{host: 'api.test:{https.port}', methods: GET}}"
    script = f"""curl -s other.test:{http.port}; curl -sd x "https://api.test:{https.port}/it's?private" """
    refused = home.attempt("run", "--name=first", narrow, "--", "sh", "-c", script)
    reasons = [record["reason"] for record in home.audit("first", kind="request")]
    assert refused.stdout.splitlines() == [f"airlock: {reason}" for reason in reasons]
    (summary,) = refused.stderr.splitlines()
    assert summary.startswith(
        f"airlock: refused other.test:{http.port}, api.test:{https.port}; to allow: --allow"
    )

    flags = shlex.split(summary.partition("to allow: ")[2])
    allowed = home.attempt("run", narrow, *flags, "--", "sh", "-c", script)
    assert (allowed.stdout, allowed.stderr) == ("hello\n" * 2, "")


def test_a_change_has_cut_what_it_forbids_when_it_returns(home, https):
    host = f"api.test:{https.port}"
    with running(Greeter()) as cut, running(Greeter()) as kept:
        stays = [f"api.test:{kept.port}", {"host": host, "paths": ["/events"], "methods": ["GET"]}]
        sandbox = home.create_with(
            allow=[*stays, f"api.test:{cut.port}", {"host": host, "methods": ["POST"]}]
        )
        scripts = [f"bash -c 'cat </dev/tcp/api.test/{server.port}'" for server in (cut, kept)]
        scripts += [f"curl -sN {options} https://{host}/events" for options in ("-dx", "-dx --http1.1", "")]
        cut_relay, kept_relay, *cut_posts, kept_get = clients = [sandbox.start(script) for script in scripts]
        assert all(client.stdout.readline() for client in clients)

        sandbox.set_policy(allow=stays)
        assert len(sandbox.audit(verdict="deny")) == 3
        https.proceed.set()
        assert [client.communicate(timeout=seconds(30))[0] for client in (cut_relay, *cut_posts)] == [b""] * 3
        assert all(client.returncode != 0 for client in cut_posts)
        assert (kept_get.communicate()[0], kept_get.returncode) == (b"second\n", 0)
        assert kept_relay.poll() is None
        kept_relay.kill()
        kept_relay.communicate()

    (_, change) = sandbox.audit(kind="policy")
    assert (change["by"], change["added"], len(change["removed"])) == ("operator", [], 2)


@pytest.mark.any_vmm
def test_rules_and_secrets_can_be_added_and_last_through_a_restart(own_home, https, token):
    home, host = own_home, f"api.test:{https.port}"
    home("secret", "set", "TOKEN", f"--to={host}", input=token)
    sandbox = home.create()
    home("policy", "allow", sandbox.id, f"{{host: '{host}', paths: /a}}")
    assert "undoes the rule" in home.refuse("policy", "allow", sandbox.id, host)
    assert sandbox(f"curl {STATUS} https://{host}/a --next {STATUS} https://{host}/b") == "200 403 "

    text = home("policy", "get", sandbox.id).replace("secrets: []", "secrets: TOKEN")
    home("policy", "set", sandbox.id, "-", input=text)
    assert home.json("policy", "get", sandbox.id) == {
        "allow": [{"host": host, "paths": ["/a"]}],
        "secrets": ["TOKEN"],
    }
    fetch = f"printenv TOKEN; curl -s https://{host}/a"
    assert sandbox(fetch) == "airlock-placeholder-TOKEN\nhello\n"
    home.shutdown()
    wait_for(lambda: sandbox.attempt(fetch).stdout.endswith("hello\n"), "the gateway's links")
    assert [seen.headers["Authorization"] for seen in https.requests] == [
        None,
        f"Bearer {token}",
        f"Bearer {token}",
    ]
    assert "inspect: false" in home.refuse(
        "create", "--secret=TOKEN", f"--allow={{host: '{host}', inspect: false}}"
    )


@pytest.mark.any_vmm
def test_an_agent_stays_under_the_conditions_of_its_key(own_home, http, tmp_path):
    home, host = own_home, f"api.test:{http.port}"
    home.listen()
    ceiling = {"allow": [{"host": host, "methods": ["GET"]}], "budget": {"requests": 2}}
    (tmp_path / "key.json").write_text(json.dumps(ceiling))
    agent = home.key("agent", "--policy", tmp_path / "key.json")
    sandbox = home("create", f"--allow={host}", env=agent).strip()

    def curl(*options):
        return home("exec", sandbox, "--", "curl", "-s", *options, host, env=agent)

    assert "key's policy" in home.refuse("policy", "allow", sandbox, "other.test", env=agent)
    home("policy", "set", sandbox, "-", input=f"allow: '{host}'\nbudget: {{requests: 99}}", env=agent)
    home("policy", "allow", sandbox, "other.test")
    assert "this sandbox's key does not allow POST" in curl("-dx")
    assert [curl(), curl()] == ["hello\n"] * 2 and "budget of 2 requests" in curl()
    assert [seen.method for seen in http.requests] == ["GET"] * 2


def test_no_restart_refills_a_budget(own_home, http):
    rules = [{"host": f"api.test:{http.port}", "inspect": True}]
    sandbox = own_home.create_with(allow=rules, budget={"requests": 2})
    fetch = f"curl -s api.test:{http.port}"
    assert [sandbox(fetch), sandbox(fetch)] == ["hello\n"] * 2
    sandbox.gateway.kill()
    own_home.shutdown()
    wait_for(lambda: "budget of 2 requests" in sandbox.attempt(fetch).stdout, "the new gateway")
    assert http.connections == own_home.json("inspect", sandbox.id)["usage"]["spent"]["requests"] == 2
    sandbox.set_policy(allow=rules, budget={"requests": 3})
    assert sandbox(fetch) == "hello\n"


@pytest.mark.any_vmm
def test_budgets_of_bytes(home, http, neighbour):
    url = f"api.test:{http.port}"
    http.routes["/sized"] = lambda handler: handler.reply(200, bytes(300_000))
    http.routes["/endless"] = lambda handler: handler.wfile.write(
        b"HTTP/1.0 200 OK\r\n\r\n" + bytes(5_000_000)
    )
    with running(Greeter()) as greeter:
        rules = [{"host": url, "inspect": True}, f"api.test:{greeter.port}"]
        sandbox = home.create_with(allow=rules, budget={"upload": "100KB", "download": "200KB"})
        guest = neighbour(sandbox)
        assert guest(f"head -c 60000 /dev/zero | curl -s --data-binary @- {url}") == "hello\n"
        assert "bytes of upload" in guest(f"head -c 60000 /dev/zero | curl -s --data-binary @- {url}")
        assert "bytes of upload" in guest(f"head -c 9000000 /dev/zero | curl -s -T - {url}")
        guest.attempt(f"head -c 9000000 /dev/zero | bash -c 'cat >/dev/tcp/api.test/{greeter.port}'")
        wait_for(lambda: sandbox.audit(kind="connection", verdict="deny"), "the relay to be cut")
    assert home.json("inspect", sandbox.id)["usage"]["spent"]["upload"] <= 100_000
    assert [len(seen.body) for seen in http.requests] == [60000]

    sandbox.set_policy(allow=rules, budget={"download": "200KB"})
    assert "bytes of download" in guest(f"curl -s {url}/sized")
    cut = guest.attempt(f"curl -s {url}/endless")
    assert cut.returncode != 0 and len(cut.stdout) <= 200_000
    assert "bytes of download" in guest(f"curl -s {url}")


@pytest.mark.any_vmm
@pytest.mark.lengthy
def test_a_suggested_policy_allows_what_was_tried_and_no_more(home, http, https, token):
    host = f"api.test:{https.port}"
    home("secret", "set", "TOKEN", f"--to={host}", input=token)
    sandbox = home.create_with(
        allow=[host, f"cdn.test:{http.port}"], deny=["evilcdn.test"], secrets=["TOKEN"]
    )
    wanted = f"""curl -s 'https://{host}/items/[1-40]' cdn.test:{http.port};
                 curl -s other.test:{http.port}/file -o /dev/null;
                 curl -sdx https://{host}/new"""
    sandbox(wanted + "; curl -s evilcdn.test")
    text = home("policy", "suggest", sandbox.id)
    assert text.splitlines() == [
        "allow:",
        f'  - {{host: "{host}", methods: [GET], paths: ["/items/**"]}}',
        f'  - {{host: "{host}", methods: [POST], paths: ["/new"]}}',
        f'  - {{host: "cdn.test:{http.port}", methods: [GET], paths: ["/"]}}',
        f'  - {{host: "other.test:{http.port}", methods: [GET], paths: ["/file"]}}  # refused',
        '  # {host: "evilcdn.test:80", methods: [GET], paths: ["/"]}'
        "  # refused, and no allow rule would change that",
        "secrets: [TOKEN]",
    ]
    again = home.attempt("run", "--policy=-", "--", "sh", "-c", wanted, input=text)
    assert (again.returncode, again.stderr) == (0, "")


CLEAN = """allow:
  - docs.example.com
  - xn--bcher-kva.example
  - {host: api.example.com, methods: [GET], paths: ["/v1/**"]}
ask: [{host: api.example.com, methods: [POST]}]
deny: [uploads.example.com]
"""


def check(home, path, *request):
    result = home.attempt("policy", "check", path, *request)
    return result.returncode, result.stdout, result.stderr


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("docs.example.com", "DOCS.Example.COM.").replace("GET", "get").encode(),
        CLEAN.replace("docs.example.com", "https://docs.example.com/").encode(),
        CLEAN.replace("xn--bcher-kva", "Bücher").encode(),
        CLEAN.replace("[GET]", "GET").replace("[uploads.example.com]", "uploads.example.com").encode(),
    ],
    ids=["clean", "windows", "utf-16", "case", "url", "international", "single"],
)
def test_check_reads_a_file_as_people_save_it(empty_home, tmp_path, saved):
    (path := tmp_path / "policy").write_bytes(saved)
    assert check(empty_home, path, "GET", "https://docs.example.com") == (
        0,
        "allow: by the rule docs.example.com\n",
        "",
    )
    assert check(empty_home, path, "GET", "http://bücher.example/")[0] == 0
    assert "methods: [GET]" in check(empty_home, path, "get", "https://api.example.com/v1/a?b")[1]
    status, text, _ = check(empty_home, path, "POST", "https://api.example.com/v1/a")
    assert status == 1 and text.startswith("ask: ")
    assert (
        "the rule uploads.example.com denies" in check(empty_home, path, "TCP", "uploads.example.com:22")[1]
    )
    assert not (empty_home.path / "api.sock").exists()


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("alow: [a.test]", '"alow" is not a key'),
        ("  - {host: b.test, method: GET}", '"method" is not a key'),
        ("  - *.b.test", "put quotes"),
        ("  - https://b.test/path", "not a URL"),
        ("  - {host: a.test, methods: GET}", "undoes the rule"),
        ("  - {host: b.test, methods: []}", "is empty"),
        ("  - {host: b.test, paths: repos}", "begin with /"),
        ("  - {host: b.test, paths: /a, inspect: false}", "inspect: false"),
        ("  - b.test: 22", "is not a key"),
        ("  - b\xe9.test", "UTF-8"),
        ("budget: {upload: lots}", "not a size"),
        ("allow: b.test", "twice"),
    ],
)
def test_a_bad_file_gets_its_line_and_the_cause(empty_home, tmp_path, line, cause):
    (path := tmp_path / "policy").write_bytes(f"allow:\n  - a.test\n{line}\n".encode("latin-1"))
    message = empty_home.refuse("policy", "check", path, "GET", "https://a.test", status=2)
    assert "line 3" in message and cause in message


@pytest.mark.any_vmm
def test_setup_fills_the_packages_group_from_the_hosts_sources(home):
    sites = subprocess.check_output(["apt-get", "indextargets", "--format", "$(SITE)"], text=True).split()
    for site in {site for site in sites if site.startswith("http")}:
        assert (
            home("policy", "check", "-", "GET", site, input="allow: group:packages")
            == "allow: by the rule group:packages\n"
        )
    assert (
        home.attempt(
            "policy", "check", "-", "GET", "https://a.test", input="allow: group:packages"
        ).returncode
        == 1
    )


@pytest.mark.any_vmm
def test_a_condition_that_holds_on_another_port_is_pointed_out(home):
    policy = "allow: a.test:8443\ndeny: {host: a.test, methods: DELETE}"
    warning = "also holds on a.test:8443, so all but a web server is refused there"
    assert warning in home.attempt("create", "--policy=-", input=policy).stderr
    denied = home.attempt("policy", "check", "-", "DELETE", "https://a.test:8443", input=policy)
    assert denied.returncode == 1 and "denies" in denied.stdout
    assert "only if it is a web server" in home("policy", "check", "-", "TCP", "a.test:8443", input=policy)
