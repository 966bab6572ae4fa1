"""The transactions that change the file. They run one at a time, on the store's writer thread."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import apsw

from machinery.core.errors import OutcomeUnknown, Unavailable
from machinery.store.changes import Changes, NamesTaken, Staged
from machinery.store.records import GONE, Rule
from machinery.store.sqlite import admission
from machinery.store.sqlite.rows import RECORD_COLUMNS, row_of

# Each statement costs the thread a turn at the GIL, so many rows go into one. Their number is a
# power of two, which keeps the statements few enough to stay prepared.
_MAX_ROWS = 512

_WRITE_MACHINES = f"""
    INSERT INTO machines (namespace, {RECORD_COLUMNS}) VALUES {{rows}}
    ON CONFLICT (id) DO UPDATE SET
        version = excluded.version, last_event = excluded.last_event,
        changed_at = excluded.changed_at, timer = excluded.timer, failure = excluded.failure,
        label_group = excluded.label_group, state = excluded.state, rank = excluded.rank,
        holder = excluded.holder, ended = excluded.ended, gate = excluded.gate,
        gate_limit = excluded.gate_limit, reference = excluded.reference, note = excluded.note
"""
_WRITE_EVENTS = "INSERT INTO events (namespace, machine, id, body) VALUES {rows}"
_WRITE_NAMES = "INSERT INTO names (namespace, is_key, name, machine) VALUES {rows}"
_WRITE_COUNTS = """
    INSERT INTO counts (namespace, label_group, state, machines, held) VALUES {rows}
    ON CONFLICT DO UPDATE SET machines = machines + excluded.machines, held = held + excluded.held
"""
_SEND = "INSERT INTO messages (namespace, sender, target, for_failed, body) VALUES {rows}"
_CONSUME = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?))"
_DESTROY = """
    DELETE FROM machines WHERE id IN (SELECT value FROM json_each(:ids));
    DELETE FROM events WHERE machine IN (SELECT value FROM json_each(:ids));
    DELETE FROM snapshots WHERE machine IN (SELECT value FROM json_each(:ids));
    DELETE FROM names WHERE machine IN (SELECT value FROM json_each(:ids));
"""


class Writer:
    def __init__(self, connection: apsw.Connection) -> None:
        self._db = connection
        self._rules: dict[int, dict[str, Rule]] = {}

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

    def probe(self) -> None:
        with self._transaction():
            self._db.execute("UPDATE machine_ids SET next = next + 1")

    def replace_rule(self, namespace: int, group: str, old: Rule, new: Rule) -> bool:
        with self._transaction():
            if self._rules_of(namespace).get(group, Rule()) != old:
                return False
            del self._rules[namespace]
            key = "namespace = ? AND label_group = ?"
            self._db.execute(f"DELETE FROM rules WHERE {key}", (namespace, group))
            if new.rate_count is None:
                self._db.execute(f"DELETE FROM entries WHERE {key}", (namespace, group))
            if new != Rule():
                self._db.execute("INSERT INTO rules VALUES (?,?,?,?,?,?)", (namespace, group, *new))
            return True

    def commit(self, namespace: int, changes: Changes) -> list[tuple[str, str, int, int]]:
        """Returns the places from which machines at gates can now be taken."""
        with self._transaction():
            self._insert(_WRITE_NAMES, namespace, changes.names)
            self._insert(_WRITE_MACHINES, namespace, list(map(row_of, changes.written)))
            self._insert(_WRITE_COUNTS, namespace, _count_changes(changes.written))
            gates, rules = changes.gates(), self._rules_of(namespace)
            if gates or rules:
                admission.admit(self._db, namespace, changes, rules)
            self._insert(_WRITE_EVENTS, namespace, changes.events)
            self._insert(_SEND, None, changes.sent)
            if changes.consumed:
                self._db.execute(_CONSUME, (json.dumps([row[0] for row in changes.consumed]),))
            for machine_id, snapshot in changes.snapshots.items():
                self._db.execute("DELETE FROM snapshots WHERE machine = ?", (machine_id,))
                if snapshot:
                    row = (machine_id, snapshot.event, snapshot.version, snapshot.body)
                    self._db.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?)", row)
            if destroyed := changes.destroyed():
                self._db.execute(_DESTROY, {"ids": json.dumps(destroyed)})
            return admission.refresh_heads(self._db, namespace, gates) if gates else []

    def _rules_of(self, namespace: int) -> dict[str, Rule]:
        if namespace not in self._rules:
            gauges = admission.read_gauges(self._db, namespace, 0)
            self._rules[namespace] = {group: gauge.rule for group, gauge in gauges.items()}
        return self._rules[namespace]

    def _insert(self, template: str, first: int | None, rows: Sequence[tuple[Any, ...]]) -> None:
        """`first`, if given, is the first column of every row."""
        done = 0
        while left := len(rows) - done:
            count = min(_MAX_ROWS, 1 << left.bit_length() - 1)
            sql = _statement(template, first, count, len(rows[0]))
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
        except apsw.Error as error:
            if isinstance(error, apsw.ConstraintError) and "names.name" in str(error):
                raise NamesTaken from None
            # After a failed sync the commit may still be in the log and come back with a restart.
            if committing and not isinstance(error, apsw.FullError):
                raise OutcomeUnknown(f"the store could not confirm the step: {error}") from error
            raise Unavailable(f"the store cannot be written ({error}); retry") from error
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")


@cache
def _statement(template: str, first: int | None, count: int, width: int) -> str:
    row = ",".join([str(first)] * (first is not None) + ["?"] * width)
    return template.format(rows=",".join([f"({row})"] * count))


def _count_changes(written: Sequence[Staged]) -> list[tuple[str, str, int, int]]:
    changes: dict[tuple[str, str], tuple[int, int]] = {}
    for sign, labels in (-1, [m.stored_label for m in written]), (1, [m.label for m in written]):
        kinds = Counter([(it.group, it.state, it.holder is not None) for it in labels])
        for (group, state, held), count in kinds.items():
            machines, holders = changes.get((group, state), (0, 0))
            changes[group, state] = machines + sign * count, holders + sign * count * held
    changes.pop((GONE.group, GONE.state), None)
    return [(*kind, *change) for kind, change in changes.items() if any(change)]
