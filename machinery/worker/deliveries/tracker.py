"""Tracks each delivery from its arrival until the server has confirmed its outcome.

A delivery gets one outcome: the first that is reported. responses.py applies what the server sends,
and sweep.py what follows from the passing of time.

One lock guards the tracker, its slots and its outbox, and is taken once for a whole batch of jobs.
A handler that ends does not wait for the lock. It queues its report, which `collect` picks up.
"""

import math
import threading
from asyncio import AbstractEventLoop, Future
from collections import deque
from functools import partial
from time import monotonic

from machinery.core.errors import Unavailable
from machinery.wire import messages
from machinery.wire.messages import WaitingJob
from machinery.worker.deliveries import calls
from machinery.worker.deliveries.calls import REPORTS, WITH_TOKEN, Call
from machinery.worker.deliveries.delivery import Delivery
from machinery.worker.deliveries.loop_answers import LoopAnswers
from machinery.worker.deliveries.mismatches import MismatchLog
from machinery.worker.deliveries.outbox import Outbox
from machinery.worker.deliveries.slots import Slots
from machinery.worker.errors import ReportRefused
from machinery.worker.receipt import Receipt, new_answer, receipt_for

_TOO_LATE = messages.JOB_STREAM_ERROR_CODE_JOB_IN_TERMINAL_STATE


