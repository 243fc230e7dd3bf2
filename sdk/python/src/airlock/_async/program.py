"""The `airlock` program, for whatever reads or writes the caller's own folders.

It keeps credentials out of a sandbox, and a guest's files away from places where they would be run.
Those rules are written once, there.
"""

import contextlib
import shutil
import subprocess
from collections.abc import AsyncIterator

from .._settings import Settings
from .._wire import warn
from ..errors import AirlockError, UnsupportedError
from .runtime import offload

STOP_SECONDS = 30


def _messages(stderr: bytes) -> list[str]:
    return [line.removeprefix("airlock: ") for line in stderr.decode(errors="replace").splitlines()]


def _failure(status: int | None, stderr: bytes) -> AirlockError:
    return AirlockError("\n".join(_messages(stderr)) or f"`airlock` exited with {status}", "program_failed")


class AsyncProgram:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def is_installed(self) -> bool:
        return shutil.which("airlock") is not None

    @contextlib.asynccontextmanager
    async def _started(self, *arguments: str, stderr: int | None) -> AsyncIterator[subprocess.Popen[bytes]]:
        if not self.is_installed():
            raise UnsupportedError(
                "this needs the `airlock` program; install it, or add it to PATH", "unsupported"
            )
        with subprocess.Popen(
            ["airlock", *arguments],
            env=self._settings.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    await offload(process.wait, STOP_SECONDS)
                process.kill()

    async def run(self, *arguments: str, input: bytes = b"", statuses: tuple[int, ...] = (0,)) -> bytes:
        """Returns its stdout. What it says on stderr becomes warnings."""
        async with self._started(*arguments, stderr=subprocess.PIPE) as process:
            stdout, stderr = await offload(process.communicate, input)
        if process.returncode not in statuses:
            raise _failure(process.returncode, stderr)
        warn(_messages(stderr))
        return stdout

    @contextlib.asynccontextmanager
    async def serving(self, *arguments: str) -> AsyncIterator[str]:
        """For a command that prints an address and then serves it. Its stderr is ours."""
        async with self._started(*arguments, stderr=None) as process:
            assert process.stdout
            if not (address := await offload(process.stdout.readline)):
                raise _failure(await offload(process.wait), b"")
            yield address.decode().strip()
