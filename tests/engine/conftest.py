import pytest

from tests.engine.rig import Rig
from tests.store.databases import new_database, pytest_pyfunc_call

__all__ = ["new_database", "pytest_pyfunc_call"]


@pytest.fixture(params=[True, False], ids=["inline", "awaited"])
def inline(request):
    return request.param


@pytest.fixture
def rig(new_database, inline):
    return Rig(new_database(), inline=inline)
