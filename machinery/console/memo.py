"""Keeps a costly reading, so that no page waits long for it and no crowd of visitors repeats it.

It is read only when someone asks, and then rests twenty times as long as that took. A cheap reading
is thus always new, and a costly one up to twenty seconds old.
"""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic, thread_time
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_REST_PER_SECOND_OF_WORK = 20
_WAIT_COUNTED_SECONDS = 0.25
_LONGEST_REST_SECONDS = 20
_TOO_OLD_SECONDS = 60
_PATIENCE_SECONDS = 0.04


class Memo(Generic[T]):
    def __init__(self, read: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._read = read
        self._value: T | None = None
        self._read_at = self._due_at = 0.0
        self._reading: asyncio.Task[T] | None = None

    async def get(self) -> T | None:
        """None while a first reading is under way. Raises if the latest one failed."""
        if self._reading is None or (self._reading.done() and monotonic() >= self._due_at):
            self._reading = asyncio.create_task(self._renew())
            # Nobody may be left to hear that it failed, which is no reason for a log entry.
            self._reading.add_done_callback(lambda it: it.cancelled() or it.exception())
            await asyncio.wait([self._reading], timeout=_PATIENCE_SECONDS)
        if self._reading.done():
            return self._reading.result()
        return self._value if monotonic() - self._read_at < _TOO_OLD_SECONDS else None

    def expire(self) -> None:
        self._due_at = 0

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.wait([self._reading])

    async def _renew(self) -> T:
        began, cpu_before = monotonic(), thread_time()
        self._value = await self._read()
        self._read_at = monotonic()
        # Time spent waiting counts only so far, or a busy machine would never show anything new.
        work = max(min(self._read_at - began, _WAIT_COUNTED_SECONDS), thread_time() - cpu_before)
        self._due_at = self._read_at + min(work * _REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS)
        return self._value
