"""The transactions that change the file. They run one at a time, on the store's writer thread."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import apsw

from machinery.core.errors import OutcomeUnknown, Unavailable
from machinery.store.interface import Changes, TagsTaken
from machinery.store.sqlite.rows import RECORD_COLUMNS, record_of, row_of

# Each statement costs the thread a turn at the GIL, so many rows go into one. Their number is a
# power of two, which keeps the statements few enough to stay prepared.
_MAX_ROWS = 512

_WRITE_MACHINES = f"""
    INSERT INTO machines (namespace, {RECORD_COLUMNS}) VALUES {{rows}}
    ON CONFLICT (id) DO UPDATE SET
        last_event = excluded.last_event, changed_at = excluded.changed_at,
        timer = excluded.timer, failure = excluded.failure, label_group = excluded.label_group,
        state = excluded.state, rank = excluded.rank, holder = excluded.holder,
        ended = excluded.ended
"""
_WRITE_EVENTS = "INSERT INTO events (namespace, machine, id, body) VALUES {rows}"
_WRITE_TAGS = "INSERT INTO tags (namespace, tag, machine) VALUES {rows}"
_DESTROY = """
    DELETE FROM machines WHERE id IN (SELECT value FROM json_each(:ids));
    DELETE FROM events WHERE machine IN (SELECT value FROM json_each(:ids));
    DELETE FROM snapshots WHERE machine IN (SELECT value FROM json_each(:ids));
    DELETE FROM tags WHERE machine IN (SELECT value FROM json_each(:ids));
"""


class Writer:
    def __init__(self, connection: apsw.Connection) -> None:
        self._db = connection

    def namespace(self, name: str) -> int:
        with self._transaction():
            self._db.execute("INSERT OR IGNORE INTO namespaces (name) VALUES (?)", (name,))
            return int(self._db.execute("SELECT id FROM namespaces WHERE name = ?", (name,)).get)

    def reserve_ids(self, count: int) -> range:
        with self._transaction():
            sql = "UPDATE machine_ids SET next = next + ? RETURNING next"
            end = self._db.execute(sql, (count,)).get
            return range(end - count, end)

    def return_ids(self, unused: range) -> None:
        with self._transaction():
            sql = "UPDATE machine_ids SET next = ? WHERE next = ?"
            self._db.execute(sql, (unused.start, unused.stop))

    def commit(self, namespace: int, changes: Changes) -> None:
        try:
            with self._transaction():
                self._insert(_WRITE_MACHINES, namespace, list(map(row_of, changes.written)))
                self._insert(_WRITE_EVENTS, namespace, changes.events)
                self._insert(_WRITE_TAGS, namespace, changes.tags)
                for machine_id, snapshot in changes.snapshots.items():
                    self._db.execute("DELETE FROM snapshots WHERE machine = ?", (machine_id,))
                    if snapshot:
                        row = (machine_id, snapshot.event, snapshot.version, snapshot.body)
                        self._db.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?)", row)
                if changes.destroyed:
                    self._db.execute(_DESTROY, {"ids": json.dumps(changes.destroyed)})
        except apsw.ConstraintError:
            self._raise_taken(namespace, [tag for tag, _ in changes.tags])
            raise

    def _raise_taken(self, namespace: int, tags: list[str]) -> None:
        sql = f"""
            SELECT {RECORD_COLUMNS} FROM machines
            WHERE id = (SELECT machine FROM tags WHERE namespace = ? AND tag = ?)
        """
        rows = {tag: self._db.execute(sql, (namespace, tag)).get for tag in tags}
        if owners := {tag: record_of(row) for tag, row in rows.items() if row}:
            raise TagsTaken(owners)

    def _insert(self, template: str, namespace: int, rows: Sequence[tuple[Any, ...]]) -> None:
        done = 0
        while left := len(rows) - done:
            count = min(_MAX_ROWS, 1 << left.bit_length() - 1)
            sql = _statement(template, namespace, count, len(rows[0]))
            self._db.execute(sql, list(chain.from_iterable(rows[done : done + count])))
            done += count

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        committing = False
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            committing = True
            self._db.execute("COMMIT")
        except apsw.ConstraintError:
            raise
        except apsw.Error as error:
            # After a failed sync the commit may still be in the log and come back with a restart.
            if committing and not isinstance(error, apsw.FullError):
                raise OutcomeUnknown(f"the store could not confirm the step: {error}") from error
            raise Unavailable(f"the store cannot be written ({error}); retry") from error
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")


@cache
def _statement(template: str, namespace: int, count: int, width: int) -> str:
    return template.format(rows=",".join([f"({namespace}{',?' * width})"] * count))
