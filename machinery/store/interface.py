"""What a database does for the rest of the server. The store knows nothing about jobs.

`Store` has what steps need. Its `reports`, `maintenance`, `bars` and `cluster` have the rest. Both
`sqlite/` and `postgres/` implement each part in a file of that name.

Each operation is atomic. Reads see only what is durable. Any operation raises `Unavailable` while
the database cannot be reached.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from machinery.core.steps import Clock, History
from machinery.store.changes import Changes, Name
from machinery.store.health import Health
from machinery.store.notifications import Subscribers
from machinery.store.records import (
    Change,
    Checkpoint,
    Condition,
    Count,
    FailureGroup,
    KeyCount,
    Message,
    Page,
    QueuePosition,
    ReadyQuery,
    Record,
    Rule,
    RuleUsage,
    ScanPosition,
)
from machinery.store.timing import ReadObserver


class Store(Protocol):
    # Whether other nodes may change machines too.
    shared: bool
    node: str
    # The time that all nodes agree on.
    clock: Clock
    health: Health
    subscribers: Subscribers
    read_observers: list[ReadObserver]
    reports: "StoreReports"
    maintenance: "StoreMaintenance"
    bars: "Bars"
    cluster: "Cluster"

    async def run(self) -> None:
        """Keeps `health`, `clock` and the `subscribers` up to date until it is cancelled."""

    async def close(self) -> None: ...

    async def namespace(self, name: str) -> int:
        """The number under which the namespace is stored. Creates it if it is new."""

    async def allocate_ids(self, count: int) -> Sequence[int]:
        """New machine ids, in rising order.

        They are above all earlier ones, even if the store has been restored or replaced since.
        Concurrent calls return in the order in which they were made.
        """

    async def load(self, namespace: int, ids: Sequence[int]) -> list[tuple[Record, History]]:
        """The record and the history of each of these machines that exists."""

    async def describe(self, namespace: int, ids: Sequence[int]) -> list[Record]:
        """The record of each of these machines that exists."""

    async def resolve(self, namespace: int, names: Sequence[Name]) -> dict[Name, Record]:
        """The machines that have these tags or keys."""

    async def kept_keys(self, namespace: int, keys: Sequence[str]) -> dict[str, int]:
        """The machine id that each of these keys is kept for, whether or not the machine exists."""

    async def claim(self, machine_id: int, milliseconds: int) -> int | None:
        """Keeps other nodes from changing the machine until this node commits it or the time is up.

        Returns its version, 0 if it is gone, or None while another node has claimed it.
        """

    async def commit(self, namespace: int, changes: Changes) -> Collection[int]:
        """Makes the changes durable, except for machines that another node changed or claimed.

        Returns the ids of those machines. After `NamesTaken`, `LimitExceeded`, `WriteConflict` or
        `Unavailable`, nothing is stored. After `OutcomeUnknown` the changes may be stored, but they
        cannot take effect after a later commit. Concurrent commits must not share a machine, and
        take effect in any order.
        """

    async def replace_rule(self, namespace: int, group: str, old: Rule, new: Rule) -> bool:
        """Returns False if the rule is no longer `old`. Otherwise later commits obey `new`."""

    # Finding work. What these return is reserved for this node, so other nodes pass over it.

    async def timers(self, namespace: int, now: int, limit: int) -> list[tuple[int, int]]:
        """The earliest timers as (deadline, machine id). It may omit those over a second away.

        If a holder's name begins with a live node's name and a hyphen, only that node gets the
        machine's timer, because only it knows for how long the holder could not reach it.
        """

    async def take(
        self, namespace: int, ready: Sequence[ReadyQuery]
    ) -> list[list[QueuePosition] | None]:
        """For each query, the first machines that match it and that nothing holds back.

        The result is None if the query is in turns and should not be, or the other way round.
        A query must name a state in which no machine has ended.
        """

    async def messages(
        self, namespace: int, after: int, skipped: Collection[int], per_mailbox: int, limit: int
    ) -> list[Message]:
        """The oldest messages of each mailbox that is after `after` and is not `skipped`.

        They come in the order of their mailboxes. A failed machine's mailbox gives only its oldest
        message for a failed machine. The list ends early once it holds 16 MiB.
        """


class StoreReports(Protocol):
    """Queries that change nothing. A new listing or figure goes here."""

    async def counts(self, namespace: int, state: str | None = None) -> list[Count]:
        """The number of machines in each group and state, in any order and without zeros."""

    async def scan(
        self, namespace: int, start: ScanPosition, limit: int, *, descending: bool = False
    ) -> list[Record]:
        """The machines after `start`, or before it if `descending`, by rank and then by id."""

    async def failure_groups(self, namespace: int, limit: int) -> list[FailureGroup]:
        """Groups the failed machines. It looks at no more than `limit` machines."""

    async def latest(
        self, namespace: int, condition: Condition, groups: Sequence[str], limit: int
    ) -> list[Change]:
        """For each group, the `limit` machines in this condition that changed last, in any order.

        A machine is delayed if it has more than two events, a timer and no holder.
        """

    async def excerpts(
        self, ids: Sequence[int], first: int, last: int, max_bytes: int
    ) -> list[tuple[int, int, bytes]]:
        """The machine id, event id and the beginning of the body of some events, in that order.

        Those are the first `first` and the last `last` of each machine.
        """

    async def key_counts(self, namespace: int, start: ScanPosition, limit: int) -> list[KeyCount]:
        """Counts the machines that `scan` returns. Those without a fairness key have the key ""."""

    async def referenced(self, namespace: int, reference: str, after: int, limit: int) -> list[int]:
        """The ids above `after` of the machines whose label has the reference, lowest first."""

    async def reference_counts(
        self, namespace: int, reference: str, after: int, limit: int
    ) -> tuple[list[Count], int]:
        """Counts the machines that `referenced` returns. Also gives the last id, or `after`."""

    async def occupants(self, namespace: int, gate: str, limit: int) -> tuple[int, list[int]]:
        """How many machines occupy the gate, and the lowest `limit` of their ids."""

    async def first_in_order(self, namespace: int, ordering_key: str) -> int | None:
        """The id of the machine that holds back all others with this ordering key."""

    async def outdated(self, namespace: int, versions: Mapping[int, int]) -> list[int]:
        """The ids of those machines that no longer have the version given, or do not exist."""

    async def holders(self, namespace: int, state: str) -> list[tuple[int, str]]:
        """The id and holder of each held machine, in a state in which none has ended."""

    async def rule_usage(
        self, namespace: int, now: int, groups: Collection[str] | None = None
    ) -> dict[str, RuleUsage]:
        """The rule of each of these groups, or of all, that has one, and how much of it is used."""

    async def events(
        self, namespace: int, machine_id: int, after: int, limit: int, max_bytes: int
    ) -> list[tuple[int, bytes]]:
        """The id and body of the first events after `after`, until they exceed `max_bytes`."""

    async def events_at(
        self, namespace: int, machine_id: int, ids: Sequence[int]
    ) -> list[tuple[int, bytes]]:
        """The id and body of each of these events that exists, in the order of their ids."""

    async def tags(self, namespace: int, machine_id: int, limit: int) -> list[str]:
        """Up to `limit` of the machine's tags, in any order."""

    async def follow(self, namespace: int, after: int | None, limit: int, max_bytes: int) -> Page:
        """The events after a position, or no events and the latest position for None.

        No event ever appears at or before a position that was returned. The page ends with the
        event that exceeds `max_bytes`. A page may be empty although more events follow. The end is
        reached only when the page's position is still `after`.
        """

    async def size(self) -> int:
        """The bytes that the store takes on disk."""


