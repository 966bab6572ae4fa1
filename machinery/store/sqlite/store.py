"""The store's operations on SQLite.

Writes go to one thread, so the event loop works on the next batch while this one is synced. Reads
are short index lookups and stay on the loop: a thread would queue for the GIL after every row. No
read spans an `await`, so none can hold up a checkpoint and make the log grow.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import apsw
import msgspec

from machinery.core.errors import MachineryError, Unavailable
from machinery.core.steps import Clock, History, Snapshot, wall_clock
from machinery.store.changes import Changes, Name
from machinery.store.health import Health
from machinery.store.news import Bulletin, News
from machinery.store.records import (
    MAX_INTEGER,
    Cause,
    Count,
    Gauge,
    Message,
    Page,
    Place,
    Position,
    Record,
    Rule,
    Want,
)
from machinery.store.sqlite import statements
from machinery.store.sqlite.admission import read_gauges
from machinery.store.sqlite.causes import read_causes
from machinery.store.sqlite.file import open_file
from machinery.store.sqlite.rows import RECORD_COLUMNS, record_of
from machinery.store.sqlite.writer import Writer

T = TypeVar("T")

_ID_BLOCK = 10_000
_PROBE_SECONDS = 1.0
_FEW, _FEW_BYTES, _QUICK_SECONDS = 4, 65_536, 0.002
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
# A backlog consists of machines with a single event, and those take just this one row.
_LOAD = f"""
    SELECT {RECORD_COLUMNS},
        iif(last_event = 1, (SELECT body FROM events WHERE machine = m.id AND id = 1), NULL)
    FROM (SELECT value FROM json_each(?)) CROSS JOIN machines AS m ON id = value
    WHERE +namespace = ?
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
_UNGATED = """
    SELECT rank, id, 1, NULL, NULL FROM machines INDEXED BY machines_by_label
    WHERE namespace = ?1 AND label_group = ?2 AND state = ?3 AND (gate IS NULL) = 1
"""
_TAKE = f"""
    {_UNGATED} AND rank = ?4 AND id > ?5
    UNION ALL
    {_UNGATED} AND rank > ?4 AND rank < ?6
    UNION ALL
    SELECT rank, id, room, gate, gate_limit FROM heads INDEXED BY heads_by_label
    WHERE namespace = ?1 AND label_group = ?2 AND state = ?3 AND (rank, id) > (?4, ?5) AND rank < ?6
    ORDER BY rank, id LIMIT ?7
"""
_IN_LINE = """
    SELECT rank, id FROM machines INDEXED BY machines_by_gate WHERE namespace = ?1 AND gate = ?2
        AND (holder IS NULL) = 1 AND label_group = ?3 AND gate_limit = ?4
"""
_LINE = f"""
    {_IN_LINE} AND rank < ?5 UNION ALL {_IN_LINE} AND rank = ?5 AND id < ?6
    ORDER BY rank, id LIMIT ?7 OFFSET 1
"""
_MAILBOX = "coalesce(target, id - (1 << 62))"
# It leaps from mailbox to mailbox, so the length of a line costs nothing.
_MESSAGES = f"""
    WITH RECURSIVE boxes (box) AS (
        SELECT ?2
        UNION ALL
        SELECT (SELECT {_MAILBOX} FROM messages
                WHERE namespace = ?1 AND {_MAILBOX} > box ORDER BY 1 LIMIT 1)
        FROM boxes WHERE box NOTNULL
    )
    SELECT m.id, sender, box, body
    FROM boxes LEFT JOIN machines AS t ON t.id = box AND +t.namespace = ?1
    CROSS JOIN messages AS m ON m.id IN (
        SELECT min(id) FROM messages INDEXED BY messages_for_failed
        WHERE namespace = ?1 AND target = iif(failure ISNULL, NULL, box) AND for_failed
        UNION ALL
        SELECT id FROM (
            SELECT id FROM messages
            WHERE namespace = ?1 AND {_MAILBOX} = iif(failure ISNULL, box, NULL)
            ORDER BY id LIMIT ?4
        )
    )
    WHERE box > ?2 AND box NOT IN (SELECT value FROM json_each(?3)) LIMIT ?5
"""
_LANE = f"""
    SELECT {RECORD_COLUMNS} FROM machines INDEXED BY machines_by_label
    WHERE namespace = ?1 AND state = ?2 AND label_group = ?3 AND (gate IS NULL) = ?4
"""
_SCAN = {
    descending: f"""
        {_LANE} AND rank = ?5 AND id {beyond} ?6 UNION ALL {_LANE} AND rank {beyond} ?5
        ORDER BY rank {order}, id {order} LIMIT ?7
    """
    for descending, beyond, order in ((False, ">", "ASC"), (True, "<", "DESC"))
}
_RESOLVE = f"""
    SELECT {RECORD_COLUMNS} FROM machines
    WHERE id = (SELECT machine FROM names WHERE namespace = ? AND is_key = ? AND name = ?)
"""


