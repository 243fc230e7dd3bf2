"""The console, in Chromium."""

import base64
import json
import re
import shlex

import pytest

from harness.browser import serve_page
from harness.chromium import expect
from harness.console_page import button, confirm, open_shell, open_tab, outcome, sign_in
from harness.timing import wait_for

pytestmark = pytest.mark.any_vmm

MARKUP = "<img/src=x/onerror=alert(1)>"


def test_watching_a_sandbox_and_answering_it_by_keyboard(page, home, https):
    host = f"api.test:{https.port}"
    sandbox = home.create_with("--name=work", allow=[host], ask=[{"host": host, "methods": ["POST"]}])
    sign_in(page, home)
    assert "alk_" not in page.url and page.context.cookies() == []
    expect(page.get_by_role("link", name="work")).to_contain_text(re.compile(r"running · \d+% CPU · \d+ MiB"))

    body = f"{MARKUP} \u202egnp.exe"
    post = f"curl -s -H 'Note: {MARKUP}' -d '{body}' 'https://{host}/pay?to=me'"
    client = sandbox.start(f"curl -s 'http://other.test/{MARKUP}' >/dev/null; {post}")
    refusal, ordinary = page.locator("tr.deny").last, page.locator("tbody tr").first
    expect(refusal).to_contain_text("refused")
    expect(refusal).to_contain_text(f"other.test:80/{MARKUP}")
    colour = "row => getComputedStyle(row).backgroundColor"
    assert refusal.evaluate(colour) != ordinary.evaluate(colour)
    expect(page.locator("main img")).to_have_count(0)

    expect(page).to_have_title("(1) work · Airlock")
    page.keyboard.press("a")
    card = page.get_by_role("article")
    expect(card.get_by_role("heading")).to_have_text(f"POST {host}/pay?to=me")
    expect(card.get_by_label("Headers")).to_contain_text(MARKUP)
    expect(card.get_by_label("Body", exact=True)).to_have_text(MARKUP + r" \u{202e}gnp.exe")
    expect(page.locator("main img")).to_have_count(0)
    assert https.requests == []
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(button(card, "Approve")).to_be_focused()
    page.keyboard.press("Enter")
    assert outcome(client) == "hello\n" and https.requests[0].body == body.encode()

    page.keyboard.press("j")
    expect(page.get_by_role("heading", name="work")).to_be_visible()
    page.keyboard.press("2")
    expect(page.locator(".xterm-rows")).to_contain_text("user@")
    page.keyboard.type("echo $((6 * 7))é\n")
    expect(page.locator(".xterm-rows")).to_contain_text("42é")
    page.keyboard.press("Shift+Escape")
    expect(button(page, "Close the shell")).to_be_focused()


@pytest.mark.slow
def test_no_card_moves_under_the_pointer_and_a_refusal_can_stand(page, home, https):
    sandbox = home.create_with(ask=[f"api.test:{https.port}"])
    post = f"curl -s -dx https://api.test:{https.port}"
    sign_in(page, home)
    open_tab(page, "Approvals")
    cards = page.get_by_role("article")
    with sandbox.start(f"{post}/harmless") as decoy:
        expect(cards).to_have_count(1)
        client = sandbox.start(f"{post}/harmful")
        expect(cards).to_have_count(2)
        place = button(cards.last, "Approve").bounding_box()
        decoy.kill()
    expect(cards.first).to_contain_text("Withdrawn")
    expect(button(cards.first, "Approve")).to_be_disabled()
    assert button(cards.last, "Approve").bounding_box() == place

    cards.last.get_by_label("from now on").check()
    button(cards.last, "Refuse").click()
    assert "refused" in outcome(client) and "refused" in sandbox(f"{post}/harmful")
    assert https.requests == []
    expect(cards.last).to_contain_text("Refused")
    button(page, "Clear ended").click()
    expect(cards).to_have_count(0)


