"""A private PostgreSQL on a free loopback port, which leaves nothing behind."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import PATIENCE_SECONDS, eventually


def find_binaries():
    """The folder of the newest server, or None. Debian keeps it off the PATH."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(found, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    return Path(newest).resolve().parent if newest else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """Keywords are server settings. `url` stays the same over a restart.

    PostgreSQL refuses to run as root, so root runs it as `nobody`, who must be able to reach
    `parent`. That rules out pytest's `tmp_path`; the default is the system's temporary folder.
    """

    def __init__(self, parent=None, **settings):
        self.binaries = find_binaries()
        if self.binaries is None:
            raise RuntimeError("PostgreSQL is missing: apt-get install postgresql")
        self.directory = Path(tempfile.mkdtemp(prefix="postgres-", dir=parent))
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self.settings |= {"port": self.port} | settings
        self.process = None
        self._data = self.directory / "data"
        self._identity = {}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.directory, user.pw_uid, user.pw_gid)
            self._identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def start(self):
        if not self._data.exists():
            self._run("initdb", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync")
            assert self.process.wait() == 0, self.log
        seen = len(self.log)
        self._run("postgres", *(f"--{name}={value}" for name, value in self.settings.items()))

        def ready():
            assert self.process.poll() is None, self.log
            return "ready to accept connections" in self.log[seen:]

        eventually(ready)
        return self

    def sql(self, statement, url=None):
        """Returns the rows as lines of text."""
        command = [self.binaries / "psql", "-XAtq", "-c", statement, url or self.url]
        return subprocess.run(
            command, check=True, capture_output=True, text=True
        ).stdout.splitlines()

    @property
    def log(self):
        return (self.directory / "postgres.log").read_text()

    def stop(self, how=signal.SIGINT):
        """SIGINT is a clean shutdown. After SIGQUIT the next start recovers as from a crash."""
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(PATIENCE_SECONDS)

    def close(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.directory, ignore_errors=True)

    def _run(self, program, *arguments):
        with (self.directory / "postgres.log").open("a") as log:
            self.process = subprocess.Popen(
                [self.binaries / program, "-D", self._data, *arguments],
                stdout=log,
                stderr=log,
                cwd="/",
                **self._identity,
            )
