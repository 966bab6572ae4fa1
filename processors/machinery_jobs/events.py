"""All that can happen to a job. These are stored for good, so a field is never renamed."""

from msgspec import Raw, Struct, field

from machinery.journal.entries import AnyEntry, Kind
from machinery.kit import Event
from machinery_jobs.variables import EMPTY


class JobEvent(Event, frozen=True, gc=False, omit_defaults=True):
    at: int


class Ancestor(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    key: int
    concurrency_key: str | None = None


class Parent(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The workflow that started a job, and those with keys that wait for the job to end."""

    key: int
    ancestors: list[Ancestor] = []


class Created(JobEvent, frozen=True):
    key: int
    type: str
    variables: Raw
    retries: int
    max_lost_deliveries: int
    headers: dict[str, str] | None = None
    retry_backoff_ms: list[int] | None = None
    catch: list[str] | None = None
    instance_key: int | None = None
    element_id: str | None = None
    element_type: str | None = None
    run_at: int | None = None
    priority: int = 0
    idempotency_key: str | None = None
    concurrency_key: str | None = None
    concurrency_limit: int = 1
    reference: str | None = None
    on_exhausted: str = "incident"
    parent: Parent | None = None
    fairness_key: str | None = None
    ordered: bool = False
    unique_key: str | None = None
    debounce_key: str | None = None
    debounce_max_ms: int | None = None
    expires_at: int | None = None
    submit_id: str | None = None


class Delivered(JobEvent, frozen=True):
    delivery_token: int
    client_id: str
    stream: str
    lock_until: int
    outlives_stream: bool = False
    # It is set if the worker runs this type as a workflow.
    journal_version: int = 0


class LockExtended(JobEvent, frozen=True):
    lock_until: int


class LockKept(JobEvent, frozen=True):
    """A worker of the extended stream still runs the latest delivery."""

    client_id: str
    stream: str
    lock_until: int


class StillRunning(JobEvent, frozen=True):
    """The handler is still running although the job stops, so the job keeps its concurrency key."""

    lock_until: int


class StoppedRunning(JobEvent, frozen=True):
    """That handler has ended, or is no longer waited for."""


class DeliveryLost(JobEvent, frozen=True):
    cause: str


class HandedBack(JobEvent, frozen=True):
    run_at: int | None = None
    # Why the worker's code does not fit the job, if that is the reason.
    mismatch: str | None = None
    # The job never reached the worker, so this is no report.
    unsent: bool = False


class Failed(JobEvent, frozen=True):
    message: str
    retries: int
    delivery_token: int = 0
    run_at: int | None = None
    # Another client than the lock's holder reported the failure, so the lock stays.
    lock_stands: bool = False
    error_type: str | None = None


class Due(JobEvent, frozen=True):
    """A delay or a backoff is over."""


class VariablesSet(JobEvent, frozen=True):
    variables: Raw


class Debounced(JobEvent, frozen=True):
    """A later start with the job's debounce key has replaced these three."""

    variables: Raw
    run_at: int | None = None
    expires_at: int | None = None


class RetriesUpdated(JobEvent, frozen=True):
    retries: int


class Completed(JobEvent, frozen=True):
    variables: Raw
    by: str | None = None


class Caught(JobEvent, frozen=True):
    error_code: str
    message: str
    variables: Raw
    delivery_token: int = 0
    error_type: str | None = None


class Cancelled(JobEvent, frozen=True):
    by: str | None = None
    force: bool = False
    expired: bool = False


class Incident(JobEvent, frozen=True):
    message: str
    variables: Raw = EMPTY
    error_code: str = ""
    delivery_token: int = 0
    error_type: str | None = None


class Repaired(JobEvent, frozen=True):
    retries: int
    run_at: int | None = None
    by: str | None = None


class Waiting(JobEvent, frozen=True):
    """A workflow's delivery has ended, with its body at the position `seen`."""

    seen: int
    topics: list[str] = field(default_factory=list)


class ChildStarted(JobEvent, frozen=True):
    operation: int
    name: str
    key: int
    # A job had one of the child's keys already, and takes its place.
    joined: bool = False


class ChildIncident(JobEvent, frozen=True):
    operation: int
    key: int


class ChildRepaired(JobEvent, frozen=True):
    operation: int
    key: int


class ValueMisfit(JobEvent, frozen=True):
    """The worker's code cannot read this operation's result, or the message at `position`."""

    operation: int
    kind: Kind
    name: str
    position: int | None


class JournalFull(JobEvent, frozen=True):
    pass


class Restarted(JobEvent, frozen=True):
    """It holds all that outlasts a restart, so that retention can remove the events before it."""

    position: int
    created: Created
    variables: Raw
    delivery_token: int
    started_at: int | None
    journal_version: int
    seed: str
    restarts: int
    message_keys: list[str]
    published: dict[str, Raw]
    # The position of the first event of the run that has ended here.
    previous_start: int


AnyEvent = (
    Created
    | Delivered
    | LockExtended
    | LockKept
    | StillRunning
    | StoppedRunning
    | DeliveryLost
    | HandedBack
    | Failed
    | Due
    | VariablesSet
    | Debounced
    | RetriesUpdated
    | Completed
    | Caught
    | Cancelled
    | Incident
    | Repaired
    | Waiting
    | ChildStarted
    | ChildIncident
    | ChildRepaired
    | ValueMisfit
    | JournalFull
    | Restarted
    | AnyEntry
)
