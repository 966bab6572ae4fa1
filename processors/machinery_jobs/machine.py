"""The job machine: which decision takes each call, and what follows from a job's state."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from machinery.core.checks import MAX_FAIRNESS_KEY_BYTES
from machinery.core.namespaces import JOB_TAG_PREFIX
from machinery.journal import entries
from machinery.kit import Effect, Event, Label, Machine, Notice, Once, Refused, Timeout
from machinery.kit.snapshots import source_hash
from machinery_jobs import (
    calls,
    events,
    fold,
    inputs,
    keys,
    locks,
    options,
    reports,
    still_running,
    variables,
)
from machinery_jobs.calls import Code, refusal
from machinery_jobs.locks import Decision
from machinery_jobs.settings import JobSettings
from machinery_jobs.state import ACTIVE, ENDED, INCIDENT, LOCKED, READY, Job
from machinery_jobs.workflows import children, control, messages, writes
from machinery_jobs.workflows.fold import add_entry
from machinery_jobs.workflows.journal import Journal
from machinery_jobs.workflows.status import status_of

# This is added to the rank of a suspect, a job that may be killing its workers, so that the
# dispatcher can queue suspects separately.
SUSPECT_RANK = 2**40
# The states in which a job is queued, or holds what it was queued for.
_QUEUED = frozenset({READY, LOCKED})


def _get(job: Job, call: calls.Get, now: int, settings: JobSettings) -> Decision:
    created = job.created
    return (), calls.Status(
        key=created.key,
        type=created.type,
        state=job.state,
        retries=job.retries,
        attempt=job.attempt,
        variables=job.variables,
        output=job.output or None,
        headers=created.headers or {},
        created_at=created.at,
        delivery_token=job.token,
        lock_until=job.lock.until if job.lock else None,
        run_at=job.run_at,
        message=job.mismatch.message if job.mismatch else job.message,
        error_code=job.error_code,
        priority=created.priority,
        concurrency_key=created.concurrency_key,
        reference=created.reference,
        started_at=job.started_at,
        ended_at=job.ended_at,
        worker=job.worker,
        error_type=None if job.mismatch else job.error_type,
        mismatch_since=job.mismatch.since if job.mismatch else None,
        parent=created.parent.key if created.parent else None,
        workflow=status_of(job.journal) if job.journal else None,
        fairness_key=created.fairness_key,
        ordered=created.ordered,
        unique_key=created.unique_key,
        debounce_key=created.debounce_key,
        expires_at=created.expires_at,
        expired=job.expired,
        still_running=job.running_lock is not None,
    )


_DECISIONS: dict[type, Callable[[Job, Any, int, JobSettings], Decision]] = {
    calls.Get: _get,
    calls.Cancel: control.cancel,
    calls.Complete: reports.complete,
    calls.Fail: reports.fail,
    calls.Mismatch: reports.mismatch,
    calls.SetVariables: inputs.set_variables,
    calls.UpdateRetries: inputs.update_retries,
    calls.RunNow: inputs.run_now,
    calls.Debounce: keys.debounce,
    calls.Progress: locks.progress,
    calls.Deliver: locks.deliver,
    calls.ExtendLock: locks.extend_lock,
    calls.Keep: locks.keep,
    calls.HandBack: locks.hand_back,
    calls.Release: locks.release,
    calls.WriteJournal: writes.write,
    calls.Send: messages.send,
    calls.Sent: messages.sent,
    calls.Read: messages.read,
}
_SIGNED = (
    events.Cancelled,
    events.Repaired,
    events.Completed,
    entries.CancelRequested,
    entries.MessageDropped,
    entries.OperationCompleted,
    entries.OperationFailed,
)


def _amended(job: Job, decided: Sequence[Any], now: int) -> Sequence[Any]:
    """Adds what follows for a job with a journal or a key, whichever decision this comes from."""
    if job.journal is not None:
        decided = control.amended(job, job.journal, decided, now)
    return keys.with_release(job, decided)


def _fitted(fairness_key: str) -> str:
    """A key that is too long for a label is replaced by its hash."""
    encoded = fairness_key.encode()
    return fairness_key if len(encoded) <= MAX_FAIRNESS_KEY_BYTES else blake2b(encoded).hexdigest()


class Jobs(Machine[Job]):
    # The fold reaches into more modules than the default version would cover.
    version = source_hash("Jobs", [Job, Journal, events, entries, fold, add_entry, variables])

    def __init__(self, settings: JobSettings | None = None) -> None:
        self._settings = settings or JobSettings()

    apply = staticmethod(fold.apply)  # type: ignore[assignment]

    def start(
        self, machine_id: int, arg: options.StartArgument, now: int
    ) -> Sequence[Event | Once]:
        created = options.create(machine_id, arg, now, self._settings)
        return (created, *keys.of_start(created))

    def call(self, job: Job, call: calls.AnyCall, now: int) -> Decision:
        decision = _DECISIONS[type(call)](job, call, now, self._settings)
        if (lock := job.running_lock) is not None:
            decision = still_running.amended(job, lock, call, decision, now, self._settings)
        created = job.created
        if job.journal is None and created.unique_key is None and created.debounce_key is None:
            return decision
        return _amended(job, decision[0], now), decision[1]

    def timeout(self, job: Job, signal: Timeout, now: int) -> Sequence[events.AnyEvent]:
        journal = job.journal
        if (
            journal is not None
            and job.state in ACTIVE
            and (fired := control.fire_timers(journal, now))
        ):
            return fired
        if job.lock:
            return _amended(job, locks.lapse(job, signal, now, self._settings), now)
        if job.running_lock:
            return still_running.lapse(job.running_lock, signal, now, self._settings)
        if job.is_past_expiry(now):
            return _amended(job, [events.Cancelled(now, expired=True)], now)
        return (events.Due(now),) if job.run_at else ()

    def repair(self, job: Job, arg: calls.RepairArgument, now: int) -> Sequence[events.AnyEvent]:
        return _amended(job, inputs.repair(job, arg, now, self._settings), now)

    def notice(self, job: Job, notice: Notice, now: int) -> Sequence[Event | Effect]:
        return _amended(job, children.notice(job, notice, now, self._settings), now)

    def sign(self, event: events.AnyEvent, by: str) -> events.AnyEvent:
        return replace(event, by=by) if isinstance(event, _SIGNED) else event

    def refuse(self, reason: str) -> calls.Answer:
        if reason.startswith(keys.NOT_DEBOUNCED):
            raise Refused(reason)
        return refusal(Code.INVALID_REQUEST, reason)

    def timer(self, job: Job) -> int | None:
        lock = job.lock or (job.running_lock if job.state != INCIDENT else None)
        own, journal = lock.until if lock else job.run_at, job.journal
        if job.created.expires_at is not None and (expires_at := job.expires_at) is not None:
            return expires_at if own is None else min(own, expires_at)
        if journal is None or not journal.timers or job.state not in ACTIVE:
            return own
        return journal.timers[0][0] if own is None else min(own, journal.timers[0][0])

    def tag(self, job: Job, event: events.AnyEvent) -> str | None:
        return f"{JOB_TAG_PREFIX}{job.created.key}" if event is job.created else None

    def label(self, job: Job) -> Label:
        created, state = job.created, job.state
        suspect = job.lost >= self._settings.suspect_after_lost_deliveries
        # A workflow keeps its concurrency key from its first delivery to its end, and any job
        # keeps it while its handler is still running.
        admitted = job.running_lock is not None or (
            job.journal is not None and job.journal.version > 0 and state not in ENDED
        )
        keeps_place = created.ordered and (admitted or state not in ENDED)
        return Label(
            created.type,
            state,
            SUSPECT_RANK * suspect - created.priority,
            job.lock.stream if job.lock else None,
            state in ENDED,
            created.concurrency_key if admitted or state in _QUEUED else None,
            created.concurrency_limit,
            created.reference,
            admitted,
            _fitted(created.fairness_key) if created.fairness_key and state in _QUEUED else "",
            created.concurrency_key if keeps_place else None,
        )

    def failure(self, job: Job) -> str | None:
        if job.state != INCIDENT:
            return None
        if job.error_code:
            return f"nothing catches the error code {job.error_code}: {job.message}".rstrip(": ")
        return job.message or "the last attempt failed"
