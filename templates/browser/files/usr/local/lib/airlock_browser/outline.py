"""A page's accessibility tree as indented text: a ref, a role, a name and some states on each line."""

import contextlib
from collections.abc import Iterator

from .cdp import Json, Refusal
from .tabs import Browser, Element, Target, quote

MAX_TEXT = 6000  # characters of one line's name; longer text goes on in further lines
MAX_INDENT = 32
MAX_FRAME_DEPTH = 8

SILENT_ROLES = {"none", "generic", "RootWebArea", "LabelText", "MenuListPopup", "rowgroup", "paragraph"}
SKIPPED_ROLES = {"InlineTextBox", "LineBreak", "ListMarker"}
FLAGS = "disabled", "focused", "selected", "required", "readonly", "modal"
STATES = "checked", "pressed", "expanded"


def value(node: Json, key: str) -> str:
    return str(node.get(key, {}).get("value", ""))


def properties(node: Json) -> dict[str, str]:
    return {entry["name"]: value(entry, "value") for entry in node.get("properties", [])}


def details(node: Json) -> Iterator[str]:
    known = properties(node)
    if value(node, "value"):
        yield f"value={quote(value(node, 'value'), MAX_TEXT)}"
    if value(node, "role") == "heading" and "level" in known:
        yield f"level={known['level']}"
    if value(node, "role") == "link" and "url" in known:
        yield f"url={quote(known['url'])}"
    yield from (flag for flag in FLAGS if known.get(flag) == "True")
    yield from (f"{state}={known[state].lower()}" for state in STATES if state in known)


def is_shown(node: Json) -> bool:
    known = properties(node)
    if node["ignored"] or value(node, "role") == "RootWebArea":
        return False
    return value(node, "role") not in SILENT_ROLES or known.get("focusable") == "True"


def describe(node: Json, said: str) -> list[str]:
    """`said` is what the line above has told already."""
    role, name = value(node, "role"), value(node, "name").strip()
    if role != "StaticText":
        return [" ".join([role, *([quote(name, MAX_TEXT)] if name else []), *details(node)])]
    starts = [] if name in said else range(0, len(name), MAX_TEXT)
    return [quote(name[start : start + MAX_TEXT], MAX_TEXT) for start in starts]


class Outline:
    def __init__(self, browser: Browser) -> None:
        self.browser = browser
        self.lines: list[str] = []

    async def add_frame(self, target: Target, frame: str, indent: int = 0, depth: int = 0) -> None:
        tree = (await target.call("Accessibility.getFullAXTree", frameId=frame))["nodes"]
        nodes = {node["nodeId"]: node for node in tree}
        pending = [(node, indent, "") for node in tree[:1]]
        while pending:
            node, indent, said = pending.pop()
            if value(node, "role") in SKIPPED_ROLES:
                continue
            if is_shown(node):
                self.add_node(target, node, indent, said)
                indent, said = indent + 1, f"{value(node, 'name')}\0{value(node, 'value')}"
            if value(node, "role").startswith("Iframe") and depth < MAX_FRAME_DEPTH:
                await self.add_inner_frame(Element(target, node["backendDOMNodeId"]), indent, depth + 1)
            pending += [(nodes[id], indent, said) for id in reversed(node.get("childIds", [])) if id in nodes]

    def add_node(self, target: Target, node: Json, indent: int, said: str) -> None:
        for line in describe(node, said):
            ref = f"#{target.ref(node['backendDOMNodeId'])} " if "backendDOMNodeId" in node else ""
            self.lines.append(f"{'  ' * min(indent, MAX_INDENT)}{ref}{line}")

    async def add_inner_frame(self, holder: Element, indent: int, depth: int) -> None:
        with contextlib.suppress(Refusal):  # frames come and go
            node = (await holder.target.call("DOM.describeNode", backendNodeId=holder.node))["node"]
            if frame := node.get("frameId"):
                target = await self.browser.frame(frame, holder) or holder.target
                await self.add_frame(target, frame, indent, depth)


async def outline(browser: Browser, tab: Target) -> list[str]:
    result = Outline(browser)
    await result.add_frame(tab, tab.id)
    return result.lines
