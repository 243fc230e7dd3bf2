"""What `airlock-browser` can be asked. An action's arguments are the parameters of its function."""

import base64
import contextlib
import json
import re
import urllib.parse
from collections.abc import Awaitable, Callable

from . import input
from .cdp import Failure, Refusal
from .outline import outline
from .tabs import Browser, Target, quote

PAGE_BYTES = 32 << 10
LOAD_SECONDS = 30
MAX_LISTED_TABS = 50
MAX_PIXELS = 16384  # each way

# Lets the page act on the last event, and draw the result.
NEXT_FRAMES = """new Promise(done => {
  requestAnimationFrame(() => setTimeout(done, 100));
  setTimeout(done, 1000);
})"""
SAMPLE = "<meta charset=utf-8><h1>Aa 漢 かな 한 🙂</h1><input><button>b</button><script>1</script>"


async def settle(browser: Browser, tab: Target) -> None:
    """Waits for what an action has set off: a navigation, another tab, a download."""
    with contextlib.suppress(Refusal):  # it may be leaving, or closing
        await browser.until(lambda: not tab.is_loading, LOAD_SECONDS)
        if not tab.is_loading:
            await tab.call("Runtime.evaluate", expression=NEXT_FRAMES, awaitPromise=True)
            current = await browser.tab()
            await browser.until(lambda: not current.is_loading and current.info["url"], LOAD_SECONDS)
    await browser.until(lambda: not browser.downloads.names, LOAD_SECONDS)


def label(tab: Target) -> str:
    return f"tab {tab.number}: {quote(tab.info['title'], 200)} {quote(tab.info['url'])}"


def heading(browser: Browser, tab: Target) -> list[str]:
    notes = [
        label(tab),
        *(f"also open, {label(other)}" for other in browser.tabs[-MAX_LISTED_TABS:] if other != tab),
    ]
    notes += browser.notes
    browser.notes.clear()
    notes += [f"still downloading {quote(name)}" for name in browser.downloads.names.values()][
        :MAX_LISTED_TABS
    ]
    notes += ["the page is still loading"] if tab.is_loading else []
    return [f"[{note}]" for note in notes]


def one_page(lines: list[str], offset: int) -> list[str]:
    size = 0
    for number, line in enumerate(lines[offset:], offset):
        size += len(line.encode(errors="replace")) + 1
        if size > PAGE_BYTES and number > offset:
            return [*lines[offset:number], f"[there is more; read on with offset {number}]"]
    return lines[offset:] or [f"[the outline has {len(lines)} lines]"]


async def read(browser: Browser, tab: int = 0, offset: int = 0) -> str:
    target = await browser.tab(tab)
    await target.call("Page.bringToFront")
    lines = await outline(browser, target)
    target.info = (await target.call("Target.getTargetInfo"))["targetInfo"]  # no event tells of a new title
    return "\n".join([*heading(browser, target), *one_page(lines, offset), ""])


async def go_back(tab: Target) -> None:
    history = await tab.call("Page.getNavigationHistory")
    if history["currentIndex"] < 1:
        raise Failure("this tab has no earlier page; give a URL")
    await tab.call(
        "Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"]
    )


async def go_to(tab: Target, url: str) -> None:
    has_scheme = re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?!\d+(/|$))", url)
    if not has_scheme:
        url = ("http://" if re.match(r"(localhost|127\.0\.0\.1)\b", url) else "https://") + url
    result = await tab.call("Page.navigate", url=url)
    if result.get("errorText") and not result.get("isDownload"):
        raise Failure(f"cannot load {quote(url)}: {result['errorText']}; check the address, and the policy")


async def navigate(browser: Browser, url: str, new_tab: bool = False) -> str:
    tab = await (browser.open_tab() if new_tab else browser.tab())
    await (go_back(tab) if url == "back" else go_to(tab, url))
    await settle(browser, tab)
    return await read(browser)


async def click(browser: Browser, ref: int, confirm: bool = False) -> str:
    element = browser.element(ref)
    tab = await browser.tab(element.target.tab.number)
    browser.confirms = confirm
    await tab.call("Page.bringToFront")
    try:
        await input.click(element)
    except Refusal:
        if element.target.session in browser.targets:  # or else the click has closed it
            raise
    await settle(browser, tab)
    return await read(browser)


async def type_into(browser: Browser, ref: int, text: str, submit: bool = False) -> str:
    element = browser.element(ref)
    tab = await browser.tab(element.target.tab.number)
    await tab.call("Page.bringToFront")
    await input.fill(element, text)
    if submit:
        await input.press(tab, "Enter", 13, "\r")
    await settle(browser, tab)
    return await read(browser)


async def screenshot(browser: Browser, tab: int = 0, full_page: bool = False) -> bytes:
    target = await browser.tab(tab)
    await target.call("Page.bringToFront")
    area = {}
    if full_page:
        size = (await target.call("Page.getLayoutMetrics"))["cssContentSize"]
        clip = {"x": 0, "y": 0, "scale": 1} | {
            side: min(size[side], MAX_PIXELS) for side in ("width", "height")
        }
        area = {"clip": clip, "captureBeyondViewport": True}
    return base64.b64decode(
        (await target.call("Page.captureScreenshot", optimizeForSpeed=True, **area))["data"]
    )


async def dialog(browser: Browser, target: str, answer: str = "", text: str = "") -> str:
    """For the console. Chromium shows a dialog only to those who were attached when it opened."""
    tab = browser.find(target)
    if tab and tab.dialog and answer:
        await tab.call("Page.handleJavaScriptDialog", accept=answer == "accept", promptText=text)
    return json.dumps(tab and tab.dialog or {})


async def warm_up(browser: Browser) -> str:
    """Before the snapshot, so that clones find in memory what a first page needs."""
    tab = await browser.tab()
    await navigate(browser, "data:text/html," + urllib.parse.quote(SAMPLE))
    await screenshot(browser)
    await navigate(browser, "about:blank")
    await tab.call("Page.resetNavigationHistory")
    await screenshot(browser)
    return ""


ACTIONS: dict[str, Callable[..., Awaitable[str | bytes]]] = {
    "navigate": navigate,
    "read": read,
    "click": click,
    "type": type_into,
    "screenshot": screenshot,
    "dialog": dialog,
    "warm-up": warm_up,
}
