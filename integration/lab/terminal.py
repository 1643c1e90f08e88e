"""A command on a terminal of its own, driven as a person would."""

import os
import select
import subprocess
import termios
import time

from lab.host import ROOT, Command, User, Word, words


class Terminal:
    def __init__(self, command: Command, *, user: User = ROOT, cwd: Word = "/") -> None:
        self.text = ""
        self._master, slave = os.openpty()
        os.fchown(slave, user.uid, -1)
        self._process = subprocess.Popen(
            ["setsid", "--ctty", *words(command)], stdin=slave, stdout=slave, stderr=slave, cwd=words([cwd])[0],
            env=user.env | {"TERM": "dumb"}, user=user.uid, group=user.uid, extra_groups=[],
        )  # fmt: skip
        os.close(slave)

    def press(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def send(self, line: str) -> None:
        self.press(line + "\n")

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._master, (rows, columns))

    def hang_up(self) -> None:
        os.close(self._master)
        self._process.wait(30)

    def expect(self, text: str, timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while text not in self.text:
            assert self._read(deadline), f"ended without {text!r}: {self.text!r}"

    def wait(self, timeout: float = 60) -> int:
        """Reads the rest of the output and gives the exit status."""
        deadline = time.monotonic() + timeout
        while self._read(deadline):
            pass
        os.close(self._master)
        return self._process.wait(timeout)

    def _read(self, deadline: float) -> bool:
        if not select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0]:
            self._process.kill()
            raise AssertionError(f"timed out after {self.text!r}")
        try:
            data = os.read(self._master, 65536)
        except OSError:  # EIO: the other side is closed
            return False
        self.text += data.decode(errors="replace")
        return bool(data)
