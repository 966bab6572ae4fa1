"""Starts a workflow's children, cancels them, and turns notices about them into entries.

A child's output is copied into the journal by the notice of its end, so retention may remove the
child at any time afterwards. A child that a key has matched is awaited, but never cancelled.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from machinery.core import json
from machinery.journal import commands, entries
from machinery.kit import CallMachine, Effect, Notice, NotifyParent, Refused, StartMachine
from machinery_jobs import calls, events, failures, variables
from machinery_jobs.events import Ancestor, Parent
from machinery_jobs.settings import JobSettings
from machinery_jobs.state import CAUGHT, ENDED, Job
from machinery_jobs.workflows.journal import Journal, Operation

_CATCH_ALL = Raw(b'["*"]')
_WAITS_FOR_INCIDENT = "it waits for a child that is an incident"

_ENDING = msgspec.json.Decoder(
    events.Completed
    | events.Caught
    | events.Cancelled
    | events.StillRunning
    | events.StoppedRunning
)
_KEY = msgspec.json.Decoder(str | None)


def name_of(journal: Journal, operation: int) -> str:
    """What notices about an operation are called. A restart uses the numbers again."""
    return f"{journal.restarts}/{operation}"


def operation_named(job: Job, name: str) -> tuple[int, Operation] | None:
    """None unless the operation still awaits a notice."""
    restarts, _, digits = name.partition("/")
    journal = job.journal
    if journal is None or restarts != str(journal.restarts) or not digits.isdecimal():
        return None
    operation = journal.open.get(number := int(digits))
    if operation is None or operation.kind in ("step", "sleep") or number in journal.stuck:
        return None
    return number, operation


def start(job: Job, command: commands.Start, settings: JobSettings) -> StartMachine:
    assert job.journal
    # The child would refuse these too, but its start must first fit into a message.
    variables.checked((command.job or {}).get("variables", variables.EMPTY), settings)
    argument: dict[str, object] = dict(command.job or {})
    name = name_of(job.journal, command.operation)
    if command.kind == "submit":
        return StartMachine(name, argument | {"parent": Parent(job.created.key)})
    if (command.job or {}).get("debounce_key", entries.NULL) != entries.NULL:
        raise Refused(commands.AWAITED_DEBOUNCE)
    ancestors = _ancestors(job)
    if (key := (command.job or {}).get("concurrency_key")) is not None:
        wanted = json.decode(_KEY, bytes(key))
        for ancestor in ancestors:
            if wanted is not None and ancestor.concurrency_key == wanted:
                raise Refused(
                    "it has the concurrency key of a workflow that waits for it\n\nWorkflow"
                    f" {ancestor.key} keeps the key {wanted!r} until it ends, so the child might"
                    " never run. Give the child another key, or none."
                )
    # With every code caught, a child that throws has ended, and no repair can run it later.
    argument |= {"catch": _CATCH_ALL, "parent": Parent(job.created.key, ancestors)}
    return StartMachine(name, argument, follow=True)


def cancel(job: Job, operation: Operation, *, force: bool) -> list[Effect]:
    """A child whose key is not known yet is cancelled when the notice of its start comes."""
    if operation.kind != "call" or operation.joined or operation.key is None:
        return []
    call = calls.Cancel(force=force, parent=job.created.key)
    return [CallMachine(operation.key, call, even_if_failed=True)]


def cancel_all(job: Job, journal: Journal, *, force: bool) -> list[Effect]:
    return [effect for it in journal.open.values() for effect in cancel(job, it, force=force)]


def tell_parent(journal: Journal, decided: Sequence[Any]) -> list[Effect]:
    """To whoever started it, a workflow counts as an incident while any of its children is one."""
    if not journal.incidents:  # Only a notice can change that, and its event comes first.
        is_first = bool(decided) and isinstance(decided[0], events.ChildIncident)
        return [NotifyParent("failed", _WAITS_FOR_INCIDENT)] if is_first else []
    over = {
        it.operation
        for it in decided
        if isinstance(it, events.ChildRepaired | entries.OperationEntry)
        and not isinstance(it, entries.ChildCancelRequested)
        and it.operation in journal.incidents
    }
    return [NotifyParent("repaired")] if len(over) == len(journal.incidents) else []


def notice(job: Job, notice: Notice, now: int, settings: JobSettings) -> Sequence[Any]:
    if (found := operation_named(job, notice.name)) is None:
        return ()
    number, operation = found
    journal, key = job.journal, notice.machine_id
    assert journal
    if job.state in ENDED:
        late = Operation(operation.kind, operation.name, key=key)
        return cancel(job, late, force=job.forced) if notice.what == "started" else ()
    start = now, None, number, operation.kind, operation.name, ""
    if operation.kind == "send":
        return [entries.OperationFailed(*start, entries.NOT_DELIVERED, "there is no such job")]
    if operation.kind == "submit" and key is not None:
        return [entries.OperationCompleted(*start, Raw(b"%d" % key), key=key)]
    if key is None or notice.what == "refused":
        return [_not_started(operation, start, failures.shortened(notice.reason, settings))]
    match notice.what:
        case "started":
            started = events.ChildStarted(now, number, operation.name, key)
            own = Operation("call", operation.name, key=key)
            return [started, *(cancel(job, own, force=False) if operation.cancelling else ())]
        case "joined":
            return _joined(job, operation, key, start)
        case "failed" | "repaired":
            is_incident = notice.what == "failed"
            if is_incident == (number in journal.incidents):
                return ()
            return [
                (events.ChildIncident if is_incident else events.ChildRepaired)(now, number, key)
            ]
    return [_outcome(notice, start)]


def _not_started(operation: Operation, start: entries.Common, problem: str) -> entries.Entry:
    """A child that the body no longer wants needs no repair."""
    if operation.cancelling:
        return entries.OperationCancelled(*start)
    return entries.OperationStuck(*start, problem)


def _joined(job: Job, operation: Operation, key: int, start: entries.Common) -> Sequence[Any]:
    if any(ancestor.key == key for ancestor in _ancestors(job)):
        problem = (
            "its unique or idempotency key is that of a workflow that waits for it\n\nWorkflow"
            f" {key} would wait for itself. Give the child another key, or none."
        )
        return [_not_started(operation, start, problem)]
    now, _, number, *_ = start
    joined = events.ChildStarted(now, number, operation.name, key, joined=True)
    return [joined, entries.OperationCancelled(*start)] if operation.cancelling else [joined]


def _outcome(notice: Notice, start: entries.Common) -> entries.Entry:
    key = notice.machine_id
    if notice.what == "destroyed":
        return entries.OperationFailed(*start, entries.DESTROYED, "it was destroyed", key=key)
    try:
        ending = json.decode(_ENDING, notice.event)
    except Refused as refusal:
        return entries.OperationStuck(*start, f"its end cannot be read\n\nJob {key}: {refusal}")
    match ending:
        case events.Completed():
            return entries.OperationCompleted(*start, ending.variables, key=key)
        case events.Caught():
            thrown = ending.error_code, ending.message, ending.variables, ending.error_type
            return entries.OperationFailed(*start, *thrown, key=key)
    # If its handler was still running, the last event is not the one that ended it.
    if notice.state == CAUGHT:
        overran = entries.ATTEMPTS_EXHAUSTED, "its handler overran its time limit"
        return entries.OperationFailed(*start, *overran, key=key)
    expired = isinstance(ending, events.Cancelled) and ending.expired
    how = "it expired" if expired else "it was cancelled"
    return entries.OperationFailed(*start, entries.CANCELLED, how, key=key)


def _ancestors(job: Job) -> list[Ancestor]:
    """The workflows that would wait for a child of this one, as far as they have keys."""
    created = job.created
    above = created.parent.ancestors if created.parent else []
    keys = created.concurrency_key, created.idempotency_key, created.unique_key, created.submit_id
    # A debounced job can have been given the idempotency key of a later start.
    if not any(keys) and created.debounce_key is None:
        return above
    return [*above, Ancestor(created.key, created.concurrency_key)]
