"""Shorthands for what a store is handed."""

from machinery.core.steps import WORKING
from machinery.store.interface import Changes, Record


def record(machine_id, last_event=0, *, timer=None, failure=None, label=WORKING):
    return Record(machine_id, last_event, 1_800_000_000_000, timer, failure, label)


def changes(*written, events=(), tags=(), snapshots=None, destroyed=()):
    return Changes(written, events, tags, snapshots or {}, destroyed)
