"""What steps need from the store, on SQLite.

Writes go to one thread, so the event loop works on the next batch while this one is synced, and a
disk that stalls never stops the loop.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from machinery.core.errors import MachineryError
from machinery.core.steps import Clock, History, Snapshot, wall_clock
from machinery.store.changes import Changes, Name
from machinery.store.health import Health
from machinery.store.interface import Bars, Cluster, StoreMaintenance, StoreReports
from machinery.store.notifications import Notification, Subscribers
from machinery.store.numbering import least_number
from machinery.store.records import (
    MAX_INTEGER,
    Message,
    QueuePosition,
    ReadyQuery,
    Record,
    Rule,
)
from machinery.store.sqlite import queries, statements
from machinery.store.sqlite.bars import SqliteBars
from machinery.store.sqlite.cluster import SingleNode
from machinery.store.sqlite.file import open_file
from machinery.store.sqlite.ids import Ids
from machinery.store.sqlite.maintenance import SqliteMaintenance
from machinery.store.sqlite.reader import Reader, as_json
from machinery.store.sqlite.ready import ReadyRead
from machinery.store.sqlite.reports import SqliteReports
from machinery.store.sqlite.rows import record_of
from machinery.store.sqlite.writer import Writer
from machinery.store.timing import ReadObserver, timed

T = TypeVar("T")

_PROBE_SECONDS = 1.0
_QUICK_SECONDS = 0.002


class SqliteStore:
    shared = False

    def __init__(self, path: Path, *, numbers_follow_clock: bool = True) -> None:
        self.node = secrets.token_hex(4)
        self.clock: Clock = wall_clock
        self.health = Health()
        self.subscribers = Subscribers()
        self.read_observers: list[ReadObserver] = []
        self._file = ExitStack()
        writer, reader = self._file.enter_context(open_file(path))
        self._reader = Reader(reader)
        self._read = self._reader.rows
        self._writer = Writer(
            writer, lambda: least_number(self.clock()) if numbers_follow_clock else 0
        )
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="machinery-store")
        self._is_quick = False
        self._ids = Ids(partial(self._write, self._writer.reserve_ids))
        self.reports: StoreReports = SqliteReports(self._reader, self.read_observers)
        self.maintenance: StoreMaintenance = SqliteMaintenance(
            self._reader, partial(self._write, self._writer.execute), lambda: self.clock()
        )
        self.bars: Bars = SqliteBars(self._reader, partial(self._write, self._writer.execute))
        self.cluster: Cluster = SingleNode(self.node)

    async def run(self) -> None:
        # An unhealthy node may get no more requests, so it tests by itself whether it can write.
        interruptions = self.health.interruptions
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if self.health.trouble:
                with suppress(MachineryError):
                    await self._write(self._writer.probe)
                    self.health.worked()
            # A commit that was not confirmed notified nobody, although it may be stored.
            if interruptions != self.health.interruptions:
                interruptions = self.health.interruptions
                self.subscribers.publish_everything()

    async def namespace(self, name: str) -> int:
        return await self._write(self._writer.namespace, name)

    async def allocate_ids(self, count: int) -> Sequence[int]:
        return await self._ids.allocate(count)

    async def claim(self, machine_id: int, milliseconds: int) -> int | None:
        rows = self._read(queries.VERSION, machine_id)
        return int(rows[0][0]) if rows else 0

    async def commit(self, namespace: int, changes: Changes) -> Collection[int]:
        if changes.writes:
            if ready_at := await self._commit(namespace, changes):
                self.subscribers.publish(namespace, Notification(waiting=ready_at))
            for addressed in {message[0] for message in changes.sent}:
                self.subscribers.publish(addressed, Notification(messages=True))
        return ()

    async def _commit(self, namespace: int, changes: Changes) -> list[tuple[str, str, int, int]]:
        # On a quick disk, blocking for a small commit is cheaper than a turn of the event loop.
        began, arguments = monotonic(), (namespace, changes, statements.plan(namespace, changes))
        small = statements.is_small(changes)
        try:
            return await self._write(
                self._writer.commit, *arguments, block=small and self._is_quick
            )
        finally:
            if small:
                self._is_quick = monotonic() - began < _QUICK_SECONDS

    @timed
    async def load(self, namespace: int, ids: Sequence[int]) -> list[tuple[Record, History]]:
        # The engine loads only machines with no commit under way, so they cannot change meanwhile.
        loaded, longer = [], {}
        for row in self._read(queries.LOAD, as_json(ids), namespace):
            if row[-1] is None:
                longer[row[0]] = record_of(row)
            else:
                loaded.append((record_of(row), History([row[-1]])))
        if longer:
            histories = self._histories(list(longer))
            loaded += [(record, histories[record.id]) for record in longer.values()]
        return loaded

    def _histories(self, ids: list[int]) -> dict[int, History]:
        histories = {machine_id: History([]) for machine_id in ids}
        snapshots = self._read(queries.LOAD_SNAPSHOTS, as_json(ids))
        without = histories.keys() - {row[0] for row in snapshots}
        for machine_id, body in self._read(queries.LOAD_EVENTS, as_json(without)):
            histories[machine_id].bodies.append(body)
        for machine_id, event, version, body in snapshots:
            since = [row[1] for row in self._read(queries.EVENTS, machine_id, event, MAX_INTEGER)]
            histories[machine_id] = History(since, Snapshot(event, version, body))
        return histories

    @timed
    async def describe(self, namespace: int, ids: Sequence[int]) -> list[Record]:
        return list(map(record_of, self._read(queries.LOAD_RECORDS, as_json(ids), namespace)))

    @timed
    async def resolve(self, namespace: int, names: Sequence[Name]) -> dict[Name, Record]:
        return {
            name: record_of(row)
            for name in names
            for row in self._read(queries.RESOLVE, namespace, *name)
        }

    @timed
    async def kept_keys(self, namespace: int, keys: Sequence[str]) -> dict[str, int]:
        return {key: row[0] for key in keys for row in self._read(queries.KEPT_KEY, namespace, key)}

    @timed
    async def timers(self, namespace: int, now: int, limit: int) -> list[tuple[int, int]]:
        return self._read(queries.TIMERS, namespace, limit)

    @timed
    async def take(
        self, namespace: int, ready: Sequence[ReadyQuery]
    ) -> list[list[QueuePosition] | None]:
        return [ReadyRead(self._reader, namespace, query).result() for query in ready]

    @timed
    async def messages(
        self, namespace: int, after: int, skipped: Collection[int], per_mailbox: int, limit: int
    ) -> list[Message]:
        parameters = (namespace, after, as_json(skipped), per_mailbox, limit)
        rows = self._read(queries.MESSAGES, *parameters, max_bytes=2**24)
        return sorted(map(Message._make, rows), key=lambda it: (it.mailbox, it.id))

    async def replace_rule(self, namespace: int, group: str, old: Rule, new: Rule) -> bool:
        replaced = await self._write(self._writer.replace_rule, namespace, group, old, new)
        self.subscribers.publish(namespace, Notification(rules=True))
        return replaced

    async def close(self) -> None:
        with suppress(MachineryError):  # a gap in the ids is harmless
            await self._write(self._writer.return_ids, self._ids.take_unused())
        self._thread.shutdown()
        self._file.close()

    async def _write(
        self, transaction: Callable[..., T], *arguments: Any, block: bool = False
    ) -> T:
        job = self._thread.submit(transaction, *arguments)
        if block:
            with suppress(TimeoutError):
                return job.result(_QUICK_SECONDS)
        return await asyncio.wrap_future(job)
