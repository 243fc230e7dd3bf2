"""Has a running process make system calls of our choice, under exactly the confinement that it has."""

import contextlib
import ctypes
import errno
import os
import platform
import struct

libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]

DETACH, SYSCALL, GETREGSET, SETREGSET, SEIZE, INTERRUPT, SYSCALL_INFO = (
    17,
    24,
    0x4204,
    0x4205,
    0x4206,
    0x4207,
    0x420E,
)
MARK_SYSCALLS, ALL_CHILDREN = 1, 0x40000000
ENTRY, EXIT = 1, 2
GENERAL, ARM_SYSCALL = 1, 0x404

# Places among the general registers. Arm has the call's number in a set of its own.
COUNT, NUMBER, ARGUMENTS, RESULT, STACK = {
    "x86_64": (27, 15, (14, 13, 12, 7, 9, 8), 10, 19),
    "aarch64": (34, None, range(6), 0, 31),
}[platform.machine()]


class Puppet:
    def __init__(self, pid):
        self.pid = pid

    def ptrace(self, request, address=0, data=0):
        if libc.ptrace(request, self.pid, address, data) < 0:
            raise OSError(ctypes.get_errno(), "ptrace")

    def transfer(self, request, which, values):
        self.ptrace(request, which, (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values)))
        return values

    def registers(self):
        return self.transfer(GETREGSET, GENERAL, (ctypes.c_int64 * COUNT)())

    def run_until(self, stop):
        """Signals are withheld from it."""
        info = ctypes.create_string_buffer(128)
        while info.raw[0] != stop:
            self.ptrace(SYSCALL)
            assert os.WIFSTOPPED(os.waitpid(self.pid, ALL_CHILDREN)[1]), "its filter has killed it"
            self.ptrace(SYSCALL_INFO, len(info), info)

    def place(self, arguments, below):
        with open(f"/proc/{self.pid}/mem", "wb", buffering=0) as memory:
            for argument in arguments:
                if not isinstance(argument, int):
                    below -= 512
                    os.pwrite(memory.fileno(), os.fsencode(argument) + bytes(8), below)
                yield argument if isinstance(argument, int) else below

    def __call__(self, name, *arguments):
        """Takes the place of its next call, which it then finds interrupted. An errno comes back negative."""
        self.run_until(ENTRY)
        own, ours = self.registers(), self.registers()
        for register, value in zip(
            ARGUMENTS, [*self.place(arguments, own[STACK] - 256), *[0] * 6], strict=False
        ):
            ours[register] = value
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if NUMBER:
            ours[NUMBER] = number
        else:
            self.transfer(SETREGSET, ARM_SYSCALL, ctypes.c_int(number))
        self.transfer(SETREGSET, GENERAL, ours)
        self.run_until(EXIT)
        result = self.registers()[RESULT]
        own[RESULT] = -errno.EINTR
        self.transfer(SETREGSET, GENERAL, own)
        return result

    def connect(self, family, address):
        if (socket := self("socket", family, 1)) < 0:
            return socket
        address = struct.pack("H", family) + address
        return self("connect", socket, address, len(address))


@contextlib.contextmanager
def possessed(pid):
    puppet = Puppet(pid)
    puppet.ptrace(SEIZE, 0, MARK_SYSCALLS)
    try:
        puppet.ptrace(INTERRUPT)
        os.waitpid(pid, ALL_CHILDREN)
        yield puppet
    finally:
        with contextlib.suppress(OSError):
            puppet.ptrace(DETACH)
