"""A real OpenID provider, and a person who fills in its forms."""

import contextlib
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from harness.home import BUILD
from harness.host import free_port
from harness.peers import is_listening, started
from harness.timing import seconds, wait_for


@contextlib.contextmanager
def provider(*redirect_uris):
    """Gives its issuer."""
    port, script = free_port(), Path(__file__).parents[1] / "peers/oidc_provider.js"
    with started(
        "node", script, BUILD / "node/node_modules", port, *redirect_uris, stdout=subprocess.DEVNULL
    ):
        wait_for(lambda: is_listening(port), "the provider")
        yield f"http://127.0.0.1:{port}"


def fill_in_forms(url, login):
    """Follows the redirects to the end, as a browser would."""
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    page = browser.open(url, timeout=seconds(30))
    while prompt := re.search(r'name="prompt" value="(\w+)"', page.read().decode()):
        form = urllib.parse.urlencode({"prompt": prompt[1], "login": login, "password": "any"})
        page = browser.open(page.url, form.encode(), timeout=seconds(30))
    return page.url
