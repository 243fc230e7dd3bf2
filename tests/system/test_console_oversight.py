"""The console tells the truth about policies, approvals and usage, and shows what a team oversees."""

import json
import re

import pytest

from harness import host
from harness.chromium import expect
from harness.console_page import button, confirm, open_shell, open_tab, outcome, sign_in
from harness.fleet import Fleet
from harness.home import Sandbox
from harness.sso import provider
from harness.timing import seconds, wait_for

pytestmark = [pytest.mark.any_vmm, pytest.mark.slow]


def allow_last_refusal(page):
    expect(page.get_by_text("in force")).to_have_count(0)  # an earlier notice
    button(page, "Allow…").last.click()
    confirm(page, "Allow")
    expect(page.get_by_text("in force")).to_be_visible()


def test_a_keys_limits_are_shown_kept_and_widened_only_on_purpose(page, own_home, http, tmp_path):
    home, site = own_home, f"api.test:{http.port}"
    home.listen()
    (tmp_path / "limits.yaml").write_text("allow: [cdn.test]")
    agent = home.key("worker", "--role=agent", f"--policy={tmp_path}/limits.yaml")
    sandbox = Sandbox(home, home("create", "--allow=cdn.test", env=agent).strip())
    limits = home.json("inspect", sandbox.id)["key_policy"]
    sign_in(page, home)
    open_tab(page, "Policy")
    expect(page.get_by_label("The key's limits")).to_contain_text("cdn.test")
    button(page, "Edit as JSON").click()
    button(page, "Save").click()
    expect(button(page, "Edit as JSON")).to_be_visible()
    assert home.json("inspect", sandbox.id)["key_policy"] == limits

    assert "ask an admin" in sandbox(f"curl -s http://{site}")
    open_tab(page, "Audit")
    expect(page.locator("tr.deny").last).to_contain_text(site)
    allow_last_refusal(page)
    wait_for(lambda: sandbox(f"curl -s http://{site}") == "hello\n", "the rule to hold")

    open_tab(page, "Policy")
    button(page, "Edit as JSON").click()
    page.get_by_label("Also lift").check()
    button(page, "Save").click()
    expect(page.get_by_label("The key's limits")).to_have_count(0)


def test_allowing_a_method_or_a_denied_host_and_keeping_a_draft(page, home, http):
    site = f"api.test:{http.port}"
    sandbox = home.create_with(allow=[{"host": site, "methods": ["GET"]}], deny=["*.cdn.test"])
    post = f"curl -s -dx http://{site}/pay"
    assert "no rule allows" in sandbox(post)
    sign_in(page, home)
    allow_last_refusal(page)
    assert sandbox(post) == "hello\n"

    open_tab(page, "Policy")
    page.get_by_label("A rule to allow").fill("a.cdn.test")
    page.keyboard.press("Enter")
    expect(page.locator(".notices .warn")).to_contain_text("still refused, as the rule *.cdn.test denies it")

    draft = json.dumps({"alow": ["git.test"]})
    button(page, "Edit as JSON").click()
    page.get_by_label("Policy as JSON").fill(draft)
    page.reload()
    expect(page.get_by_label("Policy as JSON")).to_have_value(draft)
    button(page, "Save").click()
    expect(page.locator(".notices .bad")).to_contain_text('"alow" is not a key of a policy')


def test_a_card_says_what_it_approves_and_how_it_ended(page, home, https):
    sandbox = home.create_with(ask=[{"host": f"api.test:{https.port}", "methods": ["POST"]}])
    post = f"curl -s --data-binary @- https://api.test:{https.port}"
    sign_in(page, home)
    open_tab(page, "Approvals")
    cards = page.get_by_role("article")
    long = sandbox.start(f"seq 240 | sed 's/$/\\r/' | {post}/long")
    expect(cards).to_have_count(1)
    short = sandbox.start(f"printf x | {post}/short")
    expect(cards.last).to_contain_text(re.compile(r"Body: 1 byte(?!s)"))
    assert len(cards.first.get_by_label("Body", exact=True).inner_text().splitlines()) == 240
    button(cards.first, "Approve").focus()
    expect(cards.first.locator(".subject")).to_be_in_viewport()
    expect(cards.first.locator(".subject")).to_contain_text("/long")

    first, second = (request["id"] for request in home.json("approvals"))
    home("refuse", first)
    home("approve", second, "--task")
    expect(cards.first.get_by_role("status")).to_have_text("Refused by operator")
    expect(cards.last.get_by_role("status")).to_have_text("Approved by operator")
    assert "refused" in outcome(long) and outcome(short) == "hello\n"

    page.keyboard.press("j")
    open_tab(page, "Policy")
    button(page.locator("li", has_text="/short"), "Withdraw").click()
    expect(page.get_by_text("Standing answers")).to_have_count(0)
    assert "standing_answers" not in home.json("inspect", sandbox.id)


def test_gauges_and_a_shell_over_a_suspend(page, home, http):
    sandbox = home.create(f"--allow=api.test:{http.port}")
    sandbox(f"head -c 300000 /dev/zero | curl -s --data-binary @- http://api.test:{http.port}")
    sign_in(page, home)
    network, memory, disk = (page.locator(".gauge", has_text=name) for name in ("Network", "Memory", "Disk"))
    sent = re.compile(r"↑ 29\d KiB")
    expect(network).to_contain_text(sent)
    open_shell(page)
    sandbox.do("suspend")
    expect(page.get_by_text("resume it to type")).to_be_visible()
    expect(memory.locator("strong")).to_have_text("–")
    expect(disk).to_contain_text(re.compile(r"[1-9][\d.]* .iB saved"))
    button(page, "Resume").click()
    expect(memory).to_contain_text("MiB")
    expect(network).to_contain_text(sent)