@pytest.mark.slow
def test_the_policy_changes_from_a_refusal_a_field_or_the_editor(page, home, sandbox, http):
    fetch = f"curl -s http://api.test:{http.port}"
    sandbox.attempt(fetch)
    sign_in(page, home)
    page.get_by_label("Refusals only").check()
    expect(page.locator("tbody tr:not(.deny)")).to_have_count(0)
    button(page, "Allow…").first.click()
    confirm(page, "Allow")
    expect(page.get_by_text("in force")).to_be_visible()
    assert sandbox(fetch) == "hello\n"

    open_tab(page, "Policy")
    for rule, answer in (("not a rule", ".notices .bad"), ("cdn.test", "li:has-text('cdn.test')")):
        page.get_by_label("A rule to allow").fill(rule)
        page.keyboard.press("Enter")
        expect(page.locator(answer)).to_be_visible()

    button(page, "Edit as JSON").click()
    page.get_by_label("Policy as JSON").fill('{"deny": ["a.test"], "deny": ["b.test"]}')
    button(page, "Save").click()
    expect(page.get_by_text("gives a key twice")).to_be_visible()
    wanted = {"deny": ["cdn.test"], "budget": {"requests": 50}}
    page.get_by_label("Policy as JSON").fill(json.dumps(wanted))
    home("policy", "allow", sandbox.id, "git.test")
    button(page, "Save").click()
    expect(page.get_by_text("has changed since you began")).to_be_visible()
    button(page, "Save").click()
    expect(page.get_by_text(re.compile(r"requests: \d+ of 50"))).to_be_visible()
    assert home.json("policy", "get", sandbox.id) == wanted


@pytest.mark.slow
def test_checkpoints_and_states(page, home, sandbox):
    sandbox("echo before >note")
    sign_in(page, home)
    open_tab(page, "Checkpoints")
    button(page, "Take a checkpoint").click()
    expect(button(page, "Roll back")).to_be_visible()
    sandbox("echo after >note")
    button(page, "Roll back").click()
    confirm(page, "Roll back")
    expect(page.get_by_text("Rolled back")).to_be_visible()
    assert sandbox("cat note") == "before\n"
    button(page.get_by_role("table"), "Remove").click()
    confirm(page, "Remove")
    expect(page.get_by_text("None yet")).to_be_visible()

    button(page, "Suspend").click()
    expect(page.locator(".badge")).to_have_text("suspended")
    open_tab(page, "Terminal")
    expect(button(page, "Open a shell")).to_be_enabled()
    assert sandbox.state == "suspended"
    button(page, "Resume").click()
    expect(page.locator(".badge")).to_have_text("running")

    for answer, state in (("Cancel", "running"), ("Remove", "removed")):
        button(page, "Remove").click()
        confirm(page, answer)
        expect(page.locator(".badge")).to_have_text(state)
    open_tab(page, "Audit")
    expect(page.get_by_text("The log has ended")).to_be_visible()


@pytest.mark.slow
def test_a_shell_resizes_keeps_text_as_text_and_ends_with_the_sign_in(page, home, sandbox):
    sign_in(page, home)
    screen = open_shell(page)
    hostile = rf"\e]0;owned\a\e]8;;http://other.test\alink\e]8;;\a {MARKUP} %s\n"
    page.keyboard.type(f"printf {shlex.quote(hostile)} $TERM\n")
    expect(screen).to_contain_text(f"link {MARKUP} xterm-256color")
    assert "owned" not in page.title() and page.locator("main img, [class*=xterm-underline]").count() == 0

    rows = screen.locator("> div")
    page.keyboard.type("clear; tty >/tmp/tty; echo kept-$((1 + 1))\n")
    expect(screen).to_contain_text("kept-2")
    before = rows.count()
    page.set_viewport_size({"width": 1200, "height": 900})
    expect(rows).not_to_have_count(before)
    size = "sudo stty -F $(cat /tmp/tty) size"
    wait_for(lambda: int(sandbox(size).split()[0]) == rows.count(), "the new size")

    open_tab(page, "Policy")
    open_tab(page, "Terminal")
    expect(screen).to_contain_text("kept-2")
    page.keyboard.type("exit 3\n")
    expect(page.get_by_text("exited with 3")).to_be_visible()
    button(page, "Open a shell").click()
    expect(screen).not_to_contain_text("kept-2")
    expect(screen).to_contain_text("user@")
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    wait_for(lambda: all(p["state"] == "exited" for p in home.json("ps", sandbox.id)), "the shell to end")


@pytest.mark.slow
def test_an_approver_only_looks_and_is_signed_out_with_the_key(page, own_home):
    own_home.listen()
    sign_in(page, own_home, env=own_home.key("judge", "--role=approver"))
    expect(page.get_by_role("heading", name="No sandboxes")).to_be_visible()
    own_home.create()
    page.reload()
    expect(page.locator(".tabs a")).to_have_text(["Audit", "Policy", "Checkpoints"])
    expect(page.locator("main button")).to_have_count(0)

    own_home("key", "rm", "judge")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    sign_in(page, own_home)
    own_home.shutdown()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the server")
    own_home.serve()


