"""A real terminal for Airlock to run on."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import termios

from harness.timing import seconds


class Screen:
    """The far side of the terminal that Airlock runs on."""

    def __init__(self):
        self.master, self.slave = pty.openpty()
        self.unread = b""
        self.resize(30, 100)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], seconds(30))[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.master, 65536)
        self.unread = self.unread.partition(text.encode())[2]


@contextlib.contextmanager
def on_terminal(home, *arguments, env=None, **options):
    screen = Screen()
    before = termios.tcgetattr(screen.slave)
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], screen.slave)
    with home.start(
        *arguments,
        **streams,
        **options,
        env={"TERM": "xterm", **(env or {})},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as screen.process:
        try:
            yield screen
            assert termios.tcgetattr(screen.slave) == before
        finally:
            screen.process.kill()
            os.close(screen.master)
            os.close(screen.slave)
