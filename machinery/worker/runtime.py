"""One run of a worker: its threads, its clock and its drain.

Closing stops the intake, hands back what has not started, and waits until every outcome is
confirmed. When the grace period is over, coroutines are cancelled and the wait ends. A handler that
still runs then keeps its lock renewed until it ends or the process does, so its job is not offered
elsewhere meanwhile.
"""

import asyncio
import contextvars
import logging
import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic

from machinery.worker import upkeep
from machinery.worker.delivery import Delivery
from machinery.worker.ledger import Ledger
from machinery.worker.link import Link
from machinery.worker.options import Settings
from machinery.worker.receipt import new_answer
from machinery.worker.registration import Registration
from machinery.worker.runners import TaskRunner, ThreadRunner
from machinery.worker.slots import Slots

log = logging.getLogger("machinery.worker")

_TICK_S = 0.1
_DRAINING_TICK_S = 0.01
_TICKS_PER_LOCK = 6
# Past the grace period: the time for cancelled coroutines to stop and for the last reports.
LAST_CALL_S = 1.0

_serving: contextvars.ContextVar["Runtime"] = contextvars.ContextVar("machinery_runtime")


class Runtime:
    def __init__(self, settings: Settings, loop: asyncio.AbstractEventLoop | None) -> None:
        self.ledger = Ledger(
            Slots(settings.max_active_jobs, self._dispatch), settings.request_timeout_s
        )
        self.stopped = new_answer()
        context = contextvars.copy_context()
        context.run(_serving.set, self)
        self._threads = ThreadRunner(self.ledger, context)
        self._tasks = TaskRunner(self.ledger, context, loop)
        self._link = Link(self.ledger, settings)
        self._grace_period_s = settings.grace_period_s
        self._tick_s = _TICK_S
        self._deadline = math.inf
        self._nudges: SimpleQueue[None] = SimpleQueue()

    @property
    def connected(self) -> bool:
        stream = self._link.stream
        return stream is not None and stream.established

    @property
    def called_from_handler(self) -> bool:
        return _serving.get(None) is self

    def start(self) -> None:
        self._link.start()
        threading.Thread(target=self._run, name="machinery-clock", daemon=True).start()

    def serve(self, registrations: Iterable[Registration]) -> None:
        """Makes these the worker's handlers."""
        with self.ledger.lock:
            if self._tasks.draining:
                return
            slots = self.ledger.slots
            slots.serve(registrations)
            upkeep.hand_back(self.ledger, slots.unwanted())
            locks_s = [each.lock_duration_s for each in slots.registrations.values()]
            self._tick_s = min(_TICK_S, min(locks_s, default=math.inf) / _TICKS_PER_LOCK)
        self.ledger.news.set()

    def close(self, grace_period_s: float | None = None) -> None:
        """Begins the drain. It takes no lock, so a signal handler may call it."""
        grace_period_s = self._grace_period_s if grace_period_s is None else grace_period_s
        self._deadline = min(self._deadline, monotonic() + grace_period_s)
        self._nudges.put(None)

    def _dispatch(self, deliveries: list[Delivery]) -> None:
        if coroutines := [each for each in deliveries if each.registration.is_coroutine]:
            self._tasks.start(coroutines)
        if len(coroutines) < len(deliveries):
            self._threads.start([each for each in deliveries if not each.registration.is_coroutine])

    def _run(self) -> None:
        error: Exception | None = None
        try:
            while self._deadline == math.inf:
                self._tick(self._tick_s)
                if problem := self._link.error or self._tasks.error:
                    log.error("the worker is stopping: %s", problem)
                    error = problem
                    self.close()
            self._drain()
        except Exception as fault:
            log.exception("the worker has a fault and stops")
            error = fault
        finally:
            self._link.close()
            with self.ledger.lock:
                self.ledger.close()
            self._threads.close()
            self._tasks.close()
            if not self.stopped.done():
                self.stopped.set_result(error)

    def _tick(self, pause_s: float) -> None:
        with self.ledger.lock:
            now = monotonic()
            upkeep.sweep(self.ledger, now)
            if self._link.stream is not None:
                self._link.stream.watch(now)
        self._threads.summon()  # In case the system refused a thread a moment ago.
        with suppress(Empty):
            self._nudges.get(timeout=pause_s)

    def _drain(self) -> None:
        ledger, slots = self.ledger, self.ledger.slots
        with ledger.lock:
            self._tasks.draining = True
            slots.serve(())
            upkeep.hand_back(ledger, slots.unwanted())
            ledger.renew_all()  # This finds the deferred jobs that someone else has reported.
        while not self._drained() and monotonic() < self._deadline:
            self._tick(_DRAINING_TICK_S)
        with ledger.lock:
            for delivery in slots.occupied:
                delivery.interrupt()
        if self._last_call() or not slots.occupied:
            return
        log.warning("the grace period is over, and %d handlers still run", len(slots.occupied))
        self.stopped.set_result(None)
        while slots.occupied:
            self._tick(self._tick_s)
        self._last_call()

    def _last_call(self) -> bool:
        until = monotonic() + LAST_CALL_S
        while not (drained := self._drained()) and monotonic() < until:
            self._tick(_DRAINING_TICK_S)
        return drained

    def _drained(self) -> bool:
        ledger = self.ledger
        with ledger.lock:
            stream = self._link.stream
            if stream is not None and stream.established and not stream.subscribed:
                return False
            return not (ledger.slots.occupied or ledger.held or ledger.outbox)
