"""Calls handlers: plain functions on threads, coroutines as tasks.

Each job gets a context of its own, and ends in exactly one `Ledger.finish`, whatever its handler
does. A whole list of jobs costs one wake-up.
"""

import asyncio
import logging
import threading
from collections import deque
from contextlib import suppress
from contextvars import Context
from time import monotonic

import uvloop

from machinery.worker import calls, outcomes
from machinery.worker.calls import Call
from machinery.worker.delivery import Delivery
from machinery.worker.job import Job
from machinery.worker.ledger import Ledger

log = logging.getLogger("machinery.worker")

_IDLE_THREAD_S = 60
_LOOP_EXIT_S = 1


class ThreadRunner:
    """A pool in which a job never waits behind another.

    A thread that takes a job and leaves others behind first makes sure that one more thread is on
    its way. If the handler blocks, that thread gets the GIL and does the same. If handlers are
    quick, the first thread has run them all by then, without a single switch.
    """

    def __init__(self, ledger: Ledger, context: Context) -> None:
        self._ledger = ledger
        self._context = context
        self._queue: deque[Delivery] = deque()
        self._lock = threading.Lock()
        self._bells: list[threading.Lock] = []  # one for each idle thread, rung by releasing it
        self._summoned = False
        self._closed = False

    def start(self, deliveries: list[Delivery]) -> None:
        self._queue.extend(deliveries)
        self.summon()

    def summon(self) -> None:
        """Sees to it that a thread is on its way to the queue, if that holds anything."""
        with self._lock:
            if self._summoned or not self._queue:
                return
            self._summoned = True
            if self._bells:
                self._bells.pop().release()
                return
        try:
            threading.Thread(target=self._work, name="machinery-handler", daemon=True).start()
        except RuntimeError as error:
            self._summoned = False
            log.warning("jobs are waiting for a thread: %s", error)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._bells:
                self._bells.pop().release()

    def _work(self) -> None:
        queue, fresh_context, thread = self._queue, self._context.copy, threading.get_ident()
        while True:
            self._summoned = False
            while queue:
                try:
                    delivery = queue.popleft()
                except IndexError:
                    break
                if queue and not self._summoned:
                    self.summon()
                delivery.thread = thread
                fresh_context().run(self._run, delivery)
                del delivery  # An idle thread must not keep a job's variables in memory.
            if not self._rest():
                return

    def _rest(self) -> bool:
        """Says whether the thread was summoned, rather than left idle for too long."""
        bell = threading.Lock()
        bell.acquire()
        with self._lock:
            if self._closed:
                return False
            self._bells.append(bell)
        if bell.acquire(timeout=_IDLE_THREAD_S):
            return True
        with self._lock:
            if bell not in self._bells:
                return True
            self._bells.remove(bell)
            return False

    def _run(self, delivery: Delivery) -> None:
        ledger = self._ledger
        if not ledger.slots.claim(delivery):
            return
        delivery.started_at = monotonic()
        try:
            result = delivery.registration.handler(Job(delivery, ledger))
            report = outcomes.returned(delivery, result)
        except BaseException as error:
            report = outcomes.raised(delivery, error)
        ledger.finish(delivery, report)


class TaskRunner:
    """Uses the application's event loop, or else starts one when the first coroutine needs it."""

    def __init__(
        self, ledger: Ledger, context: Context, loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self.draining = False
        self._ledger = ledger
        self._context = context
        self._loop = loop
        self._own_thread: threading.Thread | None = None

    @property
    def error(self) -> RuntimeError | None:
        if self._loop is not None and self._loop.is_closed():
            return RuntimeError("its event loop was closed while it was running")
        return None

    def start(self, deliveries: list[Delivery]) -> None:
        loop = self._loop or self._start_own_loop()
        with suppress(RuntimeError):  # The loop is closed, so the worker is about to drain.
            loop.call_soon_threadsafe(self._spawn, loop, deliveries, context=self._context.copy())

    def close(self) -> None:
        if self._loop is not None and self._own_thread is not None:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._own_thread.join(_LOOP_EXIT_S)

    def _start_own_loop(self) -> asyncio.AbstractEventLoop:
        loop = self._loop = uvloop.new_event_loop()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                asyncio.set_event_loop(runner.get_loop())
                loop.run_forever()

        self._own_thread = threading.Thread(target=run, name="machinery-loop", daemon=True)
        self._own_thread.start()
        return loop

    def _spawn(self, loop: asyncio.AbstractEventLoop, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.task = loop.create_task(self._run(delivery))

    async def _run(self, delivery: Delivery) -> None:
        ledger = self._ledger
        if not ledger.slots.claim(delivery):
            return
        delivery.started_at = monotonic()
        try:
            result = await delivery.registration.handler(Job(delivery, ledger))
            report = outcomes.returned(delivery, result)
        except asyncio.CancelledError as error:
            # A loop that shuts down cancels all its tasks at once. One turn later, the task that
            # serves the worker has noticed too, and this is known to be no fault of the job.
            asyncio.get_running_loop().call_soon(self._finish_cancelled, delivery, error)
            return
        except BaseException as error:
            report = outcomes.raised(delivery, error)
        ledger.finish(delivery, report)

    def _finish_cancelled(self, delivery: Delivery, error: asyncio.CancelledError) -> None:
        report: Call | None
        if delivery.overdue:
            report = outcomes.timed_out(delivery, error)
        elif self.draining:
            report = calls.hand_back(delivery.key)
        else:
            report = outcomes.raised(delivery, error)
        self._ledger.finish(delivery, report)