@pytest.mark.slow
def test_another_site_can_neither_use_nor_frame_the_console(chromium, home, sandbox, http):
    with chromium.new_context() as context:
        page = context.new_page()
        sign_in(page, home)
        origin = page.evaluate("location.origin")
        page.goto(f"http://127.0.0.1:{http.port}/")
        pause = f"{origin}/v1/sandboxes/{sandbox.id}/pause"
        page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'})", pause)
        assert "needs an API key" in (home.path / "test.log").read_text().partition(f"{sandbox.id}/pause")[2]
        assert sandbox.state == "running"

        with page.expect_console_message(lambda line: "frame-ancestors" in line.text):
            page.set_content(f"<iframe src='{origin}/console/'></iframe>")
        assert page.goto(origin.replace("127.0.0.1", "rebound.test") + "/console/").status == 403


SECOND_FACTOR = """<body style="margin: 0; background: #00f">
<form action="/verify" onsubmit="return confirm('<b>Sure?</b>')">
<input name="code" style="position: fixed; right: 0; bottom: 0; width: 10vw; height: 10vh"></form>"""


def await_colour(page, *wanted):
    corner = (
        "canvas => canvas.width ? [...canvas.getContext('2d').getImageData(20, 20, 1, 1).data] : [9, 9, 9]"
    )
    wait_for(
        lambda: all(
            abs(a - b) < 8 for a, b in zip(page.locator("canvas").evaluate(corner), wanted, strict=False)
        ),
        f"the picture to be {wanted}",
        120,
    )


@pytest.mark.slow
def test_a_person_takes_the_browser_over_for_a_second_factor(page, browser_home, browser_sandbox, https):
    site = f"api.test:{https.port}"
    serve_page(https, "/ask", SECOND_FACTOR)
    serve_page(https, "/verify", "<body style='background: #0f0'>")
    sandbox = browser_sandbox()
    sandbox.set_policy(allow=[{"host": site, "inspect": True}])
    sign_in(page, browser_home)
    open_tab(page, "Browser")
    await_colour(page, 255, 255, 255)
    sandbox(f"airlock-browser navigate url=https://{site}/ask new_tab=true")
    await_colour(page, 0, 0, 255)
    expect(page.get_by_label("Address")).to_have_value(f"https://{site}/ask")
    expect(page.get_by_role("option")).to_have_text(["about:blank", f"{site}/ask"])

    # The field is in the far corner of a picture that is shown smaller than the page.
    canvas = page.locator("canvas")
    box, shape = canvas.bounding_box(), canvas.evaluate("canvas => canvas.width / canvas.height")
    field = box["x"] + box["width"] / 2 + 0.45 * box["height"] * shape, box["y"] + 0.95 * box["height"]
    page.mouse.click(*field)
    page.keyboard.type("unsent")
    button(page, "Take over").click()
    page.mouse.click(*field)
    page.keyboard.type("12x")
    page.keyboard.press("Backspace")
    page.keyboard.insert_text("3é")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('mine')")
    for keys in "Control+a", "Control+c", "End", "Control+v":
        page.keyboard.press(keys)
    button(page, "Paste from my clipboard").click()
    expect(page.get_by_label("Input for")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("The page says: <b>Sure?</b>")).to_be_visible()
    button(page, "OK").click()
    expect(page.get_by_label("Input for")).to_be_focused()
    await_colour(page, 0, 255, 0)
    assert "/verify?code=123%C3%A9123%C3%A9mine" in [seen.path for seen in https.requests]

    button(page, "Back").click()
    await_colour(page, 0, 0, 255)
    page.get_by_label("Tab", exact=True).select_option(index=0)
    await_colour(page, 255, 255, 255)
    page.get_by_label("Address").fill("https://not an address:x")
    page.keyboard.press("Enter")
    expect(page.locator(".notices .bad")).to_contain_text("invalid URL")
    page.get_by_label("Address").fill(f"{site}/verify")
    page.keyboard.press("Enter")
    await_colour(page, 0, 255, 0)

    sandbox.do("suspend")
    expect(page.get_by_text("The sandbox is suspended")).to_be_visible()
    button(page, "Resume").click()
    expect(button(page, "Take over")).to_be_enabled()
    await_colour(page, 0, 255, 0)