class SqliteStore:
    shared = False

    def __init__(self, path: Path) -> None:
        self.node = secrets.token_hex(4)
        self.clock: Clock = wall_clock
        self.health = Health()
        self.bulletin = Bulletin()
        self._file = ExitStack()
        writer, self._reader = self._file.enter_context(open_file(path))
        self._writer = Writer(writer)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="machinery-store")
        self._writing: set[Future[Any]] = set()
        self._is_quick = False
        self._ids = range(0)
        self._reserving = asyncio.Lock()

    async def run(self) -> None:
        # A node that reports trouble may be sent no more requests, so it must find out by itself.
        breaks = self.health.breaks
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if self.health.trouble:
                with suppress(MachineryError):
                    await self._write(self._writer.probe)
                    self.health.worked()
            # A commit that was not confirmed sent no news, and yet it may be stored.
            if breaks != self.health.breaks:
                breaks = self.health.breaks
                self.bulletin.publish_everything()

    async def namespace(self, name: str) -> int:
        return await self._write(self._writer.namespace, name)

    async def nodes(self) -> Collection[str]:
        return [self.node]

    async def allocate_ids(self, count: int) -> Sequence[int]:
        while len(self._ids) < count:
            async with self._reserving:
                if len(self._ids) < count:
                    block = await self._write(self._writer.reserve_ids, count + _ID_BLOCK)
                    adjoins = self._ids.stop == block.start
                    self._ids = range(self._ids.start, block.stop) if adjoins else block
        ids, self._ids = self._ids[:count], self._ids[count:]
        return ids

    async def claim(self, machine_id: int, milliseconds: int) -> int | None:
        rows = self._read("SELECT version FROM machines WHERE id = ?", machine_id)
        return int(rows[0][0]) if rows else 0

    async def commit(self, namespace: int, changes: Changes) -> Collection[int]:
        if changes.writes:
            if opened := await self._commit(namespace, changes):
                self.bulletin.publish(namespace, News(waiting=opened))
            for addressed in {message[0] for message in changes.sent}:
                self.bulletin.publish(addressed, News(messages=True))
        return ()

    async def _commit(self, namespace: int, changes: Changes) -> list[tuple[str, str, int, int]]:
        # On a quick disk, a few steps are synced sooner than the thread would wake up twice.
        began, arguments = monotonic(), (namespace, changes, statements.plan(namespace, changes))
        small = len(changes.written) <= _FEW and sum(len(e[2]) for e in changes.events) < _FEW_BYTES
        try:
            if small and self._is_quick and not self._writing:
                return self._writer.commit(*arguments)
            return await self._write(self._writer.commit, *arguments)
        finally:
            if small:
                self._is_quick = monotonic() - began < _QUICK_SECONDS

    async def load(self, namespace: int, ids: Sequence[int]) -> list[tuple[Record, History]]:
        # The engine loads only machines with no commit under way, so these reads agree.
        loaded, longer = [], {}
        for row in self._read(_LOAD, _as_json(ids), namespace):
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
        snapshots = self._read(_LOAD_SNAPSHOTS, _as_json(ids))
        without = histories.keys() - {row[0] for row in snapshots}
        for machine_id, body in self._read(_LOAD_EVENTS, _as_json(without)):
            histories[machine_id].bodies.append(body)
        for machine_id, event, version, body in snapshots:
            since = [row[0] for row in self._read(_EVENTS, machine_id, event, MAX_INTEGER)]
            histories[machine_id] = History(since, Snapshot(event, version, body))
        return histories

    async def describe(self, namespace: int, ids: Sequence[int]) -> list[Record]:
        return list(map(record_of, self._read(_LOAD_RECORDS, _as_json(ids), namespace)))

    async def resolve(self, namespace: int, names: Sequence[Name]) -> dict[Name, Record]:
        return {
            name: record_of(row) for name in names for row in self._read(_RESOLVE, namespace, *name)
        }

    async def referenced(self, namespace: int, reference: str, after: int, limit: int) -> list[int]:
        sql = """
            SELECT id FROM machines INDEXED BY machines_by_reference
            WHERE namespace = ? AND reference = ? AND id > ? ORDER BY id LIMIT ?
        """
        return [row[0] for row in self._read(sql, namespace, reference, after, limit)]

    async def counts(self, namespace: int, state: str | None = None) -> list[Count]:
        sql = """
            SELECT label_group, state, machines FROM counts
            WHERE namespace = ? AND state = coalesce(?, state) AND machines
        """
        return [Count(*row) for row in self._read(sql, namespace, state)]

    async def scan(
        self, namespace: int, place: Place, limit: int, *, descending: bool = False
    ) -> list[Record]:
        group, state, gated, rank, machine_id = place
        parameters = (namespace, state, group, not gated, rank, machine_id, limit)
        return list(map(record_of, self._read(_SCAN[descending], *parameters)))

    async def causes(self, namespace: int, limit: int) -> list[Cause]:
        try:
            return await read_causes(self._reader, namespace, limit)
        except apsw.Error as error:
            raise _unreadable(error) from error

    async def size(self) -> int:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._read(sql)[0][0])

    async def exchange_reports(self, own: bytes) -> dict[str, bytes]:
        return {self.node: own}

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

    async def timers(self, namespace: int, now: int, limit: int) -> list[tuple[int, int]]:
        sql = """
            SELECT timer, id FROM machines WHERE namespace = ? AND timer IS NOT NULL
            ORDER BY timer LIMIT ?
        """
        return self._read(sql, namespace, limit)

    async def take(self, namespace: int, wants: Sequence[Want]) -> list[list[Position]]:
        return [self._take(namespace, want) for want in wants]

    def _take(self, namespace: int, want: Want) -> list[Position]:
        group, state, after, end, limit = want
        rows = self._read(_TAKE, namespace, group, state, *after, end, limit)
        found = [row[:2] for row in rows]
        for *_, room, gate, gate_limit in [row for row in rows if row[2] > 1]:
            # No line is read beyond the last machine that could still be among the first.
            last = found[-1] if len(found) == limit else (end, 0)
            most = min(room, limit) - 1
            if behind := self._read(_LINE, namespace, gate, group, gate_limit, *last, most):
                found = sorted(found + behind)[:limit]
        return found

    async def messages(
        self, namespace: int, after: int, but: Collection[int], each: int, limit: int
    ) -> list[Message]:
        parameters = (namespace, after, _as_json(but), each, limit)
        rows = self._read(_MESSAGES, *parameters, max_bytes=2**24)
        return sorted(map(Message._make, rows), key=lambda it: (it.mailbox, it.id))

    async def ended(
        self, namespace: int, cutoffs: Mapping[str, int], limit: int
    ) -> list[tuple[int, int]]:
        sql = """
            SELECT m.id, c.value ->> 1
            FROM json_each(?) AS c CROSS JOIN machines AS m INDEXED BY machines_by_end
            WHERE namespace = ? AND label_group = c.value ->> 0 AND changed_at < c.value ->> 1
                AND ended AND failure IS NULL AND timer IS NULL LIMIT ?
        """
        pairs = msgspec.json.encode(list(cutoffs.items())).decode()
        return self._read(sql, pairs, namespace, limit)

    async def gauges(self, namespace: int, now: int) -> dict[str, Gauge]:
        try:
            return read_gauges(self._reader, namespace, now)
        except apsw.Error as error:
            raise _unreadable(error) from error

    async def replace_rule(self, namespace: int, group: str, old: Rule, new: Rule) -> bool:
        replaced = await self._write(self._writer.replace_rule, namespace, group, old, new)
        self.bulletin.publish(namespace, News(rules=True))
        return replaced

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
            raise _unreadable(error) from error

    async def _write(self, transaction: Callable[..., T], *arguments: Any) -> T:
        job = self._thread.submit(transaction, *arguments)
        self._writing.add(job)
        job.add_done_callback(self._writing.discard)
        return await asyncio.wrap_future(job)


def _unreadable(error: apsw.Error) -> Unavailable:
    return Unavailable(f"the store cannot be read ({error}); retry")


def _as_json(ids: Collection[int]) -> str:
    return msgspec.json.encode(list(ids)).decode()
