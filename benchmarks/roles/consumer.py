"""Runs a system's worker with a handler that only notes which job it got, and when."""

import asyncio
import math
import pkgutil
from contextlib import suppress
from time import monotonic
from typing import Any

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

    async def handled(self, goal: int, wait_s: float) -> int:
        """How many distinct jobs were seen, as soon as that is `goal` or else after the wait."""
        self._goal = goal
        self._reached.clear()
        if len(self._started) < goal:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reached.wait(), wait_s)
        self._goal = math.inf
        return len(self._started)

    async def flush(self) -> None:
        await self._worker.flush()

    async def numbers(self) -> list[int]:
        return list(self._started)

    async def start_times(self) -> list[tuple[int, float]]:
        return list(self._started.items())

    def _note(self, variables: Variables) -> None:
        self._started.setdefault(variables["n"], monotonic())
        if len(self._started) >= self._goal:
            self._loop.call_soon_threadsafe(self._reached.set)