@pytest.mark.slow
def test_the_live_view_shows_an_earlier_dialog_and_a_basic_sign_in(
    page, browser_home, browser_sandbox, https
):
    site = f"api.test:{https.port}"
    asks = "fetch('/asking').then(() => location = '/said?' + prompt('Who?', 'nobody'))"
    waits = f"fetch('/go').then(r => r.ok ? {asks} : setTimeout(wait, 500))"
    serve_page(https, "/ask", f"<script>(function wait() {{ {waits} }})()</script>")
    https.routes["/go"] = lambda handler: handler.reply(404, b"")
    https.routes["/said"] = lambda handler: handler.reply(401, b"", {"WWW-Authenticate": 'Basic realm="x"'})
    sandbox = browser_sandbox()
    sandbox.set_policy(allow=[{"host": site, "inspect": True}])
    sandbox(f"airlock-browser navigate url=https://{site}/ask")
    serve_page(https, "/go", "")
    wait_for(lambda: "/asking" in [seen.path for seen in https.requests], "the page to ask")

    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, browser_home)
    page.goto(f"{page.url.partition('#')[0]}#{sandbox.id}/browser")
    expect(page.get_by_text("The page says: Who?")).to_be_visible()
    assert page.get_by_label("Address").bounding_box()["width"] > 150
    button(page, "Take over").click()
    expect(page.get_by_label("Reply")).to_have_value("nobody")
    page.get_by_label("Reply").fill("ada")
    button(page, "OK").click()
    expect(page.get_by_text("asks for a Basic sign-in")).to_be_visible()
    expect(page.get_by_text("The page says")).to_be_hidden()
    assert "/said?ada" in [seen.path for seen in https.requests]


@pytest.mark.slow
def test_a_screencast_that_is_refused_is_tried_again(page, home):
    page.set_content("<body style='background: #00f'>")
    frame = {"data": base64.b64encode(page.screenshot(type="jpeg")).decode()}
    refusals = [{"error": {"message": "Not attached to an active page"}}] * 2

    def answer(socket, text):
        call, reply, events = json.loads(text), {"result": {"sessionId": "one"}}, {}
        if call["method"] == "Target.setDiscoverTargets":
            events["Target.targetCreated"] = {"targetInfo": {"type": "page", "targetId": "first"}}
        elif call["method"] == "Page.startScreencast" and refusals:
            reply = refusals.pop()
        elif call["method"] == "Page.startScreencast":
            events["Page.screencastFrame"] = frame
        socket.send(json.dumps({"id": call["id"], **reply}))
        for method, params in events.items():
            socket.send(json.dumps({"method": method, "params": params, "sessionId": "one"}))

    page.route_web_socket(re.compile("/browser/cdp"), lambda ws: ws.on_message(lambda text: answer(ws, text)))
    home.create("--env=AIRLOCK_CDP_URL=unused")
    sign_in(page, home)
    open_tab(page, "Browser")
    await_colour(page, 0, 0, 255)


@pytest.mark.slow
def test_a_browser_that_talks_nonsense_harms_nothing(page, home):
    def event(method, **params):
        return json.dumps({"method": method, "params": params, "sessionId": "one"})

    def tab(**info):
        return event("Target.targetCreated", targetInfo={"type": "page", **info})

    svg = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>").decode()
    answers = {
        "Target.setDiscoverTargets": [
            *("{", "null", "7", b"\0", event("__proto__"), event("Target.targetCreated")),
            tab(targetId="first", url={"toString": 1}),
            *(tab(targetId=str(number), url=MARKUP) for number in range(200)),
        ],
        "Page.startScreencast": [
            *(event("Page.screencastFrame", data=data, metadata=None) for data in (svg, "/9j/!", 7)),
            event("Page.javascriptDialogOpening", message=MARKUP, defaultPrompt={}),
        ],
    }

    def answer(socket, text):
        call = json.loads(text)
        socket.send(json.dumps({"id": call["id"], "result": {"sessionId": "one"}}))
        for message in answers.get(call["method"], []):
            socket.send(message)

    page.route_web_socket(re.compile("/browser/cdp"), lambda ws: ws.on_message(lambda text: answer(ws, text)))
    home.create("--env=AIRLOCK_CDP_URL=unused")
    sign_in(page, home)
    open_tab(page, "Browser")
    expect(page.get_by_text(f"The page says: {MARKUP}")).to_be_visible()
    expect(page.get_by_role("option")).to_have_text(["New tab", *[MARKUP] * 99])
    expect(page.get_by_label("Address")).to_have_value(MARKUP)
    expect(page.locator("main img, main svg")).to_have_count(0)
