"""A job's state. fold.py says how each event changes it."""

from msgspec import Raw, Struct

from machinery_jobs import events
from machinery_jobs.workflows.journal import Journal

SCHEDULED, READY, LOCKED, WAITING = "scheduled", "ready", "locked", "waiting"
COMPLETED, CAUGHT, CANCELLED, INCIDENT = "completed", "caught", "cancelled", "incident"
ACTIVE = frozenset({SCHEDULED, READY, LOCKED, WAITING})
ENDED = frozenset({COMPLETED, CAUGHT, CANCELLED})

NO_OUTPUT = Raw()


class Lock(Struct, frozen=True, gc=False):
    client_id: str
    stream: str
    # `since` is when the deadline `until` was set.
    since: int
    until: int
    outlives_stream: bool


class Mismatch(Struct, frozen=True, gc=False):
    """Mismatches in a row: when the first came, and what the latest said."""

    since: int
    message: str


class Job(Struct, gc=False, omit_defaults=True):
    # A debounced start replaces its `expires_at`.
    created: events.Created
    variables: Raw
    retries: int
    state: str = READY
    attempt: int = 1
    lock: Lock | None = None
    # The end of a delay or backoff. It can be set under a lock, by another client's failure.
    run_at: int | None = None
    # The token of the latest delivery, and the duration of its lock.
    token: int = 0
    lock_duration_ms: int = 0
    # Deliveries lost in a row.
    lost: int = 0
    # Deliveries whose failure is recorded. One that threw an uncaught error code is remembered
    # only until a later delivery's failure is recorded.
    failed_tokens: tuple[int, ...] = ()
    thrown_token: int = 0
    output: Raw = NO_OUTPUT
    message: str | None = None
    error_code: str | None = None
    error_type: str | None = None
    # The time of the first delivery, and the client id of the latest.
    started_at: int | None = None
    worker: str | None = None
    ended_at: int | None = None
    mismatch: Mismatch | None = None
    # The id of its last event.
    last_position: int = 1
    journal: Journal | None = None
    # It was cancelled by force, which also holds for children whose start it has yet to hear of.
    forced: bool = False
    # It was cancelled because its time to begin an attempt was over.
    expired: bool = False
    was_incident: bool = False
    # The lock of a handler that is still running after the job has stopped. See still_running.py.
    running_lock: Lock | None = None

    @property
    def is_workflow(self) -> bool:
        return self.journal is not None and self.journal.version > 0

    @property
    def expires_at(self) -> int | None:
        """When it ends unless it is delivered first. A workflow that has begun never expires."""
        may_expire = self.state in (SCHEDULED, READY) and not self.is_workflow
        return self.created.expires_at if may_expire else None

    def is_past_expiry(self, now: int) -> bool:
        return (expires_at := self.expires_at) is not None and expires_at <= now
