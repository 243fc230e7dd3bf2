"""Where a secret goes, where it does not, and how it is kept."""

import base64
import json

import pytest

from harness.api import Api
from harness.servers import Greeter, running
from harness.timing import seconds, wait_for


def give(home, token, *destinations):
    home(
        "secret", "set", "TOKEN", *(f"--to={destination}" for destination in destinations), input=token + "\n"
    )
    return home.create("--allow=api.test:*", "--allow=other.test:*", "--secret=TOKEN")


def credentials(server, header="Authorization"):
    return [request.headers.get_all(header) for request in server.requests]


def test_each_form_replaces_what_the_guest_sent(home, https, token):
    place = f"api.test:{https.port}"
    sandbox = give(
        home, token, f"{place}/bearer", f"{place}/header=header:X-Api-Key", f"{place}/basic=basic:bot"
    )
    guests = "-H 'authorization: one' -H 'Authorization: two' -H 'X-API-KEY: three'"
    sandbox(f"curl -s {guests} -H 'Connection: Authorization' https://{place}/bearer")
    sandbox(f"curl -s {guests} https://{place}/header/deeper https://{place}/basic?query")

    basic = base64.b64encode(f"bot:{token}".encode()).decode()
    assert credentials(https) == [[f"Bearer {token}"], None, [f"Basic {basic}"]]
    assert credentials(https, "X-Api-Key") == [None, [token], None]


def test_a_secret_goes_to_its_own_destination_only(home, https, other_https, http, token):
    sandbox = give(home, token, f"api.test:{https.port}/v1", f"api.test:{http.port}")
    place = f"https://api.test:{https.port}"
    elsewhere = [
        f"{place}/v10",
        f"--path-as-is {place}/v1/../admin",
        f"--path-as-is {place}/v1/%2e%2E%2fadmin",
        f"-X TRACE {place}/v1",
        f"-k https://other.test:{https.port}/v1",
        f"-k https://api.test:{other_https.port}/v1",
        f"http://api.test:{http.port}/v1",
    ]
    sandbox("; ".join(f"curl -s {request}" for request in [f"{place}/v1/yes", *elsewhere]))
    assert (
        credentials(https) + credentials(other_https) + credentials(http)
        == [[f"Bearer {token}"]] + [None] * 7
    )
    assert [record["path"] for record in sandbox.audit(secret="TOKEN")] == ["/v1/yes"]


def test_a_placeholder_elsewhere_is_plain_text_and_no_secret_follows_a_redirect(home, https, http, token):
    sandbox = give(home, token, f"api.test:{https.port}")
    target = f"http://other.test:{http.port}/landed"
    sandbox(f'curl -sL -H "X-Note: $TOKEN" -d "$TOKEN" https://api.test:{https.port}/redirect?{target}')
    assert (
        https.requests[0].headers["X-Note"] == https.requests[0].body.decode() == "airlock-placeholder-TOKEN"
    )
    assert (credentials(https), credentials(http)) == ([[f"Bearer {token}"]], [None])


def test_a_sandbox_gets_only_the_secrets_that_it_was_given(home, https, token):
    home("secret", "set", "OTHER", f"--to=api.test:{https.port}=header:X-Other", input=token)
    give(home, token, f"api.test:{https.port}")(f'test -z "$OTHER" && curl -s https://api.test:{https.port}')
    assert credentials(https, "X-Other") == [None]


def test_a_secret_opens_no_route(home, https, token):
    home("secret", "set", "TOKEN", f"--to=api.test:{https.port}", input=token)
    result = home.attempt("run", "--secret=TOKEN", "--", "curl", "-s", f"https://api.test:{https.port}")
    assert "no rule allows" in result.stdout
    assert "warning" in result.stderr and f"--allow api.test:{https.port}" in result.stderr
    assert https.connections == 0


