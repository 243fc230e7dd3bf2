"""The key that `airlock e2b env` makes, as E2B's own clients meet it."""

import json
import re
from datetime import datetime, timedelta

import pytest

from harness.e2b import Clients

pytestmark = pytest.mark.any_vmm

REACH = """
import sys, e2b
with e2b.Sandbox.create() as sandbox:
    print(sandbox.commands.run("curl -s " + " ".join(sys.argv[1:])).stdout)
"""

PYTHON_REFUSALS = """
import json
from e2b import Sandbox, Secret, Template

def refusal(action):
    try:
        action()
    except Exception as error:
        return str(error)

def rules(value):
    return {"rules": {"api.test": [{"transform": {"headers": {"Authorization": value}}}]}}

only = {"allow_out": ["api.test"], "deny_out": ["0.0.0.0/0"]}
with Sandbox.create() as sandbox:
    print(json.dumps({
        "--role admin": [
            refusal(lambda: Template.build(Template().from_base_image(), "mine")),
            refusal(sandbox.create_snapshot),
            refusal(lambda: Sandbox.delete_snapshot("mine")),
            refusal(lambda: Secret.create("mine", "a long enough value")),
            refusal(lambda: Sandbox.create(network=rules("Bearer a-long-enough-value"))),
        ],
        "--allow": [
            refusal(lambda: Sandbox.create(network=only)),
            refusal(lambda: sandbox.update_network(only)),
        ],
        "--secret THEIRS": [refusal(lambda: Sandbox.create(network=rules("Bearer ${e2b.secrets.theirs}")))],
    }))
"""

JAVASCRIPT_REFUSALS = """
import { Sandbox, Template } from "e2b";
const refusal = (promise) => promise.then(() => null, (error) => error.message);
console.log(JSON.stringify({
  "--role admin": [
    await refusal(Template.build(Template().fromBaseImage(), "mine")),
    await refusal(Sandbox.createSnapshot("0123456789ab")),
  ],
  "--allow": [await refusal(Sandbox.create({ network: { allowOut: ["api.test"], denyOut: ["0.0.0.0/0"] } }))],
}));
"""


def made_by(home, *options):
    (name,) = re.findall(r"e2b-\w+", home.attempt("e2b", "env", *options).stderr)
    return next(key for key in home.json("key", "ls") if key["name"] == name)


def lifetime(key):
    return datetime.fromisoformat(key["expires"]) - datetime.fromisoformat(key["created"])


def test_the_key_is_an_agents_and_expires(own_home):
    usual = made_by(own_home)
    assert usual["role"] == "agent" and lifetime(usual) == timedelta(days=7)
    admin = made_by(own_home, "--role=admin", "--ttl=2h", "--allow=api.test")
    assert admin["role"] == "admin" and lifetime(admin) == timedelta(hours=2)
    assert admin["e2b_policy"]["allow"] == ["api.test"] and "policy" not in admin
    assert "expires" not in made_by(own_home, "--ttl=never")
    assert "agent or admin" in own_home.refuse("e2b", "env", "--role=approver")


def test_a_key_that_is_given_is_used_unless_an_option_asks_for_another(e2b):
    holder = e2b.home.key("given", "--role=admin")
    digits = holder["AIRLOCK_API_KEY"].removeprefix("alk_")
    assert digits in e2b.home("e2b", "env", env=holder)
    assert digits not in e2b.home("e2b", "env", "--allow=api.test", env=holder)


@pytest.mark.lengthy
@pytest.mark.parametrize("role", [[], ["--role=admin"]], ids=["agent", "admin"])
def test_the_network_is_closed_until_an_option_opens_it(own_home, http, role):
    own_home.listen()
    place = f"api.test:{http.port}"
    urls = f"http://{place}/named", f"http://other.test:{http.port}/other"
    assert f"--allow {place}" in Clients(own_home, role).python("-c", REACH, urls[0])
    assert http.requests == []
    assert "--allow other.test" in Clients(own_home, [*role, f"--allow={place}"]).python("-c", REACH, *urls)
    assert [request.path for request in http.requests] == ["/named"]


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_each_refusal_names_the_option_that_it_needs(e2b, language):
    clients = Clients(e2b.home, options=())
    output = (
        clients.python("-c", PYTHON_REFUSALS) if language == "python" else clients.node(JAVASCRIPT_REFUSALS)
    )
    for option, messages in json.loads(output).items():
        for message in messages:
            assert f"`airlock e2b env {option}" in message
