"""What the sync client has in place of ../_async/runtime.py."""

import threading
import weakref
from collections.abc import Callable
from operator import call as offload
from threading import Lock
from time import sleep
from typing import TypeVar

import httpx

__all__ = ["Lock", "close_with", "enterable", "offload", "sleep", "spawn"]

Function = TypeVar("Function")


def spawn(work: Callable[[], None]) -> Callable[[], object]:
    """A thread cannot be cancelled, so work that is abandoned runs on until it ends by itself."""
    threading.Thread(target=work, daemon=True).start()
    return lambda: None


def close_with(owner: object, http: httpx.Client) -> None:
    weakref.finalize(owner, http.close)


def enterable(function: Function) -> Function:
    return function
