"""What the benchmark needs of a system: a client, a worker, and a count from its store."""

from collections.abc import Callable
from typing import Any

Endpoint = dict[str, Any]
Variables = dict[str, Any]


class Client:
    """A blocking client makes the two submit methods plain functions, and is run on threads."""

    async def connect(self, endpoint: Endpoint, in_flight: int) -> None:
        raise NotImplementedError

    def submit(self, job_type: str, variables: Variables, **options: Any) -> Any:
        raise NotImplementedError

    def submit_many(self, job_type: str, jobs: list[Variables], **options: Any) -> Any:
        raise NotImplementedError


class Worker:
    """Its handler passes each job's decoded variables to `note`, and does nothing else."""

    def __init__(self, note: Callable[[Variables], None]) -> None:
        self.note = note

    async def connect(self, endpoint: Endpoint) -> None:
        """Does all the starting up that is possible without taking a job."""
        raise NotImplementedError

    async def subscribe(self, types: list[str]) -> None:
        raise NotImplementedError

    async def flush(self) -> None:
        """Says that no job will follow, so that completions need not wait for a batch to fill."""


class Store:
    async def connect(self, endpoint: Endpoint) -> None:
        """Runs before any client or worker connects, so it may create a schema."""
        raise NotImplementedError

    async def completed(self) -> int:
        """Counts the jobs whose completion is durable."""
        raise NotImplementedError

    async def size(self) -> int:
        """The bytes that the store takes, without its log."""
        raise NotImplementedError

    async def prepare_backlog(self) -> None:
        """Does the upkeep that the store would have done, had the backlog grown slowly."""
