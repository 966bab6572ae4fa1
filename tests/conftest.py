import itertools

import pytest
from hypothesis import HealthCheck, settings

from tests.support.server import Server
from tests.support.thrift import Jobs

pytest_plugins = ["tests.support.needs"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def start_server(tmp_path):
    """Starts a server of the test's own. A traceback in its log fails the test."""
    servers, numbers = [], itertools.count(1)

    def start(*, tracebacks=False, **options):
        server = Server(tmp_path / f"server-{next(numbers)}", **options)
        servers.append((server, tracebacks))
        return server.start()

    yield start
    for server, _ in servers:
        server.kill()
    for server, tracebacks in servers:
        assert tracebacks or "Traceback" not in server.log, server.log


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def jobs(server):
    return Jobs(server)
