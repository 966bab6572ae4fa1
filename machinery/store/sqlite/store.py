"""The store's operations on SQLite.

Writes go to one thread, so the event loop works on the next batch while this one is synced. Reads
are short index lookups and stay on the loop: a thread would queue for the GIL after every row. No
read spans an `await`, so none can hold up a checkpoint and make the log grow.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import apsw

from machinery.core.errors import MachineryError, Unavailable
from machinery.core.steps import History, Snapshot
from machinery.store.interface import MAX_INTEGER, Changes, Page, Position, Record, Want
from machinery.store.sqlite.file import open_file
from machinery.store.sqlite.rows import RECORD_COLUMNS, record_of
from machinery.store.sqlite.writer import Writer

T = TypeVar("T")

_ID_BLOCK = 10_000
# How many events of other namespaces a follower skips before it lets the loop run.
_FOLLOW_SPAN = 20_000

_LOAD_RECORDS = f"""
    SELECT {RECORD_COLUMNS} FROM machines
    WHERE id IN (SELECT value FROM json_each(?)) AND +namespace = ?
"""
_LOAD_SNAPSHOTS = """
    SELECT machine, event, version, body FROM snapshots
    WHERE machine IN (SELECT value FROM json_each(?))
"""
_LOAD_EVENTS = """
    SELECT machine, body FROM events
    WHERE machine IN (SELECT value FROM json_each(?)) ORDER BY machine, id
"""
_FOLLOW = """
    SELECT position, machine, id, body FROM events
    WHERE position > ? AND position <= ? AND namespace = ? ORDER BY position LIMIT ?
"""
_EVENTS = "SELECT body FROM events WHERE machine = ? AND id > ? AND id <= ? ORDER BY id"
# Two ranges, because SQLite does not seek on a row value that ends in the rowid.
_TAKE = """
    SELECT rank, id FROM machines
    WHERE namespace = ?1 AND label_group = ?2 AND state = ?3 AND rank = ?4 AND id > ?5
    UNION ALL
    SELECT rank, id FROM machines
    WHERE namespace = ?1 AND label_group = ?2 AND state = ?3 AND rank > ?4 AND rank < ?6
    ORDER BY rank, id LIMIT ?7
"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._file = ExitStack()
        writer, self._reader = self._file.enter_context(open_file(path))
        self._writer = Writer(writer)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="machinery-store")
        self._ids = range(0)
        self._reserving = asyncio.Lock()

    async def namespace(self, name: str) -> int:
        return await self._write(self._writer.namespace, name)

    async def allocate_ids(self, count: int) -> Sequence[int]:
        while len(self._ids) < count:
            async with self._reserving:
                if len(self._ids) < count:
                    block = await self._write(self._writer.reserve_ids, count + _ID_BLOCK)
                    adjoins = self._ids.stop == block.start
                    self._ids = range(self._ids.start, block.stop) if adjoins else block
        ids, self._ids = self._ids[:count], self._ids[count:]
        return ids

    async def commit(self, namespace: int, changes: Changes) -> None:
        if changes.written or changes.snapshots:
            await self._write(self._writer.commit, namespace, changes)

    async def load(self, namespace: int, ids: Sequence[int]) -> list[tuple[Record, History]]:
        # The engine loads only machines with no commit under way, so these reads agree.
        listed = json.dumps(ids)
        records = self._read(_LOAD_RECORDS, listed, namespace)
        histories = {row[0]: History([]) for row in records}
        if snapshots := self._read(_LOAD_SNAPSHOTS, listed):
            listed = json.dumps(list(histories.keys() - {row[0] for row in snapshots}))
        for machine_id, body in self._read(_LOAD_EVENTS, listed):
            if machine_id in histories:
                histories[machine_id].bodies.append(body)
        for machine_id, event, version, body in snapshots:
            since = [row[0] for row in self._read(_EVENTS, machine_id, event, MAX_INTEGER)]
            histories[machine_id] = History(since, Snapshot(event, version, body))
        return [(record_of(row), histories[row[0]]) for row in records]

    async def describe(self, namespace: int, machine_id: int) -> Record | None:
        rows = self._read(_LOAD_RECORDS, f"[{machine_id}]", namespace)
        return record_of(rows[0]) if rows else None

    async def resolve(self, namespace: int, tag: str) -> int | None:
        sql = "SELECT machine FROM tags WHERE namespace = ? AND tag = ?"
        rows = self._read(sql, namespace, tag)
        return rows[0][0] if rows else None

    async def events(
        self, namespace: int, machine_id: int, after: int, last: int, max_bytes: int
    ) -> list[bytes]:
        rows = self._read(_EVENTS, machine_id, after, last, max_bytes=max_bytes)
        return [body for (body,) in rows]

    async def follow(self, namespace: int, after: int | None, limit: int, max_bytes: int) -> Page:
        sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'"
        [(latest,)] = self._read(sql)
        if after is None or after >= latest:
            return Page([], latest)
        end = min(latest, after + _FOLLOW_SPAN)
        rows = self._read(_FOLLOW, after, end, namespace, limit, max_bytes=max_bytes)
        return Page(rows, rows[-1][0] if rows else end)

    async def timers(self, namespace: int, limit: int) -> list[tuple[int, int]]:
        sql = """
            SELECT timer, id FROM machines WHERE namespace = ? AND timer IS NOT NULL
            ORDER BY timer LIMIT ?
        """
        return self._read(sql, namespace, limit)

    async def take(self, namespace: int, wants: Sequence[Want]) -> list[list[Position]]:
        return [
            self._read(_TAKE, namespace, group, state, *after, end, limit)
            for group, state, after, end, limit in wants
        ]

    async def holders(self, namespace: int, state: str) -> list[tuple[int, str]]:
        sql = "SELECT id, holder FROM machines WHERE namespace = ? AND state = ? AND holder NOTNULL"
        return self._read(sql, namespace, state)

    async def close(self) -> None:
        with suppress(MachineryError):  # a gap in the ids is harmless
            await self._write(self._writer.return_ids, self._ids)
        self._thread.shutdown()
        self._file.close()

    def _read(self, sql: str, *parameters: Any, max_bytes: int | None = None) -> list[Any]:
        """With `max_bytes`, stops at the row whose last column brings the total beyond it."""
        try:
            cursor = self._reader.execute(sql, parameters)
            if max_bytes is None:
                return cursor.fetchall()
            rows = []
            with closing(cursor):
                for row in cursor:
                    rows.append(row)
                    if (max_bytes := max_bytes - len(row[-1])) < 0:
                        break
            return rows
        except apsw.Error as error:
            raise Unavailable(f"the store cannot be read ({error}); retry") from error

    def _write(self, transaction: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, transaction, *arguments)
