"""What the worker knows about one delivery of a job."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from machinery.wire.messages import WaitingJob
from machinery.worker.deliveries.activity import Activity
from machinery.worker.receipt import Answer
from machinery.worker.registration import Registration


class Delivery:
    """The defaults are class attributes, so that creating a delivery does not have to set them.

    The flags are independent of each other, and different threads write them.
    """

    # Written under the tracker's lock.
    outcome: str | None = None  # "complete", "fail", "hand_back" or "cancel"
    lost = False  # The lock is known to be gone.
    renewing = False  # A renewal of the lock awaits its answer.
    still_running = False  # Its job has stopped, but keeps its concurrency key for the handler.
    overdue = False  # The coroutine was cancelled at its time limit.
    blocked = False  # It waits until an earlier delivery of its job stops running.
    cancel_requested = False  # Its parent has cancelled it, and waits for the handler to end.
    journal = b""  # The JSON of its journal's head, if it is a workflow.
    in_slot_since = math.inf
    progress_sent: tuple[float, str] | None = None
    progress_sent_at = -math.inf
    progress_answer: Answer | None = None

    # Written by the handler's thread.
    started_at = math.inf
    completed_in_s = math.inf
    thread: int | None = None
    task: asyncio.Task[None] | None = None
    job: object = None  # Its `Job`. They refer to each other, so this ends with the handler.
    on_change: Callable[[], None] | None = None  # A workflow is told of arrivals and a lost lock.
    deferred = False
    progress: tuple[float, str] | None = None
    told_lock_lost = False  # The handler saw `job.lock_lost`, so its result is not reported.
    activities: dict[object, Activity] | None = None  # By task, thread, future or process.
    postponed_message: str | None = None  # The message of a report that waits for activities.
    exit_error: BaseException | None = None  # A subtask's SystemExit or KeyboardInterrupt.
    forked = False  # This is the copy in a process that the handler forked.

    def __init__(
        self, key: int, message: WaitingJob, registration: Registration, now: float, cap_s: float
    ) -> None:
        self.key = key
        self.message = message
        self.registration = registration
        self.received_at = self.held_since = now
        # The deadline is kept on the local monotonic clock, since the server's clock may differ.
        asked_s = registration.lock_duration_s
        self.held_until = now + (asked_s if asked_s < cap_s else cap_s)

    def needs_renewal(self, now: float, wall_now: float | None) -> bool:
        """True once a third of the lock has passed, which leaves time to replace a dead stream.

        `wall_now` is given if the server does not name its cap on a lock. Then only `lock_until`
        shows a shortened lock. A wrong wall clock can make a renewal early, but never late.
        """
        until = self.held_until
        if wall_now is not None:
            stated = now + self.message.lock_until / 1000 - wall_now
            until = stated if self.held_since < stated < until else until
        lock_s = min(until - self.held_since, self.registration.lock_duration_s)
        return until - now < lock_s * 2 / 3

    def adopt(self, message: WaitingJob, now: float, cap_s: float) -> None:
        """Takes over a newer delivery of the same job."""
        self.message, self.held_since = message, now
        self.held_until = now + min(self.registration.lock_duration_s, cap_s)
        self.lost = False

    def note_lock(self, held_since: float, held_until: float, lock_until: int) -> None:
        # The message is copied, since the original keeps its whole batch of jobs in memory.
        message = WaitingJob()
        message.CopyFrom(self.message)
        message.lock_until = lock_until
        self.message, self.held_since, self.held_until = message, held_since, held_until

    def running_activities(self) -> list[Activity]:
        """Safe from any thread."""
        return [each for each in dict(self.activities or {}).values() if each.is_running()]

    def has_work_running(self) -> bool:
        return not all(each.is_background() for each in self.running_activities())

    def interrupt(self) -> None:
        """Cancels the handler, if it is a coroutine."""
        if self.task is not None:
            with suppress(RuntimeError):  # Its loop is closed, so it runs no longer.
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def __str__(self) -> str:
        return f"job {self.key} ({self.registration.job_type})"
