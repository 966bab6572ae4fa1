"""Shorthands for what a store is handed."""

from dataclasses import fields
from operator import attrgetter

from machinery.core.steps import WORKING
from machinery.store.changes import Changes, Staged
from machinery.store.records import GONE, Record

NOW = 1_800_000_000_000
values = attrgetter(*(field.name for field in fields(Record)))


def record(machine_id, last_event=0, *, version=1, timer=None, failure=None, label=WORKING):
    return Record(machine_id, version, last_event, NOW, timer, failure, label, None, None)


def changes(*written, events=(), tags=(), snapshots=None):
    """Each record is one step on: from nothing at version 1, and else from a working machine."""
    staged = [
        Staged(*values(each), each.version - 1, GONE if each.version == 1 else WORKING, 0)
        for each in written
    ]
    names = [(False, tag, machine_id) for tag, machine_id in tags]
    return Changes(NOW, staged, (), events, names, snapshots or {}, (), (), ())


async def owner(store, namespace, tag):
    found = await store.resolve(namespace, [(False, tag)])
    return found[False, tag].id if found else None
