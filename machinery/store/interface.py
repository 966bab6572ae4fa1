"""What the engine asks of a database. Each operation is atomic and knows nothing about jobs.

Reads see only what is durable. Any operation raises `Unavailable` while the database is away.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from machinery.core.steps import History, Label, Snapshot

MAX_INTEGER = 2**63 - 1

# A place among the machines of one group and state: a rank and a machine id.
Position = tuple[int, int]


class Record(Struct, gc=False):
    """All that is stored about a machine beside its events and tags."""

    id: int
    last_event: int
    changed_at: int
    timer: int | None
    failure: str | None
    label: Label


class Changes(NamedTuple):
    """The steps of one commit, applied in the order of these fields."""

    written: Sequence[Record]
    events: Sequence[tuple[int, int, bytes]]  # machine id, event id, body
    tags: Sequence[tuple[str, int]]  # tag, machine id
    snapshots: Mapping[int, Snapshot | None]  # by machine id; None drops the stored one
    destroyed: Sequence[int]


class Want(NamedTuple):
    """Up to `limit` machines of a group and state, behind `after` and below the rank `end`."""

    group: str
    state: str
    after: Position
    end: int
    limit: int


class Page(NamedTuple):
    """Events of a namespace, and the position behind which the next page begins."""

    events: list[tuple[int, int, int, bytes]]  # position, machine id, event id, body
    position: int


class TagsTaken(Exception):
    """Nothing was committed, because these tags of the commit have an owner already."""

    def __init__(self, owners: dict[str, Record]) -> None:
        self.owners = owners


class Store(Protocol):
    async def namespace(self, name: str) -> int:
        """The number under which the namespace is stored. Creates it if it is new."""

    async def allocate_ids(self, count: int) -> Sequence[int]:
        """Machine ids that were never handed out before, in rising order."""

    async def commit(self, namespace: int, changes: Changes) -> None:
        """Makes all of the changes durable, or none. No tag may occur twice among them.

        Raises `TagsTaken`, `Unavailable` or `OutcomeUnknown`.
        """

    async def load(self, namespace: int, ids: Sequence[int]) -> list[tuple[Record, History]]:
        """Those of the machines that exist."""

    async def describe(self, namespace: int, machine_id: int) -> Record | None: ...

    async def resolve(self, namespace: int, tag: str) -> int | None:
        """The id of the machine that has the tag."""

    async def events(
        self, namespace: int, machine_id: int, after: int, last: int, max_bytes: int
    ) -> list[bytes]:
        """The bodies behind event `after` up to event `last`, until they exceed `max_bytes`."""

    async def follow(self, namespace: int, after: int | None, limit: int, max_bytes: int) -> Page:
        """The events behind a position, or no events and the latest position for None.

        Positions rise in the order of commits. The page ends with the event that exceeds
        `max_bytes`. It may be empty while more follows; only one that stays at `after` is the end.
        """

    async def timers(self, namespace: int, limit: int) -> list[tuple[int, int]]:
        """The earliest timers, each as its deadline and its machine's id."""

    async def take(self, namespace: int, wants: Sequence[Want]) -> list[list[Position]]:
        """For each want, the first machines that meet it, for the caller to work on next."""

    async def holders(self, namespace: int, state: str) -> list[tuple[int, str]]:
        """The id and holder of each machine in this state that has a holder."""

    async def close(self) -> None: ...