class StoreMaintenance(Protocol):
    """Cleaning up. Each operation is safe to repeat, on any number of nodes at once."""

    async def ended(
        self, namespace: int, cutoffs: Mapping[str, int], limit: int
    ) -> list[tuple[int, int]]:
        """Machines that have ended, with no failure or timer, before the cutoff of their group.

        Returns each one's id and that cutoff.
        """

    async def checkpoints(self, namespace: int, groups: Sequence[str]) -> list[Checkpoint]:
        """The oldest checkpoint of each group that still has events before it."""

    async def trim(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Removes each machine's events before its checkpoint."""

    async def release_names(self, namespace: int, names: Sequence[Name]) -> None:
        """Frees those of the names whose machine is missing, as it can be in a damaged store."""

    async def forget_keys(self, now: int, limit: int) -> int:
        """Removes up to `limit` kept keys of any namespace whose time is up. Returns how many."""

    async def keep_until_repair(self, message: int) -> None:
        """Makes a message for a failed machine an ordinary one, which keeps its place in line."""

    async def backdate_entries(self) -> None:
        """Moves entries that are dated in the future to the present, so that rates go on."""


class Bars(Protocol):
    """A bar lists machines that get no holder while its owner's label has the state `BARRING`.

    The owner is a machine of any namespace. Commits check this, as they do rules. Each operation is
    safe to repeat.
    """

    async def add(self, namespace: int, owner: int, ids: Sequence[int]) -> None:
        """Adds machines to the owner's bar. They must all be of one namespace."""

    async def remove(self, owner: int, ids: Sequence[int]) -> None: ...

    async def drop(self, owner: int, limit: int) -> None:
        """Removes up to `limit` machines from the bar, and the bar itself once it is empty."""

    async def owners(self) -> list[int]:
        """The owner of each bar, whether it is in force or not."""

    async def barred(self, namespace: int, ids: Sequence[int]) -> dict[int, int]:
        """Those of the machines that are barred now, each with the newest owner that bars it."""

    async def enforce(self, namespace: int) -> None:
        """Returns once no commit is under way that began before the present bars were in force."""


class Cluster(Protocol):
    """The nodes that share the store."""

    async def nodes(self) -> Collection[str]:
        """The nodes that are not known to be gone."""

    async def exchange_status(self, own: bytes) -> dict[str, bytes]:
        """Stores this node's status for the others, and returns the latest of each live node."""
