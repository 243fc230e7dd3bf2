"""The browser in a sandbox, from outside."""

import contextlib
import struct

from harness.chromium import playwright
from harness.timing import seconds

PATIENCE = 120


@contextlib.contextmanager
def connected(driver, sandbox):
    """Gives the browser's own context, whose tabs outlast the connection."""
    browser = driver.chromium.connect_over_cdp(cdp_url(sandbox), timeout=seconds(PATIENCE * 1000))
    try:
        browser.contexts[0].set_default_timeout(seconds(PATIENCE * 1000))
        yield browser.contexts[0]
    finally:
        browser.close()


@contextlib.contextmanager
def driven(sandbox):
    """As connected(), for a test that has no Playwright running yet."""
    with playwright().sync_playwright() as driver, connected(driver, sandbox) as context:
        yield context


def cdp_url(sandbox, **options):
    return sandbox.home("browser", sandbox.id, "cdp", **options).strip()


def serve_page(server, path, html, headers=None):
    headers = {"Content-Type": "text/html; charset=utf-8", **(headers or {})}
    server.routes[path] = lambda handler: handler.reply(200, html.encode(), headers)


def png_size(picture):
    assert picture.startswith(b"\x89PNG\r\n\x1a\n") and picture.endswith(b"IEND\xaeB`\x82")
    return struct.unpack(">II", picture[16:24])
