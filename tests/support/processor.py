"""`machinery processor` as a real process that a test can kill and start again."""

import os
import re
import signal
import subprocess

from tests.support.server import MACHINERY
from tests.support.waiting import PATIENCE_SECONDS, eventually


class ProcessorProcess:
    """Keywords are settings, given by environment. `address` is kept over a restart."""

    def __init__(self, directory, target, **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.target = target
        self.settings = settings
        self.address = "127.0.0.1:0"

    def start(self):
        variables = {
            f"MACHINERY_{name.upper()}": str(value) for name, value in self.settings.items()
        }
        port = self.address.rpartition(":")[2]
        seen = len(self.log)
        with (self.directory / "processor.log").open("a") as log:
            self.process = subprocess.Popen(
                [*MACHINERY, "processor", self.target, f"--port={port}"],
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=os.environ | variables,
            )

        def ready():
            assert self.process.poll() is None, self.log
            return re.search(r"ready: processor (\S+)\n", self.log[seen:])

        self.address = eventually(ready)[1]
        return self

    @property
    def url(self):
        return f"thrift://{self.address}"

    @property
    def log(self):
        path = self.directory / "processor.log"
        return path.read_text() if path.exists() else ""

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.kill()
        return self.start()
