"""Turns what a handler returned or raised into the report for its job.

Whatever a handler does, the report can be sent. The text of an exception may quote variables, so it
goes to the server, which has them anyway, and never to the log.

A failure that another attempt would only repeat makes an incident at once.
"""

import asyncio
import logging
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType

from machinery.core.variables import Unsendable
from machinery.wire.messages import JOB_STREAM_ERROR_CODE_INVALID_REQUEST
from machinery.worker.deliveries import calls
from machinery.worker.deliveries.calls import Call
from machinery.worker.deliveries.delivery import Delivery
from machinery.worker.deliveries.retries import reason_for_no_retry
from machinery.worker.errors import FailJob, Mismatch, ReportRefused, RunLater, ThrowError

log = logging.getLogger("machinery.worker")

INPUT_DOES_NOT_FIT = "The job's input does not fit the model that was given to variables_as."
BODY_RAISED = (
    "The workflow's own code raised this, outside any step. A repair replays the workflow and comes"
    " to the same point, so change the code first, or else cancel it."
)
_OWN_MODULES = ("machinery.worker.", "machinery.app.", "machinery.django.", "machinery.tracing")


def returned(delivery: Delivery, result: object) -> Call | None:
    if delivery.outcome is not None:
        return None
    if delivery.told_lock_lost:
        return calls.hand_back(delivery.key)
    if delivery.deferred:
        return None
    try:
        token = delivery.message.delivery_token if delivery.journal else 0
        return calls.Completion(delivery.key, result, token)
    except Unsendable as error:
        log.warning("%s failed: its handler's result cannot be sent", delivery)
        return calls.fail(delivery.key, f"The handler's result cannot be sent: {error}", retries=0)


def raised(delivery: Delivery, error: BaseException) -> Call | None:
    key, cause = delivery.key, decisive_error(error)
    if delivery.outcome is not None:
        log.warning("the handler of %s raised %s after the job's end", delivery, _origin(cause))
        return None
    if delivery.told_lock_lost:
        return calls.hand_back(key)
    try:
        if isinstance(cause, RunLater):
            return calls.hand_back(key, cause.delay)
        if isinstance(cause, Mismatch):
            token = delivery.message.delivery_token
            return calls.mismatch(key, token, cause.summary, cause.detail, cause.grace_s)
        if isinstance(cause, ThrowError):
            return calls.throw_error(key, cause.code, cause.message, cause.variables)
        if isinstance(cause, FailJob):
            return calls.fail(
                key, cause.message, cause.retries, cause.backoff, cause.variables, error=cause
            )
    except Exception as mistake:
        log.warning("%s failed: its handler's %s cannot be sent", delivery, _origin(cause))
        reason = f"The handler's {type(cause).__name__} cannot be sent: {mistake}"
        return calls.fail(key, f"{reason}\n\n{_traceback(error)}", retries=0, error=mistake)
    log.warning("%s failed with %s", delivery, _origin(cause))
    no_retry = reason_for_no_retry(delivery.registration, error)
    retries = 0 if no_retry or _would_repeat(cause) else None
    message = _paragraphs(_headline(cause), no_retry, _traceback(error))
    return calls.fail(key, message, retries, error=cause)


def decisive_error(error: BaseException) -> BaseException:
    """The exception that decides the job's outcome: the error itself, or a member of its group.

    `FailJob`, `ThrowError` and `Mismatch` come first, since the handler raised them on purpose.
    `RunLater` comes after other errors, which it would otherwise hide for as long as it is raised.
    """

    def rank(member: BaseException) -> int:
        if isinstance(member, FailJob | ThrowError | Mismatch):
            return 0
        if isinstance(member, RunLater):
            return 2
        return 3 if isinstance(member, asyncio.CancelledError) else 1

    return min(_members(error), key=rank)


def hands_back(error: BaseException) -> bool:
    """Whether the handler only asks for the job to run later or elsewhere, which is no failure."""
    return isinstance(decisive_error(error), RunLater | Mismatch)


def is_last_failure(delivery: Delivery, error: BaseException) -> bool:
    """Whether the report of this error will be followed by no other attempt."""
    cause = decisive_error(error)
    if delivery.outcome is not None or delivery.told_lock_lost or hands_back(error):
        return False
    if isinstance(cause, ThrowError):
        return True
    if isinstance(cause, FailJob):
        return delivery.message.retries <= 1 if cause.retries is None else cause.retries == 0
    no_retry = reason_for_no_retry(delivery.registration, error) or _would_repeat(cause)
    return bool(no_retry) or delivery.message.retries <= 1


