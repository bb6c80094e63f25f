"""A pseudo-terminal, in place of a person's."""

import fcntl
import os
import select
import struct
import termios

from .basics import Word, binary, need, wait_for
from .host import Host


class Terminal:
    """Runs arenite as a person would, on a terminal of its own."""

    def __init__(self, host: Host, *args: Word):
        self.ours, self.theirs = os.openpty()
        self.resize(33, 111)
        self.modes, self.seen = termios.tcgetattr(self.theirs), b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        self.process = host.start([need("setsid"), "--ctty", binary(), *args], {"TERM": "xterm"}, **streams)

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def shows(self, text: str) -> bool:
        while select.select([self.ours], [], [], 0)[0]:
            self.seen += os.read(self.ours, 65536)
        return text.encode() in self.seen

    def type(self, keys: str, answer: str) -> None:
        self.seen = b""
        os.write(self.ours, keys.encode())
        wait_for(lambda: self.shows(answer), answer)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.ours)
        os.close(self.theirs)
