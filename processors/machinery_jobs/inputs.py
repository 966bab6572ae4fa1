"""Decisions about what a job is to do: its start, changes to it, and its repair.

A job's input never exceeds `max_job_bytes`, so whatever is accepted can be delivered.
"""

import math
from collections.abc import Sequence

from msgspec import Raw

from machinery.core.json import as_bytes
from machinery.core.times import LAST_MS, parse_time
from machinery.kit import Refused
from machinery_jobs import calls, events, variables
from machinery_jobs.calls import DONE
from machinery_jobs.locks import Decision, too_late
from machinery_jobs.settings import JobSettings
from machinery_jobs.state import ACTIVE, ENDED, SCHEDULED, Job


def create(key: int, arg: calls.StartArgument, now: int, settings: JobSettings) -> events.Created:
    if arg.concurrency_limit not in (None, 1) and arg.concurrency_key is None:
        raise Refused("`concurrency_limit` needs a `concurrency_key`")
    waits = None
    if (backoff := arg.retry_backoff_ms) is not None:
        listed = backoff if isinstance(backoff, list) else [backoff]
        waits = [math.ceil(min(wait, settings.max_retry_backoff_ms)) for wait in listed]
    return events.Created(
        now,
        key,
        arg.type,
        variables.checked(arg.variables, settings, _other_bytes(arg)),
        _attempts(settings.default_retries if arg.retries is None else arg.retries, settings),
        arg.max_lost_deliveries or settings.default_max_lost_deliveries,
        arg.headers or None,
        waits,
        arg.catch or None,
        arg.instance_key,
        arg.element_id,
        arg.element_type,
        None if arg.run_at is None and arg.delay_ms is None else _first_run(arg, now),
        arg.priority or 0,
        arg.idempotency_key,
        arg.concurrency_key,
        arg.concurrency_limit or 1,
        arg.reference,
    )


def _first_run(arg: calls.StartArgument, now: int) -> int | None:
    if arg.run_at is not None and arg.delay_ms is not None:
        raise Refused("give `delay_ms` or `run_at`, not both")
    run_at = now + (arg.delay_ms or 0) if arg.run_at is None else arg.run_at
    try:
        run_at = parse_time(run_at) if isinstance(run_at, str) else run_at
    except ValueError as error:
        raise Refused(f"run_at: {error}") from None
    if not 0 <= run_at <= LAST_MS:
        raise Refused("run_at must lie between 1970 and the year 9999")
    return run_at if run_at > now else None


def set_variables(job: Job, call: calls.SetVariables, now: int, settings: JobSettings) -> Decision:
    event = _variables_set(job, call.variables, now, settings)
    return ((event,), DONE) if job.state in ACTIVE else too_late(job)


def update_retries(
    job: Job, call: calls.UpdateRetries, now: int, settings: JobSettings
) -> Decision:
    event = events.RetriesUpdated(now, _attempts(call.retries, settings))
    return ((event,), DONE) if job.state in ACTIVE else too_late(job)


def run_now(job: Job, call: calls.RunNow, now: int, settings: JobSettings) -> Decision:
    if job.state not in ACTIVE:
        return too_late(job)
    return ((events.Due(now),) if job.state == SCHEDULED else ()), DONE


def repair(
    job: Job, arg: calls.RepairArgument, now: int, settings: JobSettings
) -> Sequence[events.AnyEvent]:
    patch, output = _given(arg.variables), _given(arg.complete)
    goes_on = arg.retries is not None or arg.delay_ms is not None or patch
    if goes_on + arg.cancel + output > 1:
        raise Refused("a repair takes `cancel`, or `complete`, or the other fields, not a mix")
    if job.state in ENDED:
        return ()
    if arg.cancel:
        return (events.Cancelled(now),)
    if output:
        return (events.Completed(now, variables.checked(arg.complete, settings, field="complete")),)
    retries = _attempts(job.created.retries if arg.retries is None else arg.retries, settings)
    repaired = events.Repaired(now, retries, now + arg.delay_ms if arg.delay_ms else None)
    return (_variables_set(job, arg.variables, now, settings), repaired) if patch else (repaired,)


def _given(value: Raw) -> bool:
    return value not in (Raw(), Raw(b"null"))


def _variables_set(job: Job, patch: Raw, now: int, settings: JobSettings) -> events.VariablesSet:
    patch = variables.checked(patch, settings)
    variables.checked(variables.merged(job.variables, patch), settings, _other_bytes(job.created))
    return events.VariablesSet(now, patch)


def _attempts(retries: int, settings: JobSettings) -> int:
    if retries < 1:
        raise Refused(
            f"retries must be at least 1, but is {retries}: it counts attempts, the first"
            " included, so 1 means no retry"
        )
    return min(retries, settings.max_retries)


def _other_bytes(job: calls.StartArgument | events.Created) -> int:
    """What counts towards a job's size beside its variables."""
    parts = (job.headers, job.catch, job.retry_backoff_ms, job.element_id, job.element_type)
    if not any(parts):
        return len(job.type)
    return len(job.type) + sum(len(as_bytes(part)) for part in parts if part)
