"""Where the server is and how to reach it, found as the CLI finds them."""

import codecs
import functools
import json
import os
import re
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any

import httpx

from .errors import AirlockError, ForbiddenError, InvalidError, TransportError

DEFAULT_HOME = "/var/lib/airlock"
MAX_SOCKET_PATH = 100
MAX_CA_FILE = 16 << 20
KEEPALIVE_SECONDS = 60


def saved_key(url: str) -> str:
    """The key that `airlock login` has stored for that server, if any."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    try:
        with open(os.path.join(folder, "airlock/keys.json"), "rb") as file:
            return str(json.load(file).get(url.removesuffix("/"), ""))
    except (OSError, ValueError):
        return ""


@dataclass(frozen=True)
class Settings:
    """An empty string means that there is none."""

    url: str
    api_key: str = field(repr=False)
    tenant: str
    home: str
    ca_file: str
    retries: int
    reconnect_timeout: float

    def __post_init__(self) -> None:
        if self.url and not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?/?", self.url):
            raise InvalidError(
                "the server's URL is malformed; write it like https://airlock.example.com:7447", "invalid"
            )
        if not re.fullmatch(r"[!-~]*", self.api_key + self.tenant):
            raise InvalidError(
                "the API key or the tenant holds a space, a line break or the like; remove it", "invalid"
            )

    @property
    def socket_path(self) -> str:
        return os.path.join(self.home, "api.sock")

    def headers(self) -> dict[str, str]:
        fields = {"Authorization": self.api_key and f"Bearer {self.api_key}", "Airlock-Tenant": self.tenant}
        return {name: value for name, value in fields.items() if value}

    def environment(self) -> dict[str, str]:
        """For the `airlock` program, so that it acts as this client does."""
        names = "url", "api_key", "tenant", "home", "ca_file"
        return {**os.environ, **{f"AIRLOCK_{name.upper()}": getattr(self, name) for name in names}}

    def transport_options(self) -> dict[str, Any]:
        # Each running command holds a connection, so a limit here would make the next one wait unseen.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=16)
        if not self.url:
            return {"limits": limits, "verify": self._trust(), "uds": _shorten(self.socket_path)}

        # A command may be silent for hours, which is longer than a NAT remembers an idle connection.
        options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        if idle := getattr(socket, "TCP_KEEPIDLE", 0) or getattr(socket, "TCP_KEEPALIVE", 0):
            options.append((socket.IPPROTO_TCP, idle, KEEPALIVE_SECONDS))
        return {"limits": limits, "verify": self._trust(), "socket_options": options}

    def _trust(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self.url.startswith("https:"):
            return context  # unused, and far quicker to make than httpx's own
        if self.ca_file:
            _load_ca(context, self.ca_file)
            return context
        context.load_default_certs()
        if os.access(own := os.path.join(self.home, "tls/ca.pem"), os.R_OK):
            _load_ca(context, own)
        return context

    def explain(self, failure: httpx.RequestError) -> AirlockError:
        if not isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout):
            return connection_lost()
        cause: BaseException | None = failure
        while cause and not isinstance(cause, OSError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            message = f"the certificate of {self.url} does not verify: {cause.verify_message}"
            return TransportError(f"{message}; name its CA in AIRLOCK_CA_FILE", "unreachable")
        if self.url:
            message = (
                f"cannot connect to {self.url}: {failure}; check the URL, and that the server is running"
            )
        elif isinstance(cause, PermissionError):
            message = f'you may not use {self.socket_path}; run this with sudo, or join the group "airlock"'
            return ForbiddenError(message, "forbidden")
        else:
            message = f"no server is running for {self.home}; start one as root with `sudo airlock serve`"
        return TransportError(message, "unreachable", retryable=True)


def connection_lost() -> TransportError:
    message = "the connection to the server was lost; the request may have taken effect"
    return TransportError(message, "connection_lost", retryable=True)


def _load_ca(context: ssl.SSLContext, path: str) -> None:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_CA_FILE)
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8", errors="ignore")
        context.load_verify_locations(cadata="\n".join(text.encode("ascii", "ignore").decode().splitlines()))
    except (OSError, ValueError) as error:
        message = f"cannot read certificates from {path}: {error}; name a PEM file in AIRLOCK_CA_FILE"
        raise InvalidError(message, "invalid") from None


@functools.cache
def _folder_descriptor(folder: str) -> int:
    return os.open(folder, os.O_PATH)


def _shorten(path: str) -> str:
    """A socket's address has room for only a short path."""
    folder, name = os.path.split(path)
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH or not os.path.isdir(folder) or not hasattr(os, "O_PATH"):
        return path
    return f"/proc/self/fd/{_folder_descriptor(folder)}/{name}"
