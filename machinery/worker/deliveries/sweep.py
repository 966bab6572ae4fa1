"""The periodic check of held jobs: lock renewals, progress, time limits and waits for a slot.

One sweep checks them all, so no job needs a timer of its own. The caller holds the tracker's lock.
"""

from time import time

from machinery.worker.deliveries import calls, outcomes, prefetch
from machinery.worker.deliveries.delivery import Delivery
from machinery.worker.deliveries.tracker import DeliveryTracker

_MAX_WAIT_FOR_SLOT_S = 1.0
# A server that cannot extend locks gives the job to another worker after 30 s, and does not say so.
_MAX_WAIT_UNDER_FIXED_LOCK_S = 25.0
_PROGRESS_INTERVAL_S = 0.25
# A cancelled coroutine may take as long as its time limit to stop, within these bounds.
_MIN_UNWIND_S, _MAX_UNWIND_S = 2.0, 30.0


def sweep(tracker: DeliveryTracker, now: float) -> None:
    slots = tracker.slots
    tracker.collect()
    tracker.outbox.release_retries(now)
    # Only the extended stream names the server's cap on a lock.
    wall_now = None if tracker.locks_outlive_stream else time()
    for delivery in slots.occupied.union(tracker.held.values()):
        if now - delivery.started_at > delivery.registration.time_limit_s:
            _enforce_time_limit(tracker, delivery, now)
        if delivery.needs_renewal(now, wall_now):
            if delivery.still_running:
                tracker.renew_key(delivery, now)
            else:
                tracker.renew(delivery)
        if delivery.progress is not delivery.progress_sent and delivery.outcome is None:
            _report_progress(tracker, delivery, now)
        if delivery.outcome is None and delivery not in slots.occupied:
            if delivery.lost:
                tracker.forget(delivery)
            elif delivery.told_lock_lost:
                tracker.send(delivery, calls.hand_back(delivery.key))
    slots.count_stale_handlers()
    tracker.hand_back_unstarted(slots.unstartable())
    for oldest in [queue[0] for queue in slots.waiting.values()]:
        if now - oldest.received_at > prefetch.MAX_WAIT_S:
            tracker.hand_back_unstarted(slots.stop_prefetching(oldest.registration))
    tracker.hand_back_unstarted(_waited_too_long(tracker, now))


def _waited_too_long(tracker: DeliveryTracker, now: float) -> list[Delivery]:
    waiting = tracker.slots.all_waiting()
    if tracker.locks_outlive_stream:
        return [each for each in waiting if now - each.received_at > _MAX_WAIT_FOR_SLOT_S]
    # Plain JobStream has no worker-wide limit, so a job that is handed back would return at once.
    since = now - _MAX_WAIT_UNDER_FIXED_LOCK_S
    return [each for each in waiting if each.received_at < since and not each.message.lock_until]


def _report_progress(tracker: DeliveryTracker, delivery: Delivery, now: float) -> None:
    """Sends one report at a time, so that they do not pile up during an outage."""
    under_way = delivery.progress_answer is not None and not delivery.progress_answer.done()
    if not under_way and now - delivery.progress_sent_at >= _PROGRESS_INTERVAL_S:
        delivery.progress_sent_at = now
        tracker.send_progress(delivery)


def _enforce_time_limit(tracker: DeliveryTracker, delivery: Delivery, now: float) -> None:
    limit_s = delivery.registration.time_limit_s
    running = delivery in tracker.slots.occupied
    if running and delivery.task is not None:
        if not delivery.overdue:
            delivery.overdue = True
            delivery.interrupt()
            return
        if now - delivery.started_at - limit_s < min(max(limit_s, _MIN_UNWIND_S), _MAX_UNWIND_S):
            return
    if delivery.outcome is None:
        delivery.lost = True
        report = outcomes.overran if running else outcomes.never_reported
        tracker.send(delivery, report(delivery))
        if running:
            tracker.note_job_stopped(delivery)
