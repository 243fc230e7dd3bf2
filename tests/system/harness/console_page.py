"""What a person does in the console."""

from harness.chromium import expect
from harness.timing import seconds


def sign_in(page, home, **options):
    page.goto(home("console", **options).strip())
    expect(button(page, "Sign out")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def confirm(page, verb):
    button(page.get_by_role("dialog"), verb).click()


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def open_shell(page):
    open_tab(page, "Terminal")
    expect(page.locator(".xterm-rows")).to_contain_text("user@")
    return page.locator(".xterm-rows")


def outcome(client):
    return client.communicate(timeout=seconds(60))[0].decode()
