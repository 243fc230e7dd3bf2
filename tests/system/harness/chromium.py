"""Debian's Chromium on the host, driven by Playwright."""

import contextlib
import shutil
import sys

import pytest

from harness.home import BUILD
from harness.timing import seconds

# It reaches loopback, and looks up no name.
RESOLVER_RULES = "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def playwright():
    """Imported late, as hosts that run no browser test do not have it."""
    if (folder := str(BUILD / "peers/playwright")) not in sys.path:
        sys.path.append(folder)
    from playwright import sync_api

    return sync_api


def expect(subject):
    playwright().expect.set_options(timeout=seconds(30_000))
    return playwright().expect(subject)


@contextlib.contextmanager
def launched():
    if not shutil.which("chromium"):
        pytest.skip("this host has no Chromium; Ubuntu packages it only as a snap")
    with playwright().sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[f"--host-resolver-rules={RESOLVER_RULES}"]
        )
        yield browser
        browser.close()
