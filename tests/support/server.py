"""`machinery serve` as a real process that a test can kill and start again."""

import re
import signal
import subprocess
import sys

from tests.support import databases
from tests.support.waiting import PATIENCE_SECONDS, eventually

MACHINERY = [sys.executable, "-m", "machinery"]
LISTENERS = ("grpc", "thrift", "http")


class Server:
    """Keywords are settings. `grpc`, `thrift` and `http` are addresses, kept over a restart."""

    def __init__(self, directory, command=MACHINERY, **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.command = command
        self.settings = (
            {} if "database" in settings else {"database": databases.new_database(directory)}
        )
        self.settings |= {f"{name}_port": 0 for name in LISTENERS} | settings
        self.process = None

    def start(self):
        options = [
            f"--{name.replace('_', '-')}={value}"
            for name, values in self.settings.items()
            for value in (values if isinstance(values, list) else [values])
        ]
        seen = len(self.log)
        with (self.directory / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.command, "serve", *options], stdout=log, stderr=log, cwd=self.directory
            )

        def ready():
            assert self.process.poll() is None, self.log
            return re.search(
                r"ready: grpc (\S+), thrift (\S+), http ([^,\s]+)[,\n]", self.log[seen:]
            )

        self.grpc, self.thrift, self.http = eventually(ready).groups()
        for name in LISTENERS:
            self.settings[f"{name}_port"] = getattr(self, name).rpartition(":")[2]
        return self

    @property
    def log(self):
        path = self.directory / "server.log"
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
