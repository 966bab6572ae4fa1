"""pgqueuer on asyncpg, with its default schema, in which every table is logged."""

import asyncio

import asyncpg
import msgspec
from pgqueuer import AsyncpgPoolDriver, Job, Queries, QueueManager

from benchmarks.adapters import Client, Endpoint, Store, Variables, Worker

POOL_SIZE = 4
BATCH_SIZE = 256

# pgqueuer takes bytes, so it gets the JSON library that Machinery uses.
_encode, _decode = msgspec.json.encode, msgspec.json.decode


async def _no_reset(_connection: asyncpg.Connection) -> None:
    """By default the pool spends a round trip on each connection that comes back."""


async def _queries(endpoint: Endpoint, size: int) -> Queries:
    pool = await asyncpg.create_pool(endpoint["url"], min_size=size, max_size=size, reset=_no_reset)
    return Queries(AsyncpgPoolDriver(pool))


class PgqueuerClient(Client):
    async def connect(self, endpoint: Endpoint, in_flight: int) -> None:
        self._queries = await _queries(endpoint, POOL_SIZE)

    async def submit(self, job_type: str, variables: Variables) -> None:
        await self._queries.enqueue(job_type, _encode(variables))

    async def submit_many(self, job_type: str, jobs: list[Variables]) -> None:
        payloads = [_encode(variables) for variables in jobs]
        await self._queries.enqueue([job_type] * len(jobs), payloads, [0] * len(jobs))


class _CheckedManager(QueueManager):
    async def verify_structure(self) -> None:
        """`run` begins with this check. It is start-up, so `connect` does it off the clock."""


class PgqueuerWorker(Worker):
    async def connect(self, endpoint: Endpoint) -> None:
        # The listener keeps one connection to itself.
        self._manager = _CheckedManager(await _queries(endpoint, POOL_SIZE + 1))
        await QueueManager.verify_structure(self._manager)

    async def subscribe(self, types: list[str]) -> None:
        for job_type in types:
            self._manager.entrypoint(job_type)(self._handle)
        self._running = asyncio.create_task(self._manager.run(batch_size=BATCH_SIZE))

    async def flush(self) -> None:
        # The last, partial batch of completions would otherwise wait up to 120 ms for a timer.
        self._manager.shutdown.set()

    async def _handle(self, job: Job) -> None:
        self.note(_decode(job.payload))


class PgqueuerStore(Store):
    async def connect(self, endpoint: Endpoint) -> None:
        self._queries = await _queries(endpoint, 1)
        await self._queries.install()
        await self._queries.optimize_autovacuum()

    async def completed(self) -> int:
        query = "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"
        return (await self._queries.driver.fetch(query))[0]["count"]

    async def prepare_backlog(self) -> None:
        await self._queries.driver.execute("VACUUM ANALYZE")
