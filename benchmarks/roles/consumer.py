"""Runs a system's worker with a handler that only notes which job it got, and when."""

import asyncio
import math
import pkgutil
from contextlib import suppress
from time import monotonic
from typing import Any

from benchmarks import BenchmarkError
from benchmarks.adapters import Endpoint, Variables, Worker


class Consumer:
    async def connect(self, worker: str, endpoint: Endpoint, options: dict[str, Any]) -> None:
        self._loop = asyncio.get_running_loop()
        self._started: dict[int, float] = {}
        self._goal: float = math.inf
        self._reached = asyncio.Event()
        self._worker: Worker = pkgutil.resolve_name(worker)(self._note, **options)
        await self._worker.connect(endpoint)

    async def subscribe(self, types: list[str]) -> None:
        await self._worker.subscribe(types)

    async def await_handled(self, count: int, patience_s: float, last: bool) -> None:
        """Returns once handlers have seen `count` distinct jobs. Nothing polls meanwhile."""
        self._goal = count
        while (seen := len(self._started)) < count:
            self._reached.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reached.wait(), patience_s)
            if len(self._started) == seen and not self._reached.is_set():
                raise BenchmarkError(f"handlers saw {seen} of {count} jobs")
        if last:
            await self._worker.flush()

    async def verify(self, count: int) -> None:
        if wrong := self._started.keys() ^ range(count):
            raise BenchmarkError(f"jobs that never ran or were never sent: {sorted(wrong)[:10]}")

    async def start_times(self, first: int, count: int) -> list[float]:
        return [self._started[n] for n in range(first, first + count)]

    def _note(self, variables: Variables) -> None:
        self._started.setdefault(variables["n"], monotonic())
        if len(self._started) >= self._goal:
            self._loop.call_soon_threadsafe(self._reached.set)
