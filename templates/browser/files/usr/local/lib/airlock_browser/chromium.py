"""Starting Chromium."""

import asyncio
import contextlib
import errno
import fcntl
import os
import signal
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

import seccomp  # type: ignore[import-not-found]

from .cdp import Connection

PROGRAM = "/usr/lib/chromium/chromium"
PORT = 9222
HOME = Path("/home/user")
PROFILE = HOME / ".config/airlock-browser"
GATEWAY_CA = "/usr/local/share/ca-certificates/airlock.crt"
MAX_MESSAGE = 256 << 20
MADV_WIPEONFORK = 18

# Some services have no switch but their address. Chromium itself refuses to dial port 9.
NOWHERE = "https://127.0.0.1:9/"
UNWANTED_FEATURES = [
    "AimEnabled",
    "AutofillServerCommunication",
    "BackForwardCache",
    "InitialWebUI",
    "MediaRouter",
    "OptimizationGuideOnDeviceModel",
    "OptimizationHints",
    "PreconnectToSearch",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
]
FLAGS = [
    "--headless",
    "--screen-info={1280x800}",
    "--kiosk",
    "--disable-gpu",
    "--no-first-run",
    "--password-store=basic",
    "--remote-debugging-pipe",
    f"--remote-debugging-port={PORT}",
    f"--user-data-dir={PROFILE}",
    # Nothing goes out that a page did not ask for.
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-field-trial-config",
    f"--disable-features={','.join(UNWANTED_FEATURES)}",
    f"--component-updater=url-source={NOWHERE}",
    f"--gaia-url={NOWHERE}",
    f"--gcm-checkin-url={NOWHERE}",
    # Every tab may have a program waiting on it, and an emulated CPU looks like a hang.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-gpu-watchdog",
    "--disable-hang-monitor",
    "--disable-popup-blocking",
    "--disable-renderer-backgrounding",
    "--ipc-connection-timeout=600",
]


def trust_gateway() -> None:
    """Chromium takes further roots from NSS's database, and not from the system's bundle."""
    database = HOME / ".pki/nssdb"
    certutil = ["certutil", "-d", f"sql:{database}"]
    if not database.exists():
        database.mkdir(parents=True)
        subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-n", "Airlock", "-t", "C,,", "-i", GATEWAY_CA], check=True)


def keep_clones_random() -> None:
    """BoringSSL has a generator of its own, which every clone of a snapshot would share, and with it their
    TLS keys. Where it has no way to notice a fork, it mixes the kernel's bytes into each draw instead."""
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.add_rule(seccomp.ERRNO(errno.EINVAL), "madvise", seccomp.Arg(2, seccomp.EQ, MADV_WIPEONFORK))
    rules.load()


async def endpoint() -> str:
    """The path of the browser's WebSocket, which changes with each start."""
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
    with contextlib.closing(writer):
        writer.write(b"GET /json/version HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b'"ws://localhost')
        return (await reader.readuntil(b'"'))[:-1].decode()


def spawn(commands: int, answers: int) -> int:
    # The lock names the host, which is another in each clone.
    for leftover in PROFILE.glob("Singleton*"):
        leftover.unlink(missing_ok=True)
    ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 5) for end in (commands, answers)]
    placing = [(os.POSIX_SPAWN_DUP2, end, place) for place, end in enumerate(ends, 3)]
    environment = {"HOME": str(HOME), "LANG": "en_US.UTF-8", "PATH": os.defpath}
    try:
        return os.posix_spawn(
            PROGRAM, [PROGRAM, *FLAGS, "about:blank"], environment, file_actions=placing, setpgroup=0
        )
    finally:
        for end in (commands, answers, *ends):
            os.close(end)


@contextlib.asynccontextmanager
async def running() -> AsyncIterator[Connection]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_MESSAGE)
    (its_input, our_output), (our_input, its_output) = os.pipe(), os.pipe()
    pid = spawn(its_input, its_output)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(our_input, "rb"))
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(our_output, "wb"))
    try:
        yield Connection(reader, writer)
    finally:
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
