import logging
import subprocess
import textwrap
import threading
import uuid
from contextlib import ExitStack

import pytest

from machinery.worker import Worker
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE_SECONDS, eventually


@pytest.fixture
def server(shared_server):
    """Shared by a file's tests, which keep apart by job type. To restart one, start your own."""
    return shared_server


@pytest.fixture
def kind():
    """A job type that no other test uses."""
    return f"kind-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def start_worker(server, caplog):
    """Starts a worker in the background. An error that it logs fails the test."""
    with ExitStack() as stack:

        def start(address=None, **options):
            worker = Worker(address or server.grpc, **{"grace_period": 0} | options)
            return stack.enter_context(worker)

        yield start
    assert not [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]


@pytest.fixture
def worker(start_worker):
    return start_worker()


class Gate:
    """A handler that records its jobs and holds each until the gate opens."""

    def __init__(self):
        self.jobs = []
        self.opened = threading.Event()
        self.open = self.opened.set

    def __call__(self, job):
        self.jobs.append(job)
        assert self.opened.wait(2 * PATIENCE_SECONDS)
        return {"through": True}

    def reached(self, count=1):
        """The latest job, once this many have come."""
        eventually(lambda: len(self.jobs) >= count)
        return self.jobs[-1]


@pytest.fixture
def gate(start_worker):
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def proxy(server):
    proxy = Proxy(server.grpc)
    yield proxy
    proxy.close()


class App:
    """A user's module `app.py`, run in a process of its own."""

    def __init__(self, directory):
        self.directory = directory
        self.process = None

    def start(self, source, *command):
        (self.directory / "app.py").write_text(textwrap.dedent(source))
        with (self.directory / "app.log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        return self.process

    @property
    def log(self):
        return (self.directory / "app.log").read_text()

    def status(self):
        return self.process.wait(PATIENCE_SECONDS)


@pytest.fixture
def app(tmp_path):
    app = App(tmp_path)
    yield app
    if app.process is not None:
        app.process.kill()
        app.process.wait()