class DeliveryTracker:
    def __init__(self, slots: Slots, request_timeout_s: float) -> None:
        self.lock = threading.Lock()
        self.slots = slots
        self.outbox = Outbox(self.forget)
        self.held: dict[int, Delivery] = {}
        self.sender_wakeup = threading.Event()  # It wakes the current stream's sending thread.
        self.locks_outlive_stream = True  # False on plain JobStream.
        self.max_lock_s = math.inf  # The server's cap on a lock, once it has named one.
        self.client_id = ""  # By this name the server knows who holds the locks.
        self.draining = False
        self.forked = False  # True in a forked child, which has none of the worker's threads.
        self._request_timeout_s = request_timeout_s
        self._finished: deque[tuple[Delivery, Call | None]] = deque()
        self._mismatches = MismatchLog()
        self._loop_answers = LoopAnswers()
        self._closed = self._wakeup_due = False

    # The next five methods may be called from any thread, without the lock.

    def finish(self, delivery: Delivery, report: Call | None) -> None:
        """Records that a handler has ended, with the report to send if there is one."""
        if report is not None and report.kind == "complete":
            delivery.completed_in_s = monotonic() - delivery.started_at
        self._finished.append((delivery, report))
        # Giving out the free slots on this thread spares short jobs two changes of thread.
        if self.slots.waiting and self.slots.all_started and self.lock.acquire(blocking=False):
            try:
                self.collect()
            finally:
                self.lock.release()
        if not self.sender_wakeup.is_set():
            self.sender_wakeup.set()

    def request(self, call: Call, delivery: Delivery | None = None) -> Receipt:
        """Sends an application's request. Without `delivery`, one is looked up by the key."""
        answer = new_answer()
        call.on_answer = answer.set_result
        self._queue(call, delivery)
        self.sender_wakeup.set()
        return receipt_for(answer, self._request_timeout_s)

    def request_from_loop(
        self, call: Call, delivery: Delivery, loop: AbstractEventLoop
    ) -> Future[Exception | None]:
        """The requests of one iteration of the loop go out together, and so share a commit."""
        answer: Future[Exception | None] = loop.create_future()
        call.on_answer = partial(self._loop_answers.add, answer)
        self._queue(call, delivery)
        if not self._wakeup_due:
            self._wakeup_due = True
            loop.call_soon(self._wake_sender)
        return answer

    def _wake_sender(self) -> None:
        self._wakeup_due = False
        self.sender_wakeup.set()

    def _queue(self, call: Call, delivery: Delivery | None) -> None:
        if self.forked:
            raise Unavailable(
                f"cannot send {call} from a forked process; only the worker's own process can"
            )
        with self.lock:
            if self._closed:
                raise Unavailable(f"cannot send {call}: the worker has stopped")
            if delivery is None:
                delivery = self._held_delivery_for(call)
            elif delivery.outcome is not None and call.kind in REPORTS:
                problem = f"{delivery} already has its outcome: {delivery.outcome}"
                raise ReportRefused(_TOO_LATE, problem)
            if delivery is None:
                self.outbox.queued.append(call)
            else:
                self.send(delivery, call)

    # The caller of any other method must hold the lock.

    def send(self, delivery: Delivery, call: Call) -> None:
        """Queues a request about a delivery. A report is dropped if another came first."""
        if call.kind in REPORTS:
            if delivery.outcome is not None:
                return
            if delivery.progress is not delivery.progress_sent:
                self.send_progress(delivery)
            delivery.outcome = call.kind
        if call.kind in WITH_TOKEN:
            call.token = delivery.message.delivery_token
            if (body := call.request.hand_back).HasField("mismatch"):
                self._mismatches.add(delivery, body.mismatch.summary, monotonic())
        call.delivery = delivery
        self.outbox.queued.append(call)

    def send_progress(self, delivery: Delivery) -> None:
        report = delivery.progress_sent = delivery.progress
        # Plain JobStream has no request for progress.
        if report and self.locks_outlive_stream and not delivery.lost:
            call = calls.progress(delivery.key, *report)
            delivery.progress_answer = new_answer()
            call.on_answer = delivery.progress_answer.set_result
            self.send(delivery, call)

    def collect(self) -> None:
        """Queues the reports of the handlers that ended, and gives their slots to waiting jobs."""
        finished, slots, now = self._finished, self.slots, monotonic()
        while finished:
            delivery, report = finished.popleft()
            slots.release(delivery)
            slots.note_end(delivery, now)
            if report is not None:
                self.send(delivery, report)
            elif delivery.deferred:  # Its type's limit is on the jobs that are held.
                self.hand_back_unstarted(slots.forbid_prefetching(delivery.registration))
            if delivery.still_running:
                self.hand_back_message(delivery.message)
        if slots.waiting:
            slots.fill(now)

    def hand_back_unstarted(self, deliveries: list[Delivery]) -> None:
        """Hands each delivery back to the server, unless its handler has started."""
        for delivery in deliveries:
            if self.slots.withdraw(delivery):
                self.send(delivery, calls.hand_back(delivery.key))

    def renew(self, delivery: Delivery) -> None:
        if delivery.outcome is None and not (delivery.lost or delivery.renewing):
            delivery.renewing = True
            self.send(delivery, calls.keep(delivery.key, delivery.registration.lock_duration_s))

    def renew_all(self) -> None:
        for delivery in self.held.values():
            self.renew(delivery)

    def lose(self, delivery: Delivery) -> None:
        """Marks the lock as lost. A running handler goes on, since its job may come back."""
        delivery.lost = True
        self.slots.withdraw(delivery)
        if (on_change := delivery.on_change) is not None:
            on_change()

    def cancel(self, key: int) -> None:
        """Drops a job. A running handler goes on, but its outcome is not reported."""
        if (delivery := self.held.pop(key, None)) is not None:
            delivery.outcome = "cancel"
            self.lose(delivery)
            self.note_job_stopped(delivery)

    def note_job_stopped(self, delivery: Delivery) -> None:
        """The job may keep its concurrency key until the server hears that nothing runs."""
        if self.locks_outlive_stream:
            if delivery in self.slots.occupied:
                delivery.still_running = True
            elif not delivery.deferred:
                self.hand_back_message(delivery.message)

    def renew_key(self, delivery: Delivery, now: float) -> None:
        """The server refuses this for a job that has stopped, but lets it keep its key."""
        if not delivery.renewing:
            delivery.renewing, lock_s = True, delivery.registration.lock_duration_s
            delivery.held_since, delivery.held_until = now, now + min(lock_s, self.max_lock_s)
            self.send(delivery, calls.keep(delivery.key, lock_s))

    def forget(self, delivery: Delivery) -> None:
        if self.held.get(delivery.key) is delivery:
            del self.held[delivery.key]

    def stream_ended(self) -> None:
        self.outbox.requeue_unconfirmed()
        if not self.locks_outlive_stream:
            for delivery in self.held.values():
                self.lose(delivery)

    def close(self) -> None:
        self._closed = True
        self.outbox.abandon()

    def _held_delivery_for(self, call: Call) -> Delivery | None:
        delivery = self.held.get(call.key)
        if delivery is None or delivery.outcome is not None:
            return None
        if call.kind in WITH_TOKEN and call.token not in (0, delivery.message.delivery_token):
            return None
        if call.kind in REPORTS:
            self.slots.withdraw(delivery)
        return delivery

    def hand_back_message(self, message: WaitingJob) -> None:
        """Unlike `send`, this does not count as a delivery's outcome."""
        call = calls.hand_back(message.key)
        call.token = message.delivery_token
        self.outbox.queued.append(call)
