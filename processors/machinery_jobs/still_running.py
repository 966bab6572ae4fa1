"""A handler that is still running after its job has stopped, and the concurrency key that it uses.

A cancel or a time limit stops a job at once, but nothing can stop a thread. So the job keeps its
key until the handler's worker reports or stops renewing, and the key's next job cannot run beside
it. An incident has no timer, so it keeps the key until that report or its repair.
"""

from collections.abc import Sequence

from machinery.kit import Timeout, WhileFailed
from machinery_jobs import calls, events
from machinery_jobs.locks import Decision, deadline, lapses_at
from machinery_jobs.settings import JobSettings
from machinery_jobs.state import ENDED, INCIDENT, Job, Lock


def begin(job: Job, now: int) -> Sequence[events.StillRunning]:
    """These go before the events that stop the job."""
    if job.running_lock is not None:  # While the job was an incident, no renewal was recorded.
        return (events.StillRunning(now, now + job.lock_duration_ms),)
    if job.lock is None or job.created.concurrency_key is None:
        return ()
    return (events.StillRunning(now, job.lock.until),)


def amended(
    job: Job, lock: Lock, call: calls.AnyCall, decision: Decision, now: int, settings: JobSettings
) -> Decision:
    """Adds what a call means for the key."""
    decided, answer = decision
    if isinstance(call, calls.Keep):
        if call.delivery_token == job.token and job.state != INCIDENT:
            until = deadline(job, call.lock_duration_ms, now, settings)
            return (events.StillRunning(now, until),), answer
    elif isinstance(call, calls.Cancel):
        if call.force and job.state in ENDED:
            return (events.StoppedRunning(now),), calls.DONE
    elif _says_stopped(job, lock, call):
        return (*decided, events.StoppedRunning(now), WhileFailed()), answer
    return decision


def lapse(
    lock: Lock, signal: Timeout, now: int, settings: JobSettings
) -> Sequence[events.AnyEvent]:
    until = lapses_at(lock, signal, now, settings)
    return (events.StillRunning(now, until) if now < until else events.StoppedRunning(now),)


def _says_stopped(job: Job, lock: Lock, call: calls.AnyCall) -> bool:
    match call:
        case calls.Fail(still_running=True):
            return False
        case calls.Complete(delivery_token=0) | calls.Fail(delivery_token=0):
            return call.client_id == lock.client_id
        case calls.Complete() | calls.Fail() | calls.HandBack() | calls.Mismatch():
            return call.delivery_token == job.token
        case calls.Release():
            return call.stream == lock.stream
    return False
