#!/usr/bin/python3 -IS
"""Usage: airlock-browser ACTION [NAME=VALUE...]

Passes its arguments to the service. It runs for each action, so it imports as little as it can.
A request is a 4-byte length and the arguments, joined by NULs. An answer is an exit status in one byte, and
then the output.
"""

import _socket
import os
import sys
import time

ADDRESS = "\0airlock-browser"
SERVICE = ["/usr/bin/python3", "-BEs", "-m", "airlock_browser.service"]
PACKAGES = "/usr/local/lib"
START_SECONDS = 120


def start_service() -> None:
    """For a sandbox that was booted from its disk, or whose service was killed."""
    from subprocess import DEVNULL, Popen

    Popen(SERVICE, cwd=PACKAGES, start_new_session=True, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)


def connect(connection: _socket.socket) -> None:
    if connection.connect_ex(ADDRESS) == 0:
        return
    start_service()
    deadline = time.monotonic() + START_SECONDS
    while connection.connect_ex(ADDRESS) != 0:
        if time.monotonic() > deadline:
            sys.exit("the browser's service does not start; `airlock-browser serve` shows why")
        time.sleep(0.2)


def ask(arguments: list[str]) -> int:
    connection = _socket.socket(_socket.AF_UNIX)
    connect(connection)
    request = os.fsencode("\0".join(arguments))
    connection.sendall(len(request).to_bytes(4, "big") + request)
    if not (status := connection.recv(1)):
        sys.exit("the browser's service has stopped; try again")
    output = sys.stderr if status[0] else sys.stdout
    while piece := connection.recv(1 << 16):
        output.buffer.write(piece)
    return status[0]


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        os.chdir(PACKAGES)
        os.execv(SERVICE[0], SERVICE)
    sys.exit(ask(sys.argv[1:]))
