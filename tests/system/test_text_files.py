"""Files as people save and type them."""

import json

import pytest

from harness.api import Api
from harness.images import Image, busybox

pytestmark = pytest.mark.any_vmm


def as_powershell_saves(text):
    return text.replace("\n", "\r\n").encode("utf-16")


def check(home, policy, *request):
    result = home.attempt("policy", "check", "-", *request, input=policy.encode(), text=False)
    return (result.stdout + result.stderr).decode()


def test_a_secret_goes_upstream_without_its_files_mark(home, https, neighbour, tmp_path, token):
    place = f"api.test:{https.port}"
    names = "MARKED", "WIDE", "FILE", "COMMAND", "API"
    to = {name: f"{place}=header:X-{name}" for name in names}
    (path := tmp_path / "token").write_bytes(as_powershell_saves(f"{token}\n"))
    for name, saved in ("MARKED", f"{token}\r\n \r\n\r\n".encode("utf-8-sig")), ("WIDE", path.read_bytes()):
        assert home.attempt("secret", "set", name, "--to", to[name], input=saved, text=False).returncode == 0
    home("secret", "set", "FILE", "--to", to["FILE"], "--file", path)
    home("secret", "set", "COMMAND", "--to", to["COMMAND"], "--command", f"cat {path}")
    with Api(home) as api:
        assert api.call("PUT", "/v1/secrets/API", {"to": [to["API"]], "value": f"\ufeff{token}"})[0] == 200

    sandbox = home.create(f"--allow={place}", *(f"--secret={name}" for name in names))
    assert neighbour(sandbox)(f"curl -s https://{place}") == "hello\n"
    assert [https.requests[0].headers[f"X-{name}"] for name in names] == [token] * len(names)


def test_a_space_after_a_secret_gets_a_warning(home, token):
    result = home.attempt("secret", "set", "SPACED", "--to=a.test", input=f"{token} \n")
    assert result.returncode == 0 and "ends with a space" in result.stderr


@pytest.mark.lengthy
def test_a_dockerignore_holds_in_utf_16_and_is_refused_in_a_code_page(home, publish, tmp_path):
    image = publish(Image(busybox()))
    (context := tmp_path / "context").mkdir()
    for name in "kept", "clé":
        (context / name).touch()
    (context / "Dockerfile").write_bytes(as_powershell_saves(f"FROM {image}\nCOPY . /app\nRUN ls /app\n"))
    ignored = "Dockerfile\nclé\n"

    (context / ".dockerignore").write_bytes(ignored.encode("cp1252"))
    assert ".dockerignore: line 2 is not text in UTF-8" in home.refuse_build("wide", context)
    (context / ".dockerignore").write_bytes(as_powershell_saves(ignored))
    result = home.attempt("template", "build", "wide", context, limit=600)
    listed = [line.strip() for line in result.stderr.splitlines()]
    assert result.returncode == 0 and "kept" in listed and not {"clé", "Dockerfile"} & set(listed), listed


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (as_powershell_saves('{"auths": {},\n}'), "invalid JSON at line 2"),
        ('{"é": 1}'.encode("cp1252"), "line 1 is not text in UTF-8"),
    ],
    ids=["comma", "code-page"],
)
def test_a_fault_in_dockers_config_is_named(home, http, tmp_path, saved, cause):
    http.routes["/v2/"] = http.routes["/v2/app/manifests/latest"] = lambda handler: handler.reply(
        401, headers={"WWW-Authenticate": 'Basic realm="tests"'}
    )
    (tmp_path / "config.json").write_bytes(saved)
    image, env = f"http://localhost:{http.port}/app", {"DOCKER_CONFIG": str(tmp_path)}
    assert cause in home.refuse_build("pulled", "--image", image, env=env)


def test_the_servers_own_files_may_be_in_utf_16(own_home, egress, certificate, https, neighbour, tmp_path):
    (roots := tmp_path / "ca.pem").write_bytes(as_powershell_saves(certificate.read_text()))
    own_home.configure(egress={**egress, "ca_file": str(roots)})
    settings = own_home.path / "config.yaml"
    settings.write_bytes(as_powershell_saves(settings.read_text()))
    sandbox = own_home.create(f"--allow={{host: 'api.test:{https.port}', methods: [GET]}}")
    assert neighbour(sandbox)(f"curl -s https://api.test:{https.port}") == "hello\n"


def test_a_rule_takes_what_it_lacks_from_those_merged_into_it(empty_home):
    policy = """
allow:
  - &reads {host: a.test, methods: [GET]}
  - &posts {host: b.test, methods: [POST], paths: [/in]}
  - <<: *reads
    host: c.test
  - {host: d.test, <<: [*reads, *posts]}
"""
    for request, verdict in {
        "GET https://c.test/": "allow",
        "POST https://c.test/": "deny",
        "GET https://d.test/in": "allow",
        "POST https://d.test/in": "deny",
        "GET https://d.test/out": "deny",
    }.items():
        assert check(empty_home, policy, *request.split()).startswith(f"{verdict}: "), request


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("allow: [docs.example.com/]", "ends in a slash"),
        ("allow: ['docs.example.com:8443/']", "ends in a slash"),
        ("allow: [docs.example.com/guide]", "a host has no slash"),
        ("allow:\n\t- a.test", "not tabs"),
        ("\ufeffallow:\n\t- a.test", "not tabs"),
        ("# café\nallow:\n\t- a.test", "not tabs"),
        ("allow: [{<<: a.test}]", "a mapping belongs here"),
        ("allow: [&a {host: a.test}, {<<: *a, <<: *a}]", "given twice"),
        ('{"deny": ["a.test"], "deny": []}', "given twice"),
    ],
)
def test_a_refusal_names_the_cause(empty_home, policy, cause):
    assert cause in check(empty_home, policy, "GET", "https://a.test")


def test_the_api_names_a_repeated_key(home):
    body = json.dumps({"policy": {"deny": ["a.test"], "again": []}}).replace("again", "deny")
    with Api(home) as api:
        status, answer = api.call("POST", "/v1/sandboxes", body.encode())
    assert status == 400 and "gives a key twice" in answer["error"]["message"]
