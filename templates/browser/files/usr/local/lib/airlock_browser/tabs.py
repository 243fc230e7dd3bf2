"""What is open in the browser, whoever opened it."""

import asyncio
import contextlib
import itertools
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .cdp import Connection, Failure, Json, Refusal
from .downloads import Downloads

MAX_NOTES = 20
MAX_QUOTED = 500
NAVIGATION = "Page.navigate", "Page.getNavigationHistory", "Page.navigateToHistoryEntry"

# Neither is used twice, even across starts of the browser, so a stale one cannot hit something else.
tab_numbers, refs = itertools.count(1), itertools.count(1)


def quote(text: object, limit: int = MAX_QUOTED) -> str:
    """A page's words, on one line."""
    words = str(text)
    return json.dumps(words[:limit], ensure_ascii=False) + ("..." if len(words) > limit else "")


class Target:
    """A tab, or a frame that has a process of its own."""

    def __init__(self, cdp: Connection, info: Json, session: str) -> None:
        self.cdp, self.info, self.session = cdp, info, session
        self.id: str = info["targetId"]
        self.number = next(tab_numbers) if info["type"] == "page" else 0
        self.holder: Element | None = None  # a frame's <iframe>
        self.is_loading = self.has_crashed = False
        self.dialog: Json | None = None
        self.refs: dict[int, int] = {}  # by node

    async def call(self, method: str, **params: Any) -> Json:
        if self.has_crashed and method not in NAVIGATION:  # Chromium would never answer
            raise Refusal("the page has crashed; go to it again")
        return await self.cdp.call(method, self.session, **params)

    def ref(self, node: int) -> int:
        return self.refs.get(node) or self.refs.setdefault(node, next(refs))

    @property
    def tab(self) -> "Target":
        return self.holder.target.tab if self.holder else self


@dataclass
class Element:
    target: Target
    node: int


class Browser:
    def __init__(self, cdp: Connection) -> None:
        self.cdp = cdp
        self.targets: dict[str, Target] = {}  # by session; the last tab is the current one
        self.changed = asyncio.Event()
        self.notes: deque[str] = deque(maxlen=MAX_NOTES)  # for the next answer
        self.confirms: bool | None = None  # None leaves dialogs to other clients
        self.downloads = Downloads(cdp, self.note)
        cdp.on("Target.targetCreated", self.on_created)
        cdp.on("Target.attachedToTarget", self.on_attached)
        cdp.on("Target.detachedFromTarget", self.on_detached)
        cdp.on("Target.targetInfoChanged", self.on_changed)
        for event, listener in {
            "Inspector.targetCrashed": lambda tab, _: self.on_crash(tab, True),
            "Inspector.targetReloadedAfterCrash": lambda tab, _: self.on_crash(tab, False),
            "Page.frameStartedLoading": lambda tab, event: self.on_loading(tab, event, True),
            "Page.frameStoppedLoading": lambda tab, event: self.on_loading(tab, event, False),
            "Page.frameNavigated": self.on_navigated,
            "Page.javascriptDialogOpening": self.on_dialog,
            "Page.javascriptDialogClosed": lambda tab, _: self.on_dialog(tab, None),
        }.items():
            self.on_target(event, listener)

    def on_target(self, name: str, listener: Callable[[Target, Json], None]) -> None:
        def deliver(session: str, event: Json) -> None:
            if session in self.targets:
                listener(self.targets[session], event)
                self.changed.set()

        self.cdp.on(name, deliver)

    def on_created(self, _: str, event: Json) -> None:
        if event["targetInfo"]["type"] == "page":
            self.cdp.send("Target.attachToTarget", targetId=event["targetInfo"]["targetId"], flatten=True)

    def on_attached(self, _: str, event: Json) -> None:
        self.targets[event["sessionId"]] = Target(self.cdp, event["targetInfo"], event["sessionId"])
        self.cdp.send("Page.enable", event["sessionId"])
        self.changed.set()

    def on_detached(self, _: str, event: Json) -> None:
        if target := self.targets.pop(event["sessionId"], None):
            target.is_loading = False
            self.changed.set()

    def on_changed(self, _: str, event: Json) -> None:
        if target := self.find(event["targetInfo"]["targetId"]):
            if target.info["url"] != event["targetInfo"]["url"]:
                self.make_current(target)
            target.info = event["targetInfo"]

    def on_crash(self, target: Target, has_crashed: bool) -> None:
        target.has_crashed = has_crashed

    def on_loading(self, target: Target, event: Json, is_loading: bool) -> None:
        if event["frameId"] == target.id:
            target.is_loading = is_loading

    def on_navigated(self, target: Target, event: Json) -> None:
        if event["frame"]["id"] == target.id:
            target.refs.clear()

    def on_dialog(self, tab: Target, dialog: Json | None) -> None:
        tab.dialog = dialog
        self.answer_dialogs()

    def answer_dialogs(self) -> None:
        for tab in self.tabs:
            if tab.dialog and self.confirms is not None:
                kind, message, text = (
                    tab.dialog.get(key, "") for key in ("type", "message", "defaultPrompt")
                )
                accept = self.confirms or kind in ("alert", "beforeunload")
                self.cdp.send("Page.handleJavaScriptDialog", tab.session, accept=accept, promptText=text)
                self.note(
                    f"{'accepted' if accept else 'dismissed'} the page's {kind} dialog: {quote(message)}"
                )
                tab.dialog = None

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.changed.set()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Gives up quietly."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self.changed.clear()
                    await self.changed.wait()

    @property
    def tabs(self) -> list[Target]:
        return [target for target in self.targets.values() if target.number]

    def find(self, id: str) -> Target | None:
        return next((target for target in self.targets.values() if target.id == id), None)

    def make_current(self, tab: Target) -> None:
        if tab.session in self.targets:
            self.targets[tab.session] = self.targets.pop(tab.session)

    async def open_tab(self) -> Target:
        id = (await self.cdp.call("Target.createTarget", url="about:blank"))["targetId"]
        await self.until(lambda: self.find(id))
        return next(tab for tab in self.tabs if tab.id == id)

    async def tab(self, number: int = 0) -> Target:
        """With no number, the one that was last opened, used or taken to another address."""
        found = [tab for tab in self.tabs if number in (0, tab.number)]
        if number and not found:
            raise Failure(f"there is no tab {number}; read the page for a list of them")
        tab = found[-1] if found else await self.open_tab()
        self.make_current(tab)
        return tab

    async def frame(self, id: str, holder: Element) -> Target | None:
        """None if the frame shares its parent's process."""
        if not self.find(id):
            with contextlib.suppress(Failure):
                await self.cdp.call("Target.attachToTarget", targetId=id, flatten=True)
        if target := self.find(id):
            target.holder = holder
        return target

    def element(self, ref: int) -> Element:
        for target in self.targets.values():
            for node, known in target.refs.items():
                if known == ref:
                    return Element(target, node)
        raise Failure(f"nothing on the page has the ref {ref}; read the page again")
