"""A real process with a log file, which a test can kill and start again."""

import re
import signal
import subprocess

from tests.support.waiting import PATIENCE_SECONDS, eventually


class LoggedProcess:
    """A subclass's `start` calls `_launch`, and returns the object itself."""

    def __init__(self, directory, log_name):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.process = None
        self._log_file = directory / log_name

    def start(self):
        raise NotImplementedError

    @property
    def log(self):
        return self._log_file.read_text() if self._log_file.exists() else ""

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.kill()
        return self.start()

    def _launch(self, command, ready_pattern, env=None):
        """Returns the pattern's match, once this run has logged one."""
        seen = len(self.log)
        with self._log_file.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.directory, env=env
            )

        def ready():
            assert self.process.poll() is None, self.log
            return re.search(ready_pattern, self.log[seen:])

        return eventually(ready)