def drop_tracebacks(*errors: BaseException | None) -> None:
    """Frees the locals of a handler that failed, without waiting for the garbage collector.

    A frame that has the exception in a local forms a cycle with it, through the traceback.
    """
    pending, seen = list(errors), set()
    while pending:
        if (error := pending.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            BaseException.with_traceback(error, None)  # A frozen dataclass refuses an assignment.
            pending += error.__cause__, error.__context__
            if isinstance(error, BaseExceptionGroup):
                pending += error.exceptions


def time_limit_error(delivery: Delivery, cancellation: BaseException) -> TimeoutError:
    """What a coroutine that stopped at its time limit counts as. It shows where that was."""
    reason = _over_limit(delivery, "The handler was cancelled at its time limit")
    return TimeoutError(reason).with_traceback(cancellation.__traceback__)


def timed_out(delivery: Delivery, error: TimeoutError, cancellation: BaseException) -> Call:
    """Reports a coroutine that stopped at its time limit. Its job can safely be retried."""
    no_retry = reason_for_no_retry(delivery.registration, error)
    message = _paragraphs(str(error), no_retry, _traceback(cancellation))
    return calls.fail(delivery.key, message, 0 if no_retry else None)


def overran(delivery: Delivery) -> Call:
    """Reports a handler that runs past its limit. An incident keeps a retry from overlapping."""
    reason = _over_limit(delivery, "The handler cannot be stopped and overran its time limit")
    if frame := sys._current_frames().get(delivery.thread or 0):
        reason += f"\n\nIt was at:\n{''.join(traceback.format_stack(frame))}"
    elif delivery.postponed_message is not None:
        reason += f"\n\nIt has ended, but its work is still running. {delivery.postponed_message}"
    call = calls.fail(delivery.key, reason, retries=0)
    call.request.still_running = True
    return call


def never_reported(delivery: Delivery) -> Call:
    """Reports a job that reaches its time limit with no handler running."""
    if delivery.blocked:
        reason = _over_limit(delivery, "An earlier attempt kept running for the whole time limit")
        return calls.fail(delivery.key, reason, retries=0)
    reason = _over_limit(delivery, "The deferred report did not come within the time limit")
    return calls.fail(delivery.key, reason, 0 if delivery.has_work_running() else None)


def incident_for_refusal(refused: Call, reason: str) -> Call | None:
    """The incident that takes the place of a report whose variables the server turned down."""
    if refused.kind == "complete":
        return calls.fail(refused.key, f"The handler's result was refused: {reason}", retries=0)
    if refused.kind == "last_write":
        return calls.fail(refused.key, f"The workflow's write was refused: {reason}", retries=0)
    original = refused.request.fail
    if not original.HasField("variables"):
        return None
    said = original.message or original.error_code
    message = f"The failure's variables were refused: {reason}\n\n{said}"
    return calls.fail(refused.key, message, retries=0)


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error


def _would_repeat(error: BaseException) -> bool:
    if isinstance(error, ReportRefused):
        return error.code == JOB_STREAM_ERROR_CODE_INVALID_REQUEST
    notes = vars(error).get("__notes__")
    return isinstance(error, Unsendable) or (
        isinstance(notes, list) and (INPUT_DOES_NOT_FIT in notes or BODY_RAISED in notes)
    )


def _over_limit(delivery: Delivery, what: str) -> str:
    reason = f"{what} of {delivery.registration.time_limit_s:g} s"
    log.warning("%s failed: %s", delivery, reason)
    return reason


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def _headline(error: BaseException) -> str:
    """The first line of a failure's message, which is all that a list of incidents shows."""
    try:
        text = str(error).strip().partition("\n")[0]
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def users_frames(error: BaseException) -> TracebackType | None:
    """Its traceback, without the frames that lead from the worker to the application's code."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_OWN_MODULES):
        frames = frames.tb_next
    return frames


def _traceback(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(type(error), error, users_frames(error)))
    except Exception:
        return "The exception could not be printed."


def _origin(error: BaseException) -> str:
    """The error's type, and its file and line. A member of a group may have no traceback."""
    places = [
        f" at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return type(error).__name__ + (places[-1] if places else "")
