"""The one place where the tests of the store and of the engine open a database."""

import asyncio
import contextlib
import inspect
import itertools
from functools import partial

import pytest

from machinery.store.opening import open_store
from tests.support import databases


@pytest.fixture
def new_database(tmp_path):
    """Makes an empty database, and returns a coroutine function that opens a store on it."""
    numbers = itertools.count(1)

    def new_database():
        directory = tmp_path / str(next(numbers))
        directory.mkdir()
        return partial(open_store, str(databases.new_database(directory)))

    return new_database


def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async def` test on its own loop, inside the `async with` of its fixtures."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None

    async def run():
        async with contextlib.AsyncExitStack() as stack:
            arguments = {}
            for name in inspect.signature(test).parameters:
                value = pyfuncitem.funcargs[name]
                entered = isinstance(value, contextlib.AbstractAsyncContextManager)
                arguments[name] = await stack.enter_async_context(value) if entered else value
            await test(**arguments)

    asyncio.run(run())
    return True
