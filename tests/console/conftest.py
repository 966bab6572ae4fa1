import pytest

from tests.console.visitor import Visitor


@pytest.fixture
def server(shared_server):
    return shared_server


@pytest.fixture
def visitor(server):
    return Visitor(server.http)
