"""Hands out machine ids from blocks that are reserved in the file.

Callers go on in the order in which they ask, also when they have to wait for a new block.
"""

import asyncio
from collections.abc import Awaitable, Callable

_BLOCK = 10_000


class Ids:
    def __init__(self, reserve: Callable[[int], Awaitable[range]]) -> None:
        self.unused = range(0)
        self._reserve = reserve
        self._waiting: list[tuple[int, asyncio.Future[range]]] = []
        self._serving: asyncio.Task[None] | None = None

    async def allocate(self, count: int) -> range:
        if self._serving is None and count <= len(self.unused):
            return self._take(count)
        answer: asyncio.Future[range] = asyncio.get_running_loop().create_future()
        self._waiting.append((count, answer))
        self._serving = self._serving or asyncio.create_task(self._serve())
        return await answer

    def _take(self, count: int) -> range:
        ids, self.unused = self.unused[:count], self.unused[count:]
        return ids

    async def _serve(self) -> None:
        while waiting := self._waiting:
            self._waiting = []
            try:
                await self._have(sum([count for count, _ in waiting]))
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
        self._serving = None

    async def _have(self, count: int) -> None:
        if len(self.unused) < count:
            block = await self._reserve(count + _BLOCK)
            adjoins = self.unused.stop == block.start
            self.unused = range(self.unused.start, block.stop) if adjoins else block
