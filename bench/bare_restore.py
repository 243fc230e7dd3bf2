"""The floor: start the VMM, load a snapshot, and have the guest run one command.

There is no jail, gateway, state, clock or reseeding. The disk is copied before the timer starts.
"""

import contextlib
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rig import started, vmm_process

HELLO_MARKER, MARKER = b"AIRLOCK!", b"bench-01"
HELLO, WELCOME, OPEN, DATA = 1, 2, 3, 4
STDOUT, EXEC = 7, 34
ARG, USER, FLAGS, OWN_AND_FOLLOW = 6, 8, 11, 6
HEADER = struct.Struct(">8sBBHIQ")

# Says when the TAP is there, and waits to be told to start the VMM. Left to itself, QEMU would punch the
# pages that its guest frees out of the shared snapshot.
IN_NAMESPACE = """
import ctypes, fcntl, os, struct, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))  # allow
seccomp.seccomp_rule_add(rules, 0x50000, seccomp.seccomp_syscall_resolve_name(b"fallocate"), 0)  # do nothing
seccomp.seccomp_load(rules)
tap = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tap, 0x400454CA, struct.pack("16sH", b"tap0", 0x5002))  # TUNSETIFF
fcntl.ioctl(tap, 0x400454CB, 1)  # TUNSETPERSIST
os.set_inheritable(tap, "qemu" in sys.argv[1])
print(flush=True)
input()
os.execv(sys.argv[1], sys.argv[1:])
"""


def frame(kind: int, payload: bytes = b"", message: int = 0, marker: bytes = MARKER) -> bytes:
    return HEADER.pack(marker, kind, message, len(payload), 1, 0) + payload + marker


def field(tag: int, value: bytes) -> bytes:
    return struct.pack(">BI", tag, len(value)) + value


def connect(path: Path) -> socket.socket:
    start = time.monotonic()
    while True:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(path)) == 0:
            return connection
        connection.close()
        if (waited := time.monotonic() - start) > 60:
            raise TimeoutError(path)
        time.sleep(max(0.0005, waited / 32))  # or many at once would spend the processors on this


def await_frame(connection: socket.socket, kind: int, message: int = 0) -> None:
    seen = b""
    while MARKER + bytes([kind, message]) not in seen:
        if not select.select([connection], [], [], 60)[0]:
            raise TimeoutError("the guest init")
        if not (more := connection.recv(65536)):
            raise ConnectionError
        seen += more


def copy_sparse(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--sparse=always", source, target], check=True)


def find_snapshot(home: Path, state: Path) -> Path:
    """The folder that has that state, as the launcher sees it in its own mount namespace."""
    with socket.socket(socket.AF_UNIX) as api:
        api.connect(str(home / "api.sock"))
        launcher = api.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
    candidates = Path(f"/proc/{launcher}/cwd/state").glob("**/snapshots/*/state")
    return next(path for path in candidates if path.read_bytes() == state.read_bytes()).parent


class BareRestore:
    def __init__(self, home: Path, vmm: str, model: str) -> None:
        """Takes the files and the command line from `model`, a running sandbox."""
        process = vmm_process(model)
        self.vmm, self.pid, self.will_be_saved = vmm, 0, False
        self.folder = Path(tempfile.mkdtemp(dir=home))
        self.descriptor = os.open(self.folder, os.O_PATH)
        self.sockets = Path(f"/proc/self/fd/{self.descriptor}/sockets")
        snapshot = find_snapshot(home, process / "root/state")
        os.link(home / "images/templates/base/image", self.folder / "image")
        for name in ("memory", "state"):
            (self.folder / name).symlink_to(snapshot / name)
        self.disk = snapshot / "disk"
        for drive in (process / "root").glob("volume*"):
            copy_sparse(drive, self.folder / drive.name)

        self.argv = [str(home.resolve() / "firecracker/firecracker"), "--api-sock", "sockets/api"]
        if vmm == "qemu":
            self.argv = (process / "cmdline").read_text().split("\0")[:-1]

    def close(self) -> None:
        os.close(self.descriptor)
        shutil.rmtree(self.folder)

    def load_into_qemu(self) -> None:
        wanted = [{"capability": name, "state": True} for name in ("x-ignore-shared", "events")]
        calls = {
            "qmp_capabilities": {},
            "migrate-set-capabilities": {"capabilities": wanted},
            "getfd": {"fdname": "state"},
            "migrate-incoming": {"uri": "fd:state"},
        }
        with connect(self.sockets / "monitor") as monitor, open(self.folder / "state") as state:
            lines = monitor.makefile()
            for name, arguments in calls.items():
                request = json.dumps({"execute": name, "arguments": arguments}).encode()
                socket.send_fds(monitor, [request], [state.fileno()] if name == "getfd" else [])
                next(line for line in lines if '"return"' in line)
            next(line for line in lines if '"completed"' in line)

    def call_firecracker(self, request: str, **members: object) -> None:
        body = json.dumps(members)
        with connect(self.sockets / "api") as api:
            api.sendall(f"{request} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            if not (reply := api.recv(4096)).startswith(b"HTTP/1.1 204"):
                raise RuntimeError(reply)

    def load_into_firecracker(self) -> None:
        self.call_firecracker(
            "PUT /snapshot/load",
            snapshot_path="state",
            mem_backend={"backend_type": "File", "backend_path": "memory"},
            track_dirty_pages=self.will_be_saved,
            resume_vm=True,
        )

    def try_to_run(self, command: list[str]) -> None:
        fields = b"".join(field(ARG, word.encode()) for word in command)
        fields += field(USER, b"user") + field(FLAGS, struct.pack(">Q", OWN_AND_FOLLOW))
        with connect(self.sockets / "channel") as channel:
            if self.vmm == "firecracker":
                channel.sendall(b"CONNECT 1024\n")
                channel.recv(32)
            hello = frame(HELLO, struct.pack(">I8sQ", 1, MARKER, time.time_ns()), marker=HELLO_MARKER)
            for _ in range(1200):  # Firecracker may not tell of a dropped connection until it is used
                channel.sendall(hello)
                if self.vmm == "qemu" or select.select([channel], [], [], 0.05)[0]:
                    break
            await_frame(channel, WELCOME)
            channel.sendall(frame(OPEN) + frame(DATA, fields, EXEC))
            await_frame(channel, DATA, STDOUT)

    def run(self, command: list[str]) -> None:
        for _ in range(100):  # Firecracker often cuts the first connection
            with contextlib.suppress(ConnectionError):
                return self.try_to_run(command)
        raise TimeoutError("the guest init")

    def start_and_run(self, vmm: "subprocess.Popen[bytes]", command: list[str]) -> None:
        assert vmm.stdin
        vmm.stdin.write(b"\n")
        vmm.stdin.flush()
        self.load_into_qemu() if self.vmm == "qemu" else self.load_into_firecracker()
        self.run(command)

    @contextlib.contextmanager
    def prepared(self, command: list[str]) -> Iterator[Callable[[], None]]:
        """Gives what is to be timed."""
        shutil.rmtree(self.folder / "sockets", ignore_errors=True)
        (self.folder / "sockets").mkdir()
        copy_sparse(self.disk, self.folder / "disk")
        starter = ["unshare", "--net", sys.executable, "-c", IN_NAMESPACE, *self.argv]
        with started(*starter, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as vmm:
            assert vmm.stdout
            vmm.stdout.readline()
            self.pid = vmm.pid
            yield lambda: self.start_and_run(vmm, command)
