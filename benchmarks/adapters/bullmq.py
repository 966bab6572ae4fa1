"""BullMQ for Python. It keeps completed jobs, as it does by default."""

import asyncio

import bullmq
from redis.asyncio import Redis

from benchmarks.adapters import Client, Endpoint, Store, Variables, Worker

QUEUE = "bench"
# Its worker waits on its whole set of tasks at each turn, so a far higher number slows it down.
CONCURRENCY = 64


async def _pool(endpoint: Endpoint, connections: int) -> Redis:
    """Left to itself BullMQ uses one connection, and so waits for one fsync after another."""
    redis = Redis(host="127.0.0.1", port=endpoint["port"], decode_responses=True)
    await asyncio.gather(*(redis.ping() for _ in range(connections)))
    return redis


class BullClient(Client):
    async def connect(self, endpoint: Endpoint, in_flight: int) -> None:
        self._queue = bullmq.Queue(QUEUE, {"connection": await _pool(endpoint, in_flight)})

    async def submit(self, job_type: str, variables: Variables) -> None:
        await self._queue.add(job_type, variables)

    async def submit_many(self, job_type: str, jobs: list[Variables]) -> None:
        await self._queue.addBulk([{"name": job_type, "data": variables} for variables in jobs])


class BullWorker(Worker):
    async def connect(self, endpoint: Endpoint) -> None:
        connection = await _pool(endpoint, CONCURRENCY + 1)
        options = {"connection": connection, "concurrency": CONCURRENCY, "autorun": False}
        self._worker = bullmq.Worker(QUEUE, self._handle, options)

    async def subscribe(self, types: list[str]) -> None:
        self._running = asyncio.create_task(self._worker.run())

    async def _handle(self, job: bullmq.Job, _token: str) -> None:
        self.note(job.data)


class BullStore(Store):
    """With `appendfsync always`, Redis answers only after all earlier writes are on disk."""

    async def connect(self, endpoint: Endpoint) -> None:
        self._queue = bullmq.Queue(QUEUE, {"connection": await _pool(endpoint, 1)})

    async def completed(self) -> int:
        return (await self._queue.getJobCounts("completed"))["completed"]
