"""A command as a real process, on a pipe or on a terminal."""

import os
import pty
import select
import signal
import subprocess
from contextlib import suppress

from tests.support.server import MACHINERY
from tests.support.waiting import PATIENCE_SECONDS, eventually


class Process:
    """`screen` is what it has written so far, to either stream."""

    def __init__(self, words, *, terminal=False):
        self._ours, theirs = pty.openpty() if terminal else os.pipe()
        self._written = b""
        self._process = subprocess.Popen(
            [*MACHINERY, *words],
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            # A test run in the background ignores SIGINT, and a child would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)

    @property
    def screen(self):
        with suppress(OSError):  # how a terminal says that the other side has left
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 4096)):
                self._written += data
        return self._written.decode(errors="replace")

    def expect(self, text):
        eventually(lambda: text in self.screen or self._process.poll() is not None)
        assert text in self.screen

    def type(self, text):
        os.write(self._ours, text.encode())

    def interrupt(self):
        self._process.send_signal(signal.SIGINT)

    def exit_code(self):
        eventually(lambda: "Traceback" in self.screen or self._process.poll() is not None)
        assert "Traceback" not in self.screen, self.screen
        return self._process.returncode

    def close(self):
        self._process.kill()
        self._process.wait(PATIENCE_SECONDS)
        os.close(self._ours)
