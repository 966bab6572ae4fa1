"""Decisions about a job's outcome: complete, fail and mismatch.

A job has one outcome, and a failure that names its delivery is recorded at most once. If the
lock's holder reports variables that are refused, the job becomes an incident at once: many workers
ignore refusals, and another attempt would only produce the same variables.
"""

from msgspec import Raw

from machinery.kit import Refused
from machinery_jobs import calls, events, still_running, variables
from machinery_jobs.calls import DONE, MAX_NAME_CHARS, Code, refusal
from machinery_jobs.failures import backoff, exhausted, shortened
from machinery_jobs.locks import (
    Decision,
    check_duration,
    is_unreported,
    mismatched,
    not_held,
    too_late,
)
from machinery_jobs.settings import JobSettings
from machinery_jobs.state import ACTIVE, COMPLETED, Job


def complete(job: Job, call: calls.Complete, now: int, settings: JobSettings) -> Decision:
    if job.journal is not None and _bypasses_journal(job, call.delivery_token):
        return _refuse_bypass(job, call.delivery_token)
    try:
        output = _output(call, settings)
    except Refused as error:
        return _refuse_output(job, call, str(error), now, settings)
    if job.state in ACTIVE:
        return (events.Completed(now, output),), DONE
    return ((), DONE) if job.state == COMPLETED else too_late(job)


def check(report: calls.Complete | calls.Fail, settings: JobSettings) -> None:
    """Refuses a report that would be invalid for any job."""
    if isinstance(report, calls.Fail):
        _check_numbers(report)
    _output(report, settings)


def fail(job: Job, call: calls.Fail, now: int, settings: JobSettings) -> Decision:
    _check_numbers(call)
    if call.delivery_token not in job.failed_tokens and _bypasses_journal(job, call.delivery_token):
        return _refuse_bypass(job, call.delivery_token)
    try:
        output = _output(call, settings)
    except Refused as error:
        return _refuse_output(job, call, str(error), now, settings)
    token = call.delivery_token
    if token > job.token:
        raise Refused(f"delivery_token {token} was never handed out")
    if token and (token == job.thrown_token or token in job.failed_tokens):
        return (), DONE
    if 0 < token < job.token:
        return (), refusal(Code.TOO_LATE, f"the job was delivered again after delivery {token}")
    if job.state not in ACTIVE:
        return too_late(job)

    message = shortened(call.message, settings)
    code = call.error_code and shortened(call.error_code, settings)
    if code and {call.error_code, "*"}.intersection(job.created.catch or ()):
        return (events.Caught(now, code, message, output, token),), DONE
    if job.journal is not None and job.is_workflow and job.journal.cancel_token == token:
        # The worker may not have read this cancel, which an incident would then hold up. The next
        # delivery ends the workflow if its body failed before the cancel, and else fails again.
        return (events.HandedBack(now),), DONE
    if code:
        return (events.Incident(now, message, output, code, token),), DONE

    retries = job.retries - 1 if call.retries is None else min(call.retries, settings.max_retries)
    error_type = shortened(call.error_type, settings, MAX_NAME_CHARS) if call.error_type else None
    if not retries:
        failed = events.Failed(now, message, 0, token, error_type=error_type)
        running = still_running.begin(job, now) if call.still_running else ()
        ending = exhausted(job, now, message, output, error_type=error_type)
        return (*running, failed, ending), DONE
    waits = (
        job.created.retry_backoff_ms if call.retry_backoff_ms is None else [call.retry_backoff_ms]
    )
    wait = backoff(job, waits, job.attempt, settings)
    lock_stands = not token and job.lock is not None and job.lock.client_id != call.client_id
    run_at = now + wait if wait else None
    return (events.Failed(now, message, retries, token, run_at, lock_stands, error_type),), DONE


def mismatch(job: Job, call: calls.Mismatch, now: int, settings: JobSettings) -> Decision:
    check_duration("grace_ms", call.grace_ms)
    if not is_unreported(job, call.delivery_token):
        return (), DONE
    # Incidents are grouped by their first line, so that holds the summary and nothing of this job.
    summary = " ".join(call.summary.split()) or "the worker's code does not fit the job"
    message = f"Mismatch: {summary}\n\n{call.detail}".rstrip()
    message = shortened(message, settings)
    return mismatched(job, message, call.grace_ms, now, settings), DONE


def _bypasses_journal(job: Job, token: int) -> bool:
    return job.is_workflow and job.state in ACTIVE and not is_unreported(job, token)


def _refuse_bypass(job: Job, token: int) -> Decision:
    if token:
        return not_held(token)
    raise Refused(f"job {job.created.key} is a workflow, so only its worker can end it; cancel it")


def _check_numbers(call: calls.Fail) -> None:
    for name in ("delivery_token", "retries", "retry_backoff_ms"):
        if (value := getattr(call, name) or 0) < 0:
            raise Refused(f"{name} must not be negative, but is {value}")


def _output(report: calls.Complete | calls.Fail, settings: JobSettings) -> Raw:
    if report.parse_error is not None:
        raise Refused(report.parse_error)
    return variables.checked(report.variables, settings)


def _refuse_output(
    job: Job, report: calls.Complete | calls.Fail, reason: str, now: int, settings: JobSettings
) -> Decision:
    """Refuses the report, and makes an incident if it comes from the delivery that has the lock."""
    answer = refusal(Code.INVALID_REQUEST, reason)
    if job.lock is None or job.lock.client_id != report.client_id:
        return (), answer
    if isinstance(report, calls.Complete):
        message = f"the worker's result was refused: {reason}"
    elif report.delivery_token in (0, job.token):
        said = ": ".join(filter(None, (report.error_code, report.message)))
        message = f"the worker's failure was refused: {reason}\n\n{said}".rstrip()
    else:
        return (), answer
    # With the token, a failure that the worker sends in answer to the refusal counts as recorded.
    message = shortened(message, settings)
    return (exhausted(job, now, message, token=job.token),), answer