def test_a_running_sandbox_follows_changes_to_its_secret(home, https, token):
    place = f"api.test:{https.port}"
    sandbox = give(home, token, place)
    home("secret", "set", "TOKEN", "--to", place, input="rotated")
    sandbox(f"curl -s https://{place}")
    home("secret", "rm", "TOKEN")
    sandbox(f"curl -sk https://{place}")
    assert credentials(https) == [["Bearer rotated"], None]


def test_without_the_vault_a_request_is_refused_rather_than_sent_bare(home, https, token):
    sandbox = give(home, token, f"api.test:{https.port}")
    fetch = f"curl -s https://api.test:{https.port}"
    sandbox(fetch)
    with home.role("launcher").frozen():
        home.role("vault").kill()
        assert "vault is not running" in sandbox(fetch)
    wait_for(lambda: sandbox.attempt(fetch).stdout == "hello\n", "a new vault")
    assert credentials(https) == [[f"Bearer {token}"]] * 2


@pytest.mark.any_vmm
def test_no_route_returns_a_value(home, token):
    with Api(home) as api:
        status, stored = api.call(
            "PUT", "/v1/secrets/LISTED", {"value": token, "to": ["a.test", "b.test=basic:x"]}
        )
        assert status == 200 and token not in json.dumps(stored)
        assert api.call("GET", "/v1/secrets/LISTED")[0] == 405
        status, refusal = api.call("PUT", "/v1/secrets/LISTED", '{"value": ' + token)
        assert status == 400 and token[:8] not in json.dumps(refusal)
    assert stored.pop("warnings") == [] and stored in home.json("secret", "ls")
    assert "a.test b.test=basic:x" in home("secret", "ls")
    home("secret", "rm", "LISTED")
    assert "LISTED" not in home("secret", "ls")


@pytest.mark.any_vmm
def test_editing_a_stored_secrets_destination_spoils_it(own_home, token):
    own_home("secret", "set", "TOKEN", "--to=api.test", input=token)
    stored = own_home.path / "vault/secrets/default/TOKEN"
    stored.write_text(stored.read_text().replace("api.test", "evil.test"))
    assert "damaged" in own_home.refuse("run", "--secret=TOKEN", "--", "true")


@pytest.mark.any_vmm
def test_a_lost_master_key_is_not_replaced(own_home):
    (own_home.path / "vault/master.key").unlink()
    assert "master.key is missing" in own_home.refuse("secret", "ls")


