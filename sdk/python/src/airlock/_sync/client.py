# Generated from ../_async/client.py by generate_sync.py. Do not edit.
"""The client, and what belongs to a whole tenant: its sandboxes, secrets, volumes and approvals."""

import builtins
import contextlib
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Literal, Self, Unpack

from .._settings import DEFAULT_HOME, Settings, connection_lost, saved_key
from .._wire import Json, as_list, encode, load, sandbox_request, segment, warn
from ..errors import AirlockError
from ..types import Approval, Duration, OAuth, Path, SandboxOptions, Secret, Size, Volume
from .runtime import enterable
from .sandbox import Sandbox
from .transport import Transport


def _setting(given: Path | None, name: str) -> str:
    return os.environ.get(f"AIRLOCK_{name}", "") if given is None else os.fspath(given)


class Airlock:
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
        self._transport = Transport(settings)
        self.secrets = Secrets(self._transport)
        self.volumes = Volumes(self._transport)
        self.approvals = Approvals(self._transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections, which kills the commands that are not detached. Sandboxes stay."""
        self._transport.close()

    @enterable
    def create(self, **options: Unpack[SandboxOptions]) -> Sandbox:
        """Creates a sandbox, and returns when it is ready. It can reach only what its rules allow."""
        request = sandbox_request(options)
        if "workspace" in request:
            arguments = "create", f"--workspace={os.fspath(request.pop('workspace'))}", "--request=-"
            id = (self._transport.program.run(*arguments, input=encode(request))).decode().strip()
            description = self._transport.get(f"/v1/sandboxes/{segment(id)}")
        else:
            description = self._create(request)
        return Sandbox(self._transport, description, is_new=True)

    def _create(self, request: Json) -> Json:
        """With the key, a repeat gives the same sandbox. The id comes first, so Ctrl-C can remove it."""
        body, headers = encode(request), {"Idempotency-Key": str(uuid.uuid4())}
        latest: Json = {}

        def attempt() -> None:
            nonlocal latest
            with closing(self._transport.lines("POST", "/v1/sandboxes?follow", body, headers)) as lines:
                for description in lines:
                    latest = description
            if latest.get("state", "starting") == "starting":
                raise connection_lost()

        try:
            self._transport.retrying(attempt, repeatable=True)
            warn(latest.get("warnings", []))
        except BaseException:
            with contextlib.suppress(AirlockError):
                if latest:
                    self._transport.send("DELETE", f"/v1/sandboxes/{segment(latest['id'])}")
            raise
        return latest

    def get(self, id: str) -> Sandbox:
        """An existing sandbox, by its id or its name."""
        return Sandbox(self._transport, self._transport.get(f"/v1/sandboxes/{segment(id)}"))

    def list(self, *, labels: Mapping[str, str] | None = None) -> builtins.list[Sandbox]:
        """The sandboxes that have all those labels, oldest first."""
        wanted = [f"{name}={value}" for name, value in (labels or {}).items()]
        items = self._transport.pages("/v1/sandboxes", "sandboxes", label=wanted)
        return [Sandbox(self._transport, item) for item in items]


class Secrets:
    """Credentials that sandboxes can use but cannot read."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def set(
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
        return load(Secret, self._transport.put(f"/v1/secrets/{segment(name)}", body))

    def list(self) -> builtins.list[Secret]:
        return [load(Secret, item) for item in self._transport.pages("/v1/secrets", "secrets")]

    def remove(self, name: str) -> None:
        self._transport.delete(f"/v1/secrets/{segment(name)}")


class Volumes:
    """Disks that outlast the sandboxes that mount them."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, *, size: Size | None = None) -> Volume:
        return load(Volume, self._transport.post("/v1/volumes", name=name, size=size))

    def get(self, name: str) -> Volume:
        return load(Volume, self._transport.get(f"/v1/volumes/{segment(name)}"))

    def list(self) -> builtins.list[Volume]:
        return [load(Volume, item) for item in self._transport.pages("/v1/volumes", "volumes")]

    def remove(self, name: str) -> None:
        self._transport.delete(f"/v1/volumes/{segment(name)}")


class Approvals:
    """Requests that an `ask` rule holds. With the scope "task", an answer also covers later ones like it."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self) -> builtins.list[Approval]:
        return [load(Approval, item) for item in self._transport.pages("/v1/approvals", "approvals")]

    def approve(self, request: Approval | str, *, scope: Literal["once", "task"] = "once") -> None:
        self._decide(request, "approve", scope)

    def refuse(self, request: Approval | str, *, scope: Literal["once", "task"] = "once") -> None:
        self._decide(request, "refuse", scope)

    def _decide(self, request: Approval | str, decision: str, scope: str) -> None:
        id = request.id if isinstance(request, Approval) else request
        self._transport.post(f"/v1/approvals/{segment(id)}/{decision}", scope=scope)
