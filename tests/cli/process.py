"""A command as a real process, on a pipe or on a terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.waiting import PATIENCE_SECONDS, eventually

# Tests that run in the background ignore SIGINT, and a child inherits that. A `preexec_fn` cannot
# undo it, since running Python after a fork is not safe beside gRPC's threads.
_LAUNCHER = """
import signal
from machinery.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


class Process:
    """`screen` is what it has written so far, to either stream."""

    def __init__(self, words, *, terminal=False):
        self._ours, theirs = pty.openpty() if terminal else os.pipe()
        self._written = b""
        self._process = subprocess.Popen(
            [sys.executable, "-c", _LAUNCHER, *words],
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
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