@pytest.mark.any_vmm
@pytest.mark.parametrize(
    ("arguments", "value", "cause"),
    [
        (["OK", "--to=a.test"], "", "empty"),
        (["OK", "--to=a.test"], "one\r\nX-Injected: two", "line break"),
        (["OK", "--to=a.test"], "x" * 20_000, "exceeds"),
        (["OK"], "value", "--to"),
        (["../OK", "--to=a.test"], "value", "cannot name a secret"),
        (["OK", "--to=https://a.test"], "value", "not a URL"),
        (["OK", "--to=*"], "value", "every host"),
        (["OK", "--to=a.test=header:Host"], "value", "cannot carry"),
        (["OK", "--to=a.test=digest"], "value", "the forms are bearer"),
        (["OK", "--to=a.test=aws:s3"], "a:b", "a region and a service"),
        (["OK", "--to=a.test=aws:r/s3"], "value", "ID:SECRET"),
        (["OK", "--to=a.test", "--keep=Cookie, X-Key"], "value", "one header or parameter at a time"),
        (["OK", "--for=gitlab"], "value", "no preset"),
        (["OK", "--to=a.test", "--cache=1m"], "value", "does nothing alone"),
        (["OK", "--to=a.test", "--token-url=http://a.test", "--client-id=c"], "value", "needs TLS"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_secret_is_refused(home, arguments, value, cause):
    assert cause in home.refuse("secret", "set", *arguments, input=value)


@pytest.mark.any_vmm
def test_a_value_on_the_command_line_is_refused_and_not_repeated(home, token):
    assert token not in home.refuse("secret", "set", "TOKEN", token, "--to=a.test", status=2)


@pytest.mark.any_vmm
def test_a_value_too_short_to_redact_is_warned_of(home):
    result = home.attempt("secret", "set", "SHORT", "--to=a.test", input="abc")
    assert result.returncode == 0 and "too short to redact" in result.stderr


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_the_query_form(home, https, token, version):
    sandbox = give(home, f"{token}/+&", f"api.test:{https.port}=query:key")
    sandbox(
        f"curl -s {version} 'https://api.test:{https.port}/a?key=mine&b=1;KEY=2&%6bey' https://api.test:{https.port}/b"
    )
    assert [seen.path for seen in https.requests] == [
        f"/a?b=1&key={token}%2F%2B%26",
        f"/b?key={token}%2F%2B%26",
    ]
    assert token not in home("audit", sandbox.id)


@pytest.mark.any_vmm
def test_a_preset_drops_the_other_ways_to_sign_in(home, https, token):
    place = f"api.test:{https.port}"
    home("secret", "set", "MODEL", "--for=anthropic", f"--to={place}=header:x-api-key", input=token)
    (listed,) = [secret for secret in home.json("secret", "ls") if secret["name"] == "MODEL"]
    assert "api.anthropic.com=header:x-api-key" in listed["to"] and listed["last_used"] is None

    strangers = "-H 'Authorization: Bearer stranger' -H 'Cookie: session=stranger' -H 'X-Api-Key: stranger'"
    home.create(f"--allow={place}", "--secret=MODEL")(f"curl -s {strangers} https://{place}")
    assert "stranger" not in str(https.requests[0].headers) and credentials(https, "X-Api-Key") == [[token]]
    (used,) = [secret for secret in home.json("secret", "ls") if secret["name"] == "MODEL"]
    assert used["last_used"] > listed["updated"]


@pytest.mark.any_vmm
def test_the_guests_other_credentials_are_dropped_unless_the_secret_keeps_them(home, https, token, neighbour):
    place = f"api.test:{https.port}"
    destination = f"--to={place}/v1=header:x-api-key"
    sandbox = give(home, token, destination.removeprefix("--to="))
    guest, names = neighbour(sandbox), ["Authorization", "Cookie", "Private-Token", "Idempotency-Key"]

    def passed(path, version="--http1.1"):
        headers = " ".join(f"-H '{name}: a=stranger'" for name in names)
        guest(f"curl -s {version} --path-as-is {headers} 'https://{place}{path}'")
        return [name for name in names if name in https.requests[-1].headers]

    for version in "--http1.1", "--http2":
        assert passed("/v1?access_token=stranger&page=2", version) == ["Idempotency-Key"]
        assert (https.requests[-1].path, credentials(https, "X-Api-Key")[-1]) == ("/v1?page=2", [token])
    assert sandbox.audit(kind="request")[0]["dropped"] == "Authorization,Private-Token,access_token,Cookie"
    assert passed("/other/../v1") == ["Idempotency-Key"]
    assert passed("/other") == names

    home("secret", "set", "TOKEN", destination, "--keep=authorization", "--keep=Cookie", input=token)
    assert passed("/v1") == ["Authorization", "Cookie", "Idempotency-Key"]
    (listed,) = [secret for secret in home.json("secret", "ls") if secret["name"] == "TOKEN"]
    assert listed["keep"] == ["authorization", "Cookie"]


@pytest.mark.any_vmm
def test_a_port_is_no_longer_inspected_once_the_policy_drops_its_secret(home, token, neighbour):
    with running(Greeter()) as greeter:
        sandbox = give(home, token, f"api.test:{greeter.port}")
        guest = neighbour(sandbox)
        talk = f"""import socket
with socket.create_connection(("api.test", {greeter.port})) as connection:
    connection.sendall(b"\\0cba")
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile().read())"""
        assert "is inspected" in guest.python(talk)
        home("policy", "set", sandbox.id, "-", input="allow: ['api.test:*']")
        assert guest.python(talk) == "220 ready\nabc\0\n"


@pytest.mark.any_vmm
@pytest.mark.parametrize("ending", ["expiry", "removal"])
def test_the_end_of_a_secret_cuts_what_it_had_opened(home, https, token, neighbour, ending):
    place = f"api.test:{https.port}"
    sandbox = give(home, token, place)
    guest = neighbour(sandbox)
    with guest.start(f"curl -sN https://{place}/events") as stream:
        assert stream.stdout.readline() == "first\n"
        home(
            "secret",
            *(["rm", "TOKEN"] if ending == "removal" else ["set", "TOKEN", f"--to={place}", "--ttl=1s"]),
            input=token,
        )
        assert stream.wait(seconds(30)) != 0
    https.proceed.set()
    assert "expired or been withdrawn" in sandbox.audit(verdict="deny")[0]["reason"]
    if ending == "expiry":
        assert "has expired" in guest(f"curl -s https://{place}") and len(https.requests) == 1


@pytest.mark.lengthy
@pytest.mark.any_vmm
def test_the_master_key_can_be_rotated_and_kept_elsewhere(own_home, https, token, tmp_path, egress):
    home, place = own_home, f"api.test:{https.port}"
    own_key, stored = home.path / "vault/master.key", home.path / "vault/secrets/default/TOKEN"
    home("secret", "set", "TOKEN", f"--to={place}", input=token)

    def is_usable():
        home("run", f"--allow={place}", "--secret=TOKEN", "--", "curl", "-sf", f"https://{place}")
        home.shutdown()
        return credentials(https)[-1] == [f"Bearer {token}"]

    old_key, old_secret = own_key.read_text(), stored.read_text()
    home("secret", "rekey")
    assert is_usable()
    (old,), (new,) = (json.loads(text)["keys"] for text in (old_key, own_key.read_text()))
    assert old != new and stored.read_text() != old_secret

    # As a crash would leave it, halfway through.
    own_key.write_text(json.dumps({"version": 1, "keys": [new, old]}))
    stored.write_text(old_secret)
    assert is_usable() and old not in own_key.read_text()

    first, second, file = "1" * 44, "2" * 44, tmp_path / "airlock-master-key"
    home.configure(egress=egress, master_key=str(file))
    for lines in [first], [second, first], [second]:
        file.write_text("\r\n".join(lines))
        assert is_usable() and not own_key.exists()
    assert "first line" in home.refuse("secret", "rekey")
    home.shutdown()
    file.write_text(first)
    assert "another master key" in home.refuse("secret", "ls")

    file.write_text(second)
    home.configure(egress=egress)
    home.serve(env={"CREDENTIALS_DIRECTORY": str(tmp_path)})
    assert is_usable()


@pytest.mark.any_vmm
def test_a_new_secret_cuts_a_connection_that_it_could_not_be_set_on(home, token):
    with running(Greeter()) as greeter:
        sandbox = give(home, token, "other.test")
        with sandbox.start(f"bash -c 'cat </dev/tcp/api.test/{greeter.port}'") as client:
            client.stdout.readline()
            home("secret", "set", "TOKEN", f"--to=api.test:{greeter.port}", input=token)
            assert sandbox.audit(verdict="deny") and client.stdout.read() == b""


@pytest.mark.any_vmm
def test_a_long_list_is_whole_and_no_secret_can_outgrow_it(own_home, token):
    own_home.serve()
    names = sorted(f"S{number}" for number in range(300))
    with Api(own_home) as api:
        for name in names:
            assert api.call("PUT", f"/v1/secrets/{name}", {"value": token, "to": ["a.test"]})[0] == 200
        assert (
            api.call("PUT", "/v1/secrets/A", {"value": token, "to": ["a.test:" + "0" * 300_000 + "443"]})[0]
            == 400
        )
    assert sorted(secret["name"] for secret in own_home.json("secret", "ls")) == names
