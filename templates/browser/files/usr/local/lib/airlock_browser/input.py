"""The mouse and the keyboard. Pages get the events that a person's would give."""

import os
from typing import Any

from .cdp import Failure, Refusal
from .chromium import HOME
from .tabs import Element, Target, quote

# Readies an element for text, and says what kind it is.
PREPARE = """function (text) {
  const node = this.control ?? (this.nodeType == Node.TEXT_NODE ? this.parentElement : this);
  if (node.disabled || node.readOnly) return "locked";
  if (node.type == "file") return "file";
  const announce = () =>
    ["input", "change"].forEach(name => node.dispatchEvent(new Event(name, {bubbles: true})));
  node.focus();
  if (node.localName == "select") {
    const option = [...node.options].find(option => !option.disabled && option.label.trim() == text);
    if (!option) return "no option";
    option.selected = true;
    return announce(), "set";
  }
  if (["date", "time", "datetime-local", "month", "week", "color", "range"].includes(node.type)) {
    Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(node, text);
    return announce(), node.value == text ? "set" : "bad value";
  }
  if (!node.matches(":read-write")) return "no field";
  node.select ? node.select() : node.ownerDocument.getSelection().selectAllChildren(node);
  return "text";
}"""

COMPLAINTS = {
    "locked": "that field is disabled or read-only; fill in another",
    "no option": "that list has no such option; give the label of one, as the outline shows it",
    "bad value": "that field does not take this value; write it as HTML does, such as 2030-01-31 or 13:45",
    "no field": "that is not a field; give the ref of one, or click it",
}


async def corners(element: Element) -> list[float]:
    """The x and the y of each, within the element's own target."""
    target, node = element.target, element.node
    try:
        await target.call("DOM.scrollIntoViewIfNeeded", backendNodeId=node)
        quads: list[list[float]] = (await target.call("DOM.getContentQuads", backendNodeId=node))["quads"]
        return quads[0]
    except (Refusal, IndexError):
        raise Failure(
            "that is hidden or gone; read the page again, or for a list, type the option's label"
        ) from None


async def click(element: Element) -> None:
    """Sent to the element's own frame, so the layout of those around it does not matter."""
    quad = await corners(element)
    place = {"x": sum(quad[0::2]) / 4, "y": sum(quad[1::2]) / 4}
    await element.target.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
    for kind in ("mousePressed", "mouseReleased"):
        await element.target.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)


async def press(tab: Target, key: str, code: int, text: str = "") -> None:
    event: dict[str, Any] = {"key": key, "code": key, "windowsVirtualKeyCode": code}
    await tab.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
    await tab.call("Input.dispatchKeyEvent", type="keyUp", **event)


async def attach(element: Element, paths: str) -> None:
    files = [str(HOME / path) for path in paths.splitlines()]
    for file in files:
        if not os.path.isfile(file):
            raise Failure(f"there is no file {quote(file)}; give a path in the sandbox")
    await element.target.call("DOM.setFileInputFiles", backendNodeId=element.node, files=files)


async def prepare(element: Element, text: str) -> str:
    target = element.target
    try:
        id = (await target.call("DOM.resolveNode", backendNodeId=element.node))["object"]["objectId"]
    except Refusal:
        raise Failure("that is gone; read the page again") from None
    outcome = await target.call(
        "Runtime.callFunctionOn", objectId=id, functionDeclaration=PREPARE, arguments=[{"value": text}]
    )
    return str(outcome["result"].get("value", "no field"))


async def fill(element: Element, text: str) -> None:
    kind = await prepare(element, text)
    if kind in COMPLAINTS:
        raise Failure(COMPLAINTS[kind])
    if kind == "file":
        await attach(element, text)
    elif kind == "text" and text:
        await element.target.tab.call("Input.insertText", text=text)
    elif kind == "text":
        await press(element.target.tab, "Delete", 46)
