"""Applies what the server sends: new jobs, cancels, and the results of the worker's requests.

A job that is delivered again while its handler runs, or while its result is being sent, does not
run again. The caller holds the tracker's lock.
"""

import logging
from time import monotonic

from machinery.wire import messages
from machinery.wire.messages import Confirmation, Responses, Result, WaitingJob
from machinery.worker.deliveries import outcomes
from machinery.worker.deliveries.calls import REPORTS, WITH_TOKEN, Call
from machinery.worker.deliveries.delivery import Delivery
from machinery.worker.deliveries.tracker import DeliveryTracker
from machinery.worker.errors import ReportRefused

log = logging.getLogger("machinery.worker")

_UNCONFIRMED = messages.JOB_STREAM_ERROR_CODE_LEADER_UNAVAILABLE
_INVALID = messages.JOB_STREAM_ERROR_CODE_INVALID_REQUEST
_TOO_LATE = messages.JOB_STREAM_ERROR_CODE_JOB_IN_TERMINAL_STATE
_OFTEN_TOO_LATE = frozenset({"keep", "hand_back", "progress", "write_journal", "last_write"})


def receive(tracker: DeliveryTracker, responses: Responses, now: float) -> None:
    if responses.max_lock_duration_ms:
        tracker.max_lock_s = responses.max_lock_duration_ms / 1000
    # Jobs are handled before confirmations. A job that was delivered again while its completion
    # was in flight is then still in `held`, and does not run twice.
    _admit(tracker, responses, now)
    for key in responses.cancelled:
        tracker.cancel(key)
    for key in responses.changed:
        _changed(tracker, key)
    tracker.collect()
    if responses.start_at_once:
        keys = set(responses.start_at_once)
        for job_type in {each.type for each in responses.jobs if each.key in keys}:
            tracker.hand_back_unstarted(tracker.slots.hold_no_extra(job_type))
    for confirmation in responses.confirmations:
        _confirm(tracker, confirmation, now)


def refuse_larger_than(tracker: DeliveryTracker, max_bytes: int, limit_name: str) -> None:
    """Refuses oversized requests locally, since each would break every stream it is sent on."""
    problem = f"the request is larger than {limit_name}"
    for call in tracker.outbox.remove_larger_than(max_bytes):
        refusal = _apply(tracker, call, Result(error={"code": _INVALID, "message": problem}), 0)
        if call.on_answer is not None:
            call.on_answer(refusal)


def _admit(tracker: DeliveryTracker, responses: Responses, now: float) -> None:
    held, slots = tracker.held, tracker.slots
    registrations, queue_of = slots.registrations, slots.queue_of
    for message in responses.jobs:
        key = message.key
        if key in held and _adopts(tracker, held[key], message, now):
            continue
        registration = registrations.get(message.type)
        if registration is None:  # The server sent the job before it saw the unsubscription.
            tracker.hand_back_message(message)
        else:
            held[key] = delivery = Delivery(key, message, registration, now, tracker.max_lock_s)
            if registration.journal_version:
                delivery.journal = responses.journals.get(key, b"")
            queue_of(registration.job_type).append(delivery)


def _changed(tracker: DeliveryTracker, key: int) -> None:
    if (delivery := tracker.held.get(key)) is None:
        return
    if not delivery.journal:
        tracker.renew(delivery)  # The answer says whether its parent has cancelled it.
    elif (on_change := delivery.on_change) is not None:
        on_change()


def _adopts(tracker: DeliveryTracker, earlier: Delivery, message: WaitingJob, now: float) -> bool:
    """Lets the earlier delivery of a job take over the new one, and says whether it could."""
    if earlier.journal:  # A workflow's writes belong to one delivery.
        earlier.outcome = earlier.outcome or "hand_back"
        tracker.lose(earlier)
        return False
    dropped = earlier.lost and earlier not in tracker.slots.occupied and not earlier.deferred
    if earlier.outcome == "complete" or not (earlier.outcome or earlier.told_lock_lost or dropped):
        earlier.adopt(message, now, tracker.max_lock_s)
        return True
    return False


def _confirm(tracker: DeliveryTracker, confirmation: Confirmation, now: float) -> None:
    sent = tracker.outbox.confirm(confirmation.id)
    if sent is None:
        return
    tracker.slots.prefetch.note_round_trip(now - sent.at)
    results = {result.index: result for result in confirmation.results}
    for index, call in enumerate(sent.calls):
        error = None
        if index in results:
            result = results[index]
            if result.error.code == _UNCONFIRMED:
                tracker.outbox.retry(call, now)
                continue
            error = _apply(tracker, call, result, sent.at)
        elif call.delivery is not None and call.kind in REPORTS:
            tracker.forget(call.delivery)
        if call.on_answer is not None:
            call.on_answer(error)


def _apply(
    tracker: DeliveryTracker, call: Call, result: Result, sent_at: float
) -> ReportRefused | None:
    """Applies the server's result for one request: a refusal, or a lock's new deadline."""
    delivery, refusal = call.delivery, None
    if result.HasField("error"):
        refusal = ReportRefused(result.error.code, result.error.message)
        # Refusals of these kinds are normal once a job has ended or gone to another worker.
        if call.kind not in _OFTEN_TOO_LATE or refusal.code == _INVALID:
            log.warning("the server refused %s: %s", call, refusal)
    else:
        call.journal = result.journal
    if delivery is None:
        return refusal
    if call.kind in REPORTS:
        invalid = refusal is not None and refusal.code == _INVALID
        if invalid and (failure := outcomes.incident_for_refusal(call, result.error.message)):
            delivery.outcome = None
            tracker.send(delivery, failure)
        else:
            tracker.forget(delivery)
    elif call.kind in WITH_TOKEN and call.kind != "write_journal":
        _apply_to_lock(tracker, delivery, call, result, sent_at)
    return refusal


def _apply_to_lock(
    tracker: DeliveryTracker, delivery: Delivery, call: Call, result: Result, sent_at: float
) -> None:
    keep = call.kind == "keep"
    if keep:
        delivery.renewing = False
    if call.token != delivery.message.delivery_token or delivery.outcome is not None:
        return
    if not result.HasField("error"):
        delivery.cancel_requested |= result.cancel_requested
        asked_s = getattr(call.request, call.kind).lock_duration_ms / 1000
        until = sent_at + min(asked_s, tracker.max_lock_s)
        never_shortens = keep and tracker.locks_outlive_stream
        until = max(until, delivery.held_until) if never_shortens else until
        if keep and until <= monotonic():
            # After a stall, the answer is too old to show that the lock still holds.
            tracker.renew(delivery)
        else:
            delivery.note_lock(sent_at, until, result.lock_until)
    elif keep and not delivery.lost:
        log.warning("%s lost its lock: %s", delivery, result.error.message)
        tracker.lose(delivery)
        if result.error.code == _TOO_LATE:
            tracker.note_job_stopped(delivery)
