"""Decisions about cancels, a workflow's repairs and its timers.

A workflow that has begun is only asked to cancel, so that its body can clean up. A parent asks the
same of a plain job that is running, which then ends as cancelled when that attempt does.
"""

from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any

from machinery.journal import entries
from machinery.kit import Refused, WhileFailed
from machinery_jobs import calls, events, still_running, variables
from machinery_jobs.calls import DONE
from machinery_jobs.locks import Decision, too_late
from machinery_jobs.settings import JobSettings
from machinery_jobs.state import CANCELLED, ENDED, INCIDENT, SCHEDULED, Job
from machinery_jobs.workflows import children
from machinery_jobs.workflows.fold import undoes_opening
from machinery_jobs.workflows.journal import Journal

_ENDINGS = (events.Completed, events.Caught, events.Cancelled)
_ENDS_DELIVERY = (
    *_ENDINGS,
    events.Incident,
    events.HandedBack,
    events.DeliveryLost,
    events.Repaired,
)
# This bounds the size of a step. The job's timer stays due while there are more.
_TIMERS_AT_ONCE = 2000


def cancel(job: Job, call: calls.Cancel, now: int, settings: JobSettings) -> Decision:
    if job.state in ENDED:
        return ((), DONE) if job.state == CANCELLED else too_late(job)
    from_parent = job.created.parent is not None and job.created.parent.key == call.parent
    # Whether a broken job may go on is for an operator to say, and not for its parent.
    reach = WhileFailed(repairs=not from_parent)
    if job.state == INCIDENT:
        return [*cancel_incident(job, now, force=call.force), reach], DONE
    if call.force or not (job.is_workflow or (from_parent and job.lock)):
        return [*_end_now(job, now, force=call.force), reach], DONE
    if job.journal and job.journal.cancel:
        return () if from_parent else [reach], DONE
    due = [events.Due(now)] if job.state == SCHEDULED else []
    return [*due, entries.CancelRequested(now, None), reach], DONE


def cancel_incident(job: Job, now: int, *, force: bool) -> list[events.AnyEvent]:
    if force or not job.is_workflow:
        return _end_now(job, now, force=force)
    return [events.Repaired(now, job.created.retries), entries.CancelRequested(now, None)]


def _end_now(job: Job, now: int, *, force: bool) -> list[events.AnyEvent]:
    return [*(() if force else still_running.begin(job, now)), events.Cancelled(now, force=force)]


def repair_operations(
    journal: Journal, arg: calls.RepairArgument, now: int, settings: JobSettings
) -> list[entries.AnyEntry]:
    """A result or a failure is for the operation that the incident names. Otherwise all retry."""
    if not (arg.step_result or arg.fail_step):
        return [
            entries.OperationRepaired(now, None, number, it.kind, it.name, "", arg.retries)
            for number in journal.stuck
            if (it := journal.open[number])
        ]
    if (misfit := journal.misfit) is not None:
        number, kind, name = misfit.operation, misfit.kind, misfit.name
        if misfit.position is not None:
            if arg.step_result or misfit.position not in journal.unread:
                raise Refused("a message that does not fit can only be dropped, and only if unread")
            return [entries.MessageDropped(now, None, misfit.position)]
        if arg.fail_step:
            raise Refused(f"{name} has completed, so it cannot fail; give it a step_result")
    elif journal.stuck:
        number = next(iter(journal.stuck))
        kind, name = journal.open[number].kind, journal.open[number].name
    else:
        raise Refused("this incident is not at a step, so it takes no step_result or fail_step")
    start = now, None, number, kind, name, ""
    if arg.step_result:
        variables.check_value(arg.step_result, settings, "step_result")
        return [entries.OperationCompleted(*start, arg.step_result, supplied=True)]
    stuck = journal.stuck[number]
    code = arg.fail_step if isinstance(arg.fail_step, str) else entries.FAILED_BY_OPERATOR
    return [entries.OperationFailed(*start, code, stuck.message, error_type=stuck.error_type)]


def fire_timers(journal: Journal, now: int) -> list[entries.AnyEntry]:
    due = takewhile(lambda timer: timer[0] <= now, islice(journal.timers, _TIMERS_AT_ONCE))
    return [_fired(journal, number, now) for _, number in due]


def end_backoffs(journal: Journal, now: int) -> list[entries.AnyEntry]:
    steps = (number for _, number in journal.timers if journal.open[number].kind == "step")
    return [_fired(journal, number, now) for number in steps]


def amended(job: Job, journal: Journal, decided: Sequence[Any], now: int) -> Sequence[Any]:
    """Adds what follows for a job with a journal, whichever decision these events come from."""
    for event in decided:
        ends_delivery = isinstance(event, _ENDS_DELIVERY) or (
            isinstance(event, events.Failed) and not event.lock_stands
        )
        has_no_cleanup = not journal.version or undoes_opening(job, event)
        if journal.cancel and ends_delivery and has_no_cleanup:
            if isinstance(event, events.Cancelled):
                return decided
            running = [it for it in decided if isinstance(it, events.StillRunning)]
            return [*running, events.Cancelled(now)]
        if isinstance(event, _ENDINGS) and journal.open:
            force = isinstance(event, events.Cancelled) and event.force
            return [*decided, *children.cancel_all(job, journal, force=force)]
    return [*decided, *children.tell_parent(journal, decided)]


def _fired(journal: Journal, number: int, now: int) -> entries.AnyEntry:
    operation = journal.open[number]
    kind = entries.RetryDue if operation.kind == "step" else entries.OperationCompleted
    return kind(now, None, number, operation.kind, operation.name, "")
