"""What the worker knows about one delivery of a job."""

import asyncio
import math
from contextlib import suppress

from machinery.wire.messages import WaitingJob
from machinery.worker.registration import Registration


class Delivery:
    """The defaults stand on the class, so that a job which just runs and ends pays for none."""

    # Written under the ledger's lock.
    outcome: str | None = None  # the kind of the report that ends it, or "cancel"
    lost = False  # the lock is known to be gone
    renewing = False
    overdue = False

    # Written by the handler's thread.
    started_at = math.inf
    thread: int | None = None
    task: asyncio.Task[None] | None = None
    deferred = False
    given_up = False  # the handler was told that the lock is gone, so its ending means nothing

    def __init__(
        self, key: int, message: WaitingJob, registration: Registration, now: float
    ) -> None:
        self.key = key
        self.message = message
        self.registration = registration
        self.received_at = now
        # Counted on our monotonic clock, because the server's `lock_until` is on another.
        self.held_until = now + registration.lock_duration_s

    def needs_renewal(self, now: float) -> bool:
        """A third into the lock, which leaves the time to find a dead stream and replace it."""
        return self.held_until - now < self.registration.lock_duration_s * 2 / 3

    def carry_on_as(self, message: WaitingJob, now: float) -> None:
        """Takes over a newer delivery of the same job."""
        self.message = message
        self.held_until = now + self.registration.lock_duration_s
        self.lost = False

    def note_lock(self, held_until: float, lock_until: int) -> None:
        # A copy, since the original keeps the whole list of jobs that it came in alive.
        message = WaitingJob()
        message.CopyFrom(self.message)
        message.lock_until = lock_until
        self.message, self.held_until = message, held_until

    def interrupt(self) -> None:
        """Cancels the handler, if it is a coroutine."""
        if self.task is not None:
            with suppress(RuntimeError):  # Its loop is closed, so it runs no longer.
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def __str__(self) -> str:
        return f"job {self.key} ({self.registration.job_type})"
