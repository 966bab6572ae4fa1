"""Points an application's Worker at a sandbox for the length of a block, and watches its work."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace

from machinery.worker import Worker


class Running:
    """For `with`, or for `async with`, which puts coroutine handlers on the test's own loop."""

    def __init__(self, worker: Worker, address: str, crew: set[Worker]) -> None:
        self._worker, self._address, self._crew = worker, address, crew

    def __enter__(self) -> Worker:
        with ExitStack() as stack:
            stack.enter_context(self._redirected())
            stack.enter_context(self._worker)
            self._stack = stack.pop_all()
        return self._worker

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> Worker:
        async with AsyncExitStack() as stack:
            stack.enter_context(self._redirected())
            await stack.enter_async_context(self._worker)
            self._async_stack = stack.pop_all()
        return self._worker

    async def __aexit__(self, *_: object) -> None:
        await self._async_stack.aclose()

    @contextmanager
    def _redirected(self) -> Iterator[None]:
        worker, own = self._worker, self._worker.settings
        if worker in self._crew:
            raise RuntimeError("the worker is already running in this sandbox")
        # Without a grace period, a job that the test left deferred does not hold up its end.
        worker.settings = replace(own, address=self._address, grace_period_s=0)
        self._crew.add(worker)
        try:
            yield
        finally:
            self._crew.discard(worker)
            worker.settings = own


def deferred_jobs(worker: Worker) -> set[int] | None:
    """The keys of the jobs that only await a report, or None while the worker has more to do."""
    runtime = worker._runtime
    if runtime is None or runtime.stopped.done():
        return set()
    ledger = runtime.ledger
    with ledger.lock:
        stream = runtime._link.stream
        if not (stream and stream.established and stream.subscribed):
            return None
        if ledger.outbox or ledger.slots.occupied or ledger.slots.waiting:
            return None
        return {key for key, delivery in ledger.held.items() if delivery.deferred}
