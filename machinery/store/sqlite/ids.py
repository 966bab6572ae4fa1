"""Hands out machine ids from blocks that are reserved in the file.

Callers go on in the order in which they ask, also when they have to wait for a new block.
"""

import asyncio
from collections.abc import Awaitable, Callable

_BLOCK = 10_000


class Ids:
    def __init__(self, reserve: Callable[[int], Awaitable[range]]) -> None:
        self._unused = range(0)
        self._reserve = reserve
        self._waiting: list[tuple[int, asyncio.Future[range]]] = []
        self._serving: asyncio.Task[None] | None = None

    async def allocate(self, count: int) -> range:
        if self._serving is None or self._serving.done():
            if count <= len(self._unused):
                return self._take(count)
            self._serving = asyncio.create_task(self._serve())
        answer: asyncio.Future[range] = asyncio.get_running_loop().create_future()
        self._waiting.append((count, answer))
        return await answer

    def take_unused(self) -> range:
        return self._take(len(self._unused))

    def _take(self, count: int) -> range:
        ids, self._unused = self._unused[:count], self._unused[count:]
        return ids

    async def _serve(self) -> None:
        while waiting := self._waiting:
            self._waiting = []
            try:
                await self._top_up(sum([count for count, _ in waiting]))
            except Exception as error:
                for _, answer in waiting:
                    if not answer.cancelled():
                        answer.set_exception(error)
            else:
                for count, answer in waiting:
                    if not answer.cancelled():
                        answer.set_result(self._take(count))
            # These callers wake in the next turn of the loop. Until then, new ones must still wait.
            await asyncio.sleep(0)

    async def _top_up(self, count: int) -> None:
        if len(self._unused) < count:
            block = await self._reserve(count + _BLOCK)
            adjoins = self._unused.stop == block.start
            self._unused = range(self._unused.start, block.stop) if adjoins else block