def shells(sandbox):
    return sandbox("pgrep -c -f '^[^ ]*bash -l$'; true").strip()


def test_no_shell_outlives_a_rollback_or_a_restart(page, own_home):
    own_home.listen()
    sandbox = own_home.create()
    sign_in(page, own_home)
    screen = open_shell(page)
    assert shells(sandbox) == "1"
    sandbox.do("checkpoint")
    sandbox.do("rollback")
    wait_for(lambda: shells(sandbox) == "0", "the shell to end")

    button(page, "Open a shell").click()
    expect(button(page, "Close the shell")).to_be_visible()
    expect(screen).to_contain_text("user@")
    own_home.shutdown()
    own_home.serve()
    wait_for(lambda: shells(sandbox) == "0", "the second shell to end")


def test_an_emoji_is_two_cells_wide(page, home, sandbox):
    sign_in(page, home)
    screen = open_shell(page)
    page.keyboard.type(r"printf '\n\360\237\231\202\e[6n'; read -sdR at; echo column-${at#*;}." + "\n")
    expect(screen).to_contain_text("column-3.")


def test_a_failed_sandbox_can_be_rolled_back_or_resumed(page, home):
    sandbox = home.create()
    sandbox("echo first >note; sync")
    sandbox.do("checkpoint")
    sign_in(page, home)
    open_tab(page, "Checkpoints")
    for way in "Roll back", "Resume…":
        sandbox.vmm.kill()
        expect(button(page, "Resume…")).to_be_visible()
        button(page, way).click()
        confirm(page, way.rstrip("…"))
        expect(button(page, "Pause")).to_be_visible()
        assert sandbox("cat note") == "first\n"


def test_nodes_are_shown_and_a_lost_sandbox_resumes_from_its_save(page, postgres, s3_server, clone_seed, vmm):
    with Fleet.started(
        postgres, s3_server, clone_seed, vmm, 1, ("n1", "n2"), node_lease=f"{seconds(6):.0f}s"
    ) as fleet:
        sandbox = fleet.home.create()
        sandbox("echo saved >/dev/shm/value")
        sandbox.do("checkpoint")
        sign_in(page, fleet.home)
        open_tab(page, "Nodes")
        for name in "n1", "n2":
            expect(page.get_by_role("row", name=name)).to_contain_text("ready")
        page.go_back()

        fleet.home("node", "rm", "--force", fleet.node_of(sandbox))
        button(page, "Resume…").click()
        expect(page.get_by_role("dialog")).to_contain_text("go back to its last save")
        confirm(page, "Resume")
        expect(button(page, "Pause")).to_be_visible()
        assert sandbox("cat /dev/shm/value") == "saved\n"


def test_forks_volumes_changes_and_logs(page, home, tmp_path):
    home("volume", "create", "shown", "--size=64M")
    sandbox = home.create("--name=first", f"--workspace={tmp_path}", "--volume=shown:/data:ro")
    sandbox("echo '<b>new</b>' >.envrc")
    sign_in(page, home)
    open_tab(page, "Changes")
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"added.*\.envrc.*on sight")])
    expect(page.get_by_label("Patch")).to_contain_text("+<b>new</b>")

    button(page, "Fork").click()
    page.get_by_text("Forks:").get_by_role("link").click()
    expect(page.get_by_text("Forked from").get_by_role("link")).to_have_text("first")
    fork = page.url.partition("#")[2]
    home("rm", fork)
    page.reload()
    open_tab(page, "read its audit log")
    expect(page.get_by_text("The log has ended")).to_be_visible()
    expect(page.locator("tbody")).to_contain_text(sandbox.id)

    open_tab(page, "Volumes")
    expect(page.get_by_role("row", name="shown").get_by_role("link")).to_have_text("first")
    open_tab(page, "Admin log")
    expect(page.get_by_role("row", name="volume.create").last).to_contain_text("shown")
    home("rm", sandbox.id)
    home("volume", "rm", "shown")
    expect(page.get_by_role("row", name="volume.remove").last).to_contain_text("shown")


def test_a_spent_link_and_a_server_that_has_gone(page, own_home):
    link = own_home("console").strip()
    page.goto(link)
    expect(button(page, "Sign out")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("still signed in as before")).to_be_visible()
    own_home.shutdown()
    expect(page.get_by_role("alert")).to_contain_text("run `airlock console` for a new link")
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_signing_in_with_the_companys_login_keeps_the_place(page, own_home):
    port = host.free_port()
    console = f"http://127.0.0.1:{port}/console/"
    with provider(console) as issuer:
        groups = {"security": {"tenant": "acme", "role": "approver"}}
        own_home.configure(sso={"issuer": issuer, "client_id": "airlock", "groups": groups})
        own_home.serve("--listen", f"127.0.0.1:{port}")
        page.goto(f"{console}?code=forged&state=forged")
        expect(page.get_by_role("alert")).to_contain_text("did not begin that sign-in")

        page.goto(f"{console}#volumes")
        button(page, "Use your company's login").click()
        page.locator("[name=login]").fill("ada:security")
        page.locator("[name=password]").fill("any")
        button(page, "Sign-in").click()
        button(page, "Continue").click()
        expect(page.get_by_text("approver · acme")).to_be_visible()
        assert page.url == f"{console}#volumes"
