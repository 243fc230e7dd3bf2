"""What the async client needs from asyncio. ../_sync/runtime.py has the same names, on threads."""

import asyncio
import functools
from asyncio import Lock, sleep
from asyncio import to_thread as offload
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, TypeVar

import httpx

__all__ = ["Lock", "close_with", "enterable", "offload", "sleep", "spawn"]

Arguments = ParamSpec("Arguments")
Resource = TypeVar("Resource", bound=AbstractAsyncContextManager[Any])


def spawn(work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], object]:
    """Starts the work in the background, and returns a function that abandons it."""
    return asyncio.create_task(work()).cancel


def close_with(owner: object, http: httpx.AsyncClient) -> None:
    """Does nothing, as a finalizer cannot wait. asyncio closes the sockets that it collects."""


class Opening(Coroutine[Any, Any, Resource]):
    """A coroutine that `async with` accepts too, which then enters its result."""

    def __init__(self, coroutine: Coroutine[Any, Any, Resource]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Resource]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Resource:
        self._resource = await self._coroutine
        await self._resource.__aenter__()
        return self._resource

    async def __aexit__(self, *exception: Any) -> None:
        await self._resource.__aexit__(*exception)


def enterable(
    function: Callable[Arguments, Coroutine[Any, Any, Resource]],
) -> Callable[Arguments, Opening[Resource]]:
    """Lets callers write `async with f()` for `async with await f()`."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Opening[Resource]:
        return Opening(function(*args, **kwargs))

    return wrapper
