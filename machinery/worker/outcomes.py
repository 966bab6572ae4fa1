"""What the way a handler ends means for its job.

Whatever a handler returns or raises makes a report that can be sent. The text of an exception may
quote variables, so it goes to the server, which has them anyway, and never to the log.
"""

import inspect
import logging
import sys
import traceback
from types import TracebackType

from machinery.core.options import Duration
from machinery.core.variables import Unsendable
from machinery.worker import calls
from machinery.worker.calls import Call
from machinery.worker.delivery import Delivery

log = logging.getLogger("machinery.worker")


class FailJob(Exception):
    """Raise it to fail the job and choose what follows.

    `retries` is the number of attempts left afterwards; 0 makes an incident at once, which keeps
    `variables` as its output. `backoff` is the wait before the next attempt.
    """

    def __init__(
        self,
        message: str,
        *,
        retries: int | None = None,
        backoff: Duration | None = None,
        variables: object = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.retries = retries
        self.backoff = backoff
        self.variables = variables


class ThrowError(Exception):
    """Raise it to end the job with an error code: as caught, or else as an incident."""

    def __init__(self, code: str, message: str = "", *, variables: object = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.variables = variables


class RunLater(Exception):
    """Raise it to have the job delivered again after `delay`, with no attempt spent."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.delay = delay


def returned(delivery: Delivery, result: object) -> Call | None:
    if delivery.outcome is not None:
        return None
    if delivery.given_up:
        return calls.hand_back(delivery.key)
    if delivery.deferred:
        return None
    try:
        return calls.Completion(delivery.key, result)
    except Unsendable as error:
        reason = str(error)
        if inspect.iscoroutine(result):
            result.close()
            reason = "it is a coroutine, so the handler and its decorators need `async def`"
        log.warning("%s failed: its handler's result cannot be sent", delivery)
        return calls.fail(delivery.key, f"The handler's result cannot be sent: {reason}")


def raised(delivery: Delivery, error: BaseException) -> Call | None:
    key = delivery.key
    if delivery.outcome is not None:
        log.warning("the handler of %s raised %s after the job's end", delivery, _origin(error))
        return None
    if delivery.given_up:
        return calls.hand_back(key)
    try:
        if isinstance(error, RunLater):
            return calls.hand_back(key, error.delay)
        if isinstance(error, ThrowError):
            return calls.throw_error(key, error.code, error.message, error.variables)
        if isinstance(error, FailJob):
            return calls.fail(key, error.message, error.retries, error.backoff, error.variables)
    except Exception as mistake:
        error = mistake
    log.warning("%s failed with %s", delivery, _origin(error))
    return calls.fail(key, f"{_headline(error)}\n\n{_traceback(error)}")


def timed_out(delivery: Delivery, cancellation: BaseException) -> Call:
    """For a coroutine that has stopped, so that its job can safely run again."""
    reason = _over_limit(delivery, "The handler was cancelled at its time limit")
    return calls.fail(delivery.key, f"{reason}\n\n{_traceback(cancellation)}")


def overran(delivery: Delivery) -> Call:
    """For a handler that still runs. A retry would run beside it, so this makes an incident."""
    reason = _over_limit(delivery, "The handler cannot be stopped and overran its time limit")
    frame = sys._current_frames().get(delivery.thread or 0)
    stack = f"\n\nIt was at:\n{''.join(traceback.format_stack(frame))}" if frame else ""
    return calls.fail(delivery.key, reason + stack, retries=0)


def never_reported(delivery: Delivery) -> Call:
    reason = _over_limit(delivery, "The deferred report did not come within the time limit")
    return calls.fail(delivery.key, reason)


def instead_of(refused: Call, reason: str) -> Call | None:
    """The failure that takes the place of a report whose variables the server turned down."""
    if refused.kind == "complete":
        return calls.fail(refused.key, f"The handler's result was refused: {reason}")
    original = refused.request.fail
    if not original.HasField("variables"):
        return None
    said = original.message or original.error_code
    call = calls.fail(refused.key, f"The failure's variables were refused: {reason}\n\n{said}")
    for field in ("retries", "retry_backoff_ms"):
        if original.HasField(field):
            setattr(call.request.fail, field, getattr(original, field))
    return call


def _over_limit(delivery: Delivery, what: str) -> str:
    reason = f"{what} of {delivery.registration.time_limit_s:g} s"
    log.warning("%s failed: %s", delivery, reason)
    return reason


def _headline(error: BaseException) -> str:
    """Comes first, since a list of incidents shows one line of each."""
    try:
        text = str(error).strip().partition("\n")[0]
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _traceback(error: BaseException) -> str:
    frames: TracebackType | None = error.__traceback__
    try:
        # The first frame is the runner's own.
        return "".join(traceback.format_exception(type(error), error, frames and frames.tb_next))
    except Exception:
        return "The exception could not be printed."


def _origin(error: BaseException) -> str:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
