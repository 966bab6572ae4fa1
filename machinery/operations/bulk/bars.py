"""Looks after the jobs that bulk cancels hold back, and the lists of them. Every node does this."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from machinery.client.status import read_status
from machinery.core.errors import (
    MachineFailed,
    MachineNotFound,
    OutcomeUnknown,
    Refused,
    Unavailable,
)
from machinery.core.ids import is_temporary_key
from machinery.engine.automaton import Automaton
from machinery.engine.engine import Engine
from machinery.operations.bulk.actions import perform
from machinery.operations.bulk.reading import argument_of, progress_of
from machinery.operations.bulk.selection import Selection
from machinery.operations.bulk.state import Progress
from machinery.store.records import Record

_PAUSE_SECONDS = 2
_ROWS_AT_ONCE = 5000
_GET = b'{"call":"get"}'


async def free_keys(operations: Engine, jobs: Automaton, owners: Mapping[str, int]) -> bool:
    """Cancels now the barred jobs whose unique or debounce keys starts are about to find.

    Those starts then make new jobs, and are not lost with the old ones. Returns whether the keys
    must be looked up again.
    """
    store, namespace = jobs.engine.store, jobs.engine.namespace
    ids = [job for key, job in owners.items() if is_temporary_key(key)]
    if not (barred := await store.bars.barred(namespace, ids) if ids else {}):
        # An operation may have cancelled these jobs and finished since their keys were looked up.
        return bool(ids)
    records = await store.describe(namespace, list(barred))
    for operation in await store.describe(operations.namespace, sorted(set(barred.values()))):
        argument = await argument_of(operations, operation.id)
        its_own = [it for it in records if barred[it.id] == operation.id]
        await _cancel(jobs, its_own, progress_of(operation), argument)
    return True


async def _cancel(
    jobs: Automaton, records: list[Record], operation: Progress, argument: bytes
) -> None:
    selection, confirmed_at = Selection(operation.plan), operation.confirmed_at or 0
    plain_incidents = set[int]()

    def frees_its_key(record: Record) -> bool:
        """A workflow that has begun keeps its key through its cleanup."""
        is_workflow = record.label.admitted and record.id not in plain_incidents
        return not is_workflow and selection.still_includes(record, confirmed_at)

    async def cancel(record: Record) -> None:
        try:
            with suppress(MachineNotFound, Refused):  # It has ended meanwhile.
                if await _is_admitted_plain_incident(jobs, record):
                    plain_incidents.add(record.id)
                await perform(selection.action, jobs, record, operation.by, argument, frees_its_key)
        except OutcomeUnknown as error:  # The start itself has surely not been carried out.
            raise Unavailable(
                f"the job with this key is being cancelled ({error}); retry"
            ) from None

    await asyncio.gather(*map(cancel, records))


async def _is_admitted_plain_incident(jobs: Automaton, record: Record) -> bool:
    """An incident whose handler is still running has the same label as a workflow's incident."""
    if not record.label.admitted or record.failure is None:
        return False
    try:
        job = read_status(await jobs.call(record.id, _GET, even_if_failed=True))
    except MachineFailed:  # Its processor breaks on it.
        return False
    return job.still_running and not (job.workflow and job.workflow.head)


async def drop_old_bars(operations: Engine) -> None:
    """The bar of an operation that is over is no longer in force, so this only frees its rows."""
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        with suppress(Unavailable, OutcomeUnknown):
            while owners := await _owners_that_are_over(operations):
                for owner in owners:
                    await operations.store.bars.drop(owner, _ROWS_AT_ONCE)


async def _owners_that_are_over(operations: Engine) -> set[int]:
    if not (owners := await operations.store.bars.owners()):
        return set()
    records = await operations.store.describe(operations.namespace, owners)
    in_use = {it.id for it in records if progress_of(it).state not in ("stopped", "finished")}
    return set(owners) - in_use
