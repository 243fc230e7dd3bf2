"""What `secret set --for` fills in."""

import pytest

from harness.servers import Recorder, at_port_443

pytestmark = pytest.mark.any_vmm


def test_a_preset_sets_its_tools_variables_whatever_the_secrets_name(home, token):
    for name, preset in ("FORGE", "github"), ("CLAUDE", "anthropic"), ("GPT", "openai"):
        home("secret", "set", name, f"--for={preset}", input=token)
    home("secret", "set", "GH_TOKEN", "--to=a.test", input=token)
    sandbox = home.create("--secret=GH_TOKEN", "--secret=FORGE", "--secret=CLAUDE", "--secret=GPT")
    values = sandbox("printenv GITHUB_TOKEN ANTHROPIC_API_KEY OPENAI_API_KEY GH_TOKEN").split()
    assert values == [f"airlock-placeholder-{name}" for name in ("FORGE", "CLAUDE", "GPT", "GH_TOKEN")]


def test_githubs_token_reaches_files_and_archives_but_not_signed_urls(own_home, neighbour, tmp_path, token):
    given = "raw.githubusercontent.com", "codeload.github.com", "media.githubusercontent.com"
    signed = "objects.githubusercontent.com", "lfs.github.com"
    with at_port_443(Recorder, tmp_path, *given, *signed) as github:
        own_home.configure(egress=github.egress)
        own_home("secret", "set", "FORGE", "--for=github", input=token)
        guest = neighbour(own_home.create("--secret=FORGE", *(f"--allow={host}" for host in given + signed)))
        guest("curl -sf -H 'Authorization: own' " + " ".join(f"https://{host}" for host in given + signed))
    assert {seen.headers["Host"]: seen.headers["Authorization"] for seen in github.requests} == {
        **dict.fromkeys(given, f"Bearer {token}"),
        **dict.fromkeys(signed, "own"),
    }
