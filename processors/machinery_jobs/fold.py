"""How each event changes a job's state. The fold decides nothing and cannot refuse."""

from msgspec import Raw
from msgspec.structs import replace

from machinery.journal import entries
from machinery_jobs import events, variables
from machinery_jobs.state import (
    CANCELLED,
    CAUGHT,
    COMPLETED,
    INCIDENT,
    LOCKED,
    NO_OUTPUT,
    READY,
    SCHEDULED,
    Job,
    Lock,
    Mismatch,
)
from machinery_jobs.workflows import fold as workflow


def apply(job: Job | None, event: events.AnyEvent) -> Job:
    if type(event) is events.Created:
        state = SCHEDULED if event.run_at else READY
        return Job(event, event.variables, event.retries, state, run_at=event.run_at)
    if type(event) is events.Restarted:
        return workflow.restarted(event)
    assert job
    job.last_position += 1
    match event:
        case events.Delivered():
            job.state, job.token = LOCKED, event.delivery_token
            job.lock = Lock(
                event.client_id, event.stream, event.at, event.lock_until, event.outlives_stream
            )
            job.lock_duration_ms = event.lock_until - event.at
            job.worker = event.client_id
            if job.started_at is None:
                job.started_at = event.at
            if event.journal_version:
                job.journal = workflow.opened(job, event)
                job.journal.misfit = None  # This worker's code may fit.
        case events.Completed():
            _end(job, COMPLETED, event.at, event.variables)
            job.running_lock = None
        case entries.Entry():
            workflow.add_entry(job, event)
        case events.LockExtended():
            assert job.lock
            job.lock = replace(job.lock, since=event.at, until=event.lock_until)
        case events.LockKept():
            if job.lock is None:
                job.lost -= 1  # The delivery was counted as lost, but its worker still runs it.
            job.state, job.worker = LOCKED, event.client_id
            job.lock = Lock(event.client_id, event.stream, event.at, event.lock_until, True)
        case events.StillRunning():
            lock = job.running_lock or job.lock
            assert lock
            job.running_lock = replace(lock, since=event.at, until=event.lock_until)
        case events.StoppedRunning():
            job.running_lock = None
        case events.DeliveryLost():
            job.lost += 1
            _wait(job, job.run_at, event.at)
        case events.HandedBack():
            job.lost = 0
            if job.journal and workflow.undoes_opening(job, event):
                job.journal.version = 0
            if event.mismatch is not None:
                since = job.mismatch.since if job.mismatch else event.at
                job.mismatch = Mismatch(since, event.mismatch)
            elif not event.unsent:
                job.mismatch = None
            _wait(job, max(event.run_at or 0, job.run_at or 0), event.at)
        case events.Failed():
            job.retries, job.message, job.run_at = event.retries, event.message, event.run_at
            job.error_type, job.mismatch = event.error_type, None
            if event.retries:
                job.attempt += 1
            _record_failure(job, event.delivery_token)
            if not event.lock_stands:
                job.lost = 0
                _wait(job, event.run_at, event.at)
        case events.Due():
            _wait(job, None, event.at)
        case events.VariablesSet():
            job.variables = variables.merged(job.variables, event.variables)
        case events.RetriesUpdated():
            job.retries = event.retries
        case events.Caught():
            _end(job, CAUGHT, event.at, event.variables)
            job.message, job.error_code = event.message, event.error_code
            job.error_type = event.error_type
            _record_failure(job, event.delivery_token)
        case events.Cancelled():
            _end(job, CANCELLED, event.at, NO_OUTPUT)
            job.forced, job.expired = event.force, event.expired
            if event.force:
                job.running_lock = None
            if event.expired:
                job.message = "it expired before an attempt could begin"
        case events.Debounced():
            job.variables = event.variables
            job.created = replace(job.created, expires_at=event.expires_at)
            _wait(job, event.run_at, event.at)
        case events.Incident():
            _stop(job, INCIDENT, event.variables)
            job.message, job.error_code = event.message, event.error_code or None
            job.error_type = event.error_type
            job.thrown_token = event.delivery_token or job.thrown_token
            job.was_incident = True
        case events.Repaired():
            job.retries, job.attempt, job.lost = event.retries, 1, 0
            job.output, job.running_lock = NO_OUTPUT, None
            job.message = job.error_code = job.error_type = None
            _wait(job, event.run_at, event.at)
        case _:
            workflow.apply(job, event)
    return job


def _wait(job: Job, run_at: int | None, now: int) -> None:
    job.lock = None
    job.state, job.run_at = (SCHEDULED, run_at) if run_at and run_at > now else (READY, None)


def _stop(job: Job, state: str, output: Raw) -> None:
    job.state, job.output = state, output
    job.lock = job.run_at = job.mismatch = None


def _end(job: Job, state: str, at: int, output: Raw) -> None:
    _stop(job, state, output)
    job.ended_at = at
    job.message = job.error_code = job.error_type = None


def _record_failure(job: Job, token: int) -> None:
    if token:
        job.failed_tokens += (token,)
        job.thrown_token = 0
