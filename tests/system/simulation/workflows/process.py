"""A worker's process. Its tracker, slots and handlers are the real ones, on the simulated loop.

This file takes the place of the worker's threads and of its socket.
"""

import asyncio
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch
from weakref import ref

from machinery.api.jobstream.extended import ExtendedStream
from machinery.app.workflow import attempt, driver
from machinery.wire.messages import Responses
from machinery.worker.current import job_of, running_job
from machinery.worker.deliveries import calls, outcomes, responses, slots, tracker
from machinery.worker.deliveries.delivery import Delivery
from machinery.worker.deliveries.sweep import sweep
from machinery.worker.handlers.error_hooks import ErrorHooks, worker_error_hooks
from machinery.worker.job import Job, job_for
from tests.system.simulation.link import Link

LOCK_SECONDS = 0.6


def simulated(world):
    """Gives the worker's code the world's time, and sets whose order no address decides."""
    patches = ExitStack()
    for module in (attempt, driver, responses, slots, tracker):
        patches.enter_context(patch.object(module, "monotonic", world.loop.time))
    patches.enter_context(patch.object(driver, "time", lambda: world.clock() / 1000))
    patches.enter_context(patch.object(Delivery, "__hash__", lambda delivery: delivery.key))
    return patches


class Process:
    """`at_point` is called wherever its memory or the server's knowledge is about to change."""

    def __init__(self, world, host, app, name, at_point):
        self.name, self.tasks = name, {}
        self.link = None
        self.is_dead = False
        self._world, self._host, self._at_point = world, host, partial(at_point, self)
        worker = app.worker(lock_duration=LOCK_SECONDS)
        self._registrations = list(worker._registrations.values())
        [self._clear_cache] = worker._hooks.on_shutdown
        self.tracker = tracker.DeliveryTracker(slots.Slots(None, self._start), 30)
        self.tracker.slots.add_registrations(self._registrations)
        self.tracker.sender_wakeup = self
        self._flush_is_due = False
        self._unheard = None  # It is a list while the process is cut off.
        world.spawn(self._connect(), self.tasks)
        world.spawn(self._tick(), self.tasks)

    @property
    def is_idle(self):
        return not (self.tracker.held or self.tracker.outbox or self.tracker.slots.occupied)

    # What can happen to it.

    def kill(self):
        self.is_dead = True
        self.drop_stream()
        for task in self.tasks:
            task.cancel()

    def drop_stream(self):
        if self.link and self.link.open:
            self.link.drop()

    def forget(self):
        """Drops the executions that it has cached."""
        self._world.spawn(self._clear_cache(), {})

    def cut_off(self):
        """It hears nothing and is not heard until after its locks, while its steps go on."""
        if self._unheard is None:
            self._unheard = []
            self._world.loop.call_later(3 * LOCK_SECONDS, self.rejoin)

    def stop(self):
        """It takes no more jobs. The kill is the end of its grace period."""
        self.tracker.draining = True
        self.tracker.slots.remove_registrations(self._registrations)
        self._queue([calls.unsubscribe(each.job_type) for each in self._registrations])
        self._world.loop.call_later(LOCK_SECONDS, self.kill)

    def rejoin(self):
        unheard, self._unheard = self._unheard or (), None
        for link, data in unheard:
            self._receive(link, data)
        self.set()

    # Its stream.

    async def _connect(self):
        while True:
            node = await self._host.reach()
            self.link = link = Link(self._world, node, ExtendedStream, self.name, None)
            link._receive = partial(self._receive, link)
            self.tracker.renew_all()
            served = self.tracker.slots.registrations.values()
            self._queue([calls.subscribe(each, each.max_active_jobs, False) for each in served])
            await asyncio.wait([link.served])
            link.open = False
            self.tracker.stream_ended()
            await self._world.pause(0.1)

    def _queue(self, requests):
        self.tracker.outbox.queued.extend(requests)
        self.set()

    # The tracker takes this object for the event that wakes its sending thread.

    def is_set(self):
        return self._flush_is_due

    def set(self):
        if not self._flush_is_due:
            self._flush_is_due = True
            self._world.loop.call_soon(self._flush)

    def _flush(self):
        self._flush_is_due = False
        if self.is_dead:
            return
        self.tracker.collect()
        outbox = self.tracker.outbox
        if any(call.kind not in ("keep", "subscription") for call in outbox.queued):
            self._at_point()
        if self.link and self.link.open and self._unheard is None:
            self._world.log(self.name, "sends", *map(str, outbox.queued))
            for batch in outbox.take(self._world.loop.time()):
                self.link.send(batch.SerializeToString())

    def _receive(self, link, data):
        received = Responses.FromString(data)
        results = [result for each in received.confirmations for result in each.results]
        if received.jobs or received.changed or any(result.journal for result in results):
            self._at_point()
        if self._unheard is not None:
            self._unheard.append((link, data))
        elif link is self.link and link.open:
            responses.receive(self.tracker, received, self._world.loop.time())
            self.set()

    # Its handlers.

    async def _tick(self):
        try:
            while True:
                await asyncio.sleep(LOCK_SECONDS / 6)
                if not self.is_idle:
                    sweep(self.tracker, self._world.loop.time())
                    self.set()
        finally:
            await self._clear_cache()

    def _start(self, deliveries):
        for delivery in deliveries:
            delivery.task = self._world.spawn(self._handle(delivery), self.tasks)

    async def _handle(self, delivery):
        if not self.tracker.slots.take_unstarted(delivery):
            return
        self._world.log(self.name, "runs", delivery.key, delivery.message.delivery_token)
        running_job.set(ref(delivery))
        job_of.set(partial(job_for, self.tracker))
        worker_error_hooks.set(ErrorHooks((), asyncio.get_running_loop))
        try:
            result = await delivery.registration.handler(Job(delivery, self.tracker))
            report = outcomes.returned(delivery, result)
        except Exception as error:
            report = outcomes.raised(delivery, error)
        self.tracker.finish(delivery, report)
