"""How a record lies in the `machines` table."""

from collections.abc import Sequence
from typing import Any

from machinery.core.steps import Label
from machinery.store.interface import Record

RECORD_COLUMNS = (
    "id, last_event, changed_at, timer, failure, label_group, state, rank, holder, ended"
)


def record_of(row: Sequence[Any]) -> Record:
    machine_id, last_event, changed_at, timer, failure, group, state, rank, holder, ended = row
    label = Label(group, state, rank, holder, ended == 1)
    return Record(machine_id, last_event, changed_at, timer, failure, label)


def row_of(record: Record) -> tuple[Any, ...]:
    label = record.label
    return (
        record.id,
        record.last_event,
        record.changed_at,
        record.timer,
        record.failure,
        label.group,
        label.state,
        label.rank,
        label.holder,
        label.ended,
    )
