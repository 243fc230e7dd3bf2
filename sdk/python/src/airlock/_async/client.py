"""The client, and what belongs to a whole tenant: its sandboxes, secrets, volumes and approvals."""

import builtins
import contextlib
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Literal, Self, Unpack

from .._settings import DEFAULT_HOME, Settings, connection_lost, saved_key
from .._wire import Json, as_list, encode, load, sandbox_request, segment, warn
from ..errors import AirlockError
from ..types import Approval, Duration, OAuth, Path, SandboxOptions, Secret, Size, Volume
from .runtime import enterable
from .sandbox import AsyncSandbox
from .transport import AsyncTransport


def _setting(given: Path | None, name: str) -> str:
    return os.environ.get(f"AIRLOCK_{name}", "") if given is None else os.fspath(given)


class AsyncAirlock:
    """A client of one server or fleet. It connects when it is first used.

    Each setting defaults to the CLI's variable: AIRLOCK_URL, AIRLOCK_API_KEY, AIRLOCK_TENANT,
    AIRLOCK_CA_FILE and AIRLOCK_HOME. Without a URL, it uses the socket in the home.

    `retries` is how often a request is sent again when the server is busy or full. `reconnect_timeout` is
    how many seconds to wait for a server that has gone away.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        tenant: str | None = None,
        ca_file: Path | None = None,
        home: Path | None = None,
        retries: int = 3,
        reconnect_timeout: float = 60,
    ) -> None:
        url = (url or "") if home is not None else _setting(url, "URL")
        settings = Settings(
            url=url,
            api_key=_setting(api_key, "API_KEY").strip() or saved_key(url),
            tenant=_setting(tenant, "TENANT"),
            ca_file=_setting(ca_file, "CA_FILE"),
            home=os.path.abspath(_setting(home, "HOME") or DEFAULT_HOME),
            retries=retries,
            reconnect_timeout=reconnect_timeout,
        )
        self._transport = AsyncTransport(settings)
        self.secrets = AsyncSecrets(self._transport)
        self.volumes = AsyncVolumes(self._transport)
        self.approvals = AsyncApprovals(self._transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes its connections, which kills the commands that are not detached. Sandboxes stay."""
        await self._transport.close()

    @enterable
    async def create(self, **options: Unpack[SandboxOptions]) -> AsyncSandbox:
        """Creates a sandbox, and returns when it is ready. It can reach only what its rules allow."""
        request = sandbox_request(options)
        if "workspace" in request:
            arguments = "create", f"--workspace={os.fspath(request.pop('workspace'))}", "--request=-"
            id = (await self._transport.program.run(*arguments, input=encode(request))).decode().strip()
            description = await self._transport.get(f"/v1/sandboxes/{segment(id)}")
        else:
            description = await self._create(request)
        return AsyncSandbox(self._transport, description, is_new=True)

    async def _create(self, request: Json) -> Json:
        """With the key, a repeat gives the same sandbox. The id comes first, so Ctrl-C can remove it."""
        body, headers = encode(request), {"Idempotency-Key": str(uuid.uuid4())}
        latest: Json = {}

        async def attempt() -> None:
            nonlocal latest
            async with aclosing(
                self._transport.lines("POST", "/v1/sandboxes?follow", body, headers)
            ) as lines:
                async for description in lines:
                    latest = description
            if latest.get("state", "starting") == "starting":
                raise connection_lost()

        try:
            await self._transport.retrying(attempt, repeatable=True)
            warn(latest.get("warnings", []))
        except BaseException:
            with contextlib.suppress(AirlockError):
                if latest:
                    await self._transport.send("DELETE", f"/v1/sandboxes/{segment(latest['id'])}")
            raise
        return latest

    async def get(self, id: str) -> AsyncSandbox:
        """An existing sandbox, by its id or its name."""
        return AsyncSandbox(self._transport, await self._transport.get(f"/v1/sandboxes/{segment(id)}"))

    async def list(self, *, labels: Mapping[str, str] | None = None) -> builtins.list[AsyncSandbox]:
        """The sandboxes that have all those labels, oldest first."""
        wanted = [f"{name}={value}" for name, value in (labels or {}).items()]
        items = await self._transport.pages("/v1/sandboxes", "sandboxes", label=wanted)
        return [AsyncSandbox(self._transport, item) for item in items]


class AsyncSecrets:
    """Credentials that sandboxes can use but cannot read."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def set(
        self,
        name: str,
        value: str | None = None,
        *,
        to: str | Sequence[str] = (),
        preset: str | None = None,
        oauth: OAuth | None = None,
        keep: Sequence[str] = (),
        ttl: Duration | None = None,
    ) -> Secret:
        """Give `value` or `oauth`. Each of `to` is HOST[:PORT][/PATH][=FORM]. `preset` is the CLI's --for."""
        body = {"value": value, "oauth": oauth, "to": as_list(to) or None, "for": preset, "ttl": ttl}
        body["keep"] = as_list(keep) or None
        return load(Secret, await self._transport.put(f"/v1/secrets/{segment(name)}", body))

    async def list(self) -> builtins.list[Secret]:
        return [load(Secret, item) for item in await self._transport.pages("/v1/secrets", "secrets")]

    async def remove(self, name: str) -> None:
        await self._transport.delete(f"/v1/secrets/{segment(name)}")


class AsyncVolumes:
    """Disks that outlast the sandboxes that mount them."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(self, name: str, *, size: Size | None = None) -> Volume:
        return load(Volume, await self._transport.post("/v1/volumes", name=name, size=size))

    async def get(self, name: str) -> Volume:
        return load(Volume, await self._transport.get(f"/v1/volumes/{segment(name)}"))

    async def list(self) -> builtins.list[Volume]:
        return [load(Volume, item) for item in await self._transport.pages("/v1/volumes", "volumes")]

    async def remove(self, name: str) -> None:
        await self._transport.delete(f"/v1/volumes/{segment(name)}")


class AsyncApprovals:
    """Requests that an `ask` rule holds. With the scope "task", an answer also covers later ones like it."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(self) -> builtins.list[Approval]:
        return [load(Approval, item) for item in await self._transport.pages("/v1/approvals", "approvals")]

    async def approve(self, request: Approval | str, *, scope: Literal["once", "task"] = "once") -> None:
        await self._decide(request, "approve", scope)

    async def refuse(self, request: Approval | str, *, scope: Literal["once", "task"] = "once") -> None:
        await self._decide(request, "refuse", scope)

    async def _decide(self, request: Approval | str, decision: str, scope: str) -> None:
        id = request.id if isinstance(request, Approval) else request
        await self._transport.post(f"/v1/approvals/{segment(id)}/{decision}", scope=scope)
