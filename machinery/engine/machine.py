"""A machine as the engine holds it in memory, and a request for one of its steps."""

from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from machinery.core.errors import MachineryError
from machinery.core.steps import Call, Label, Repair, Timeout
from machinery.store.interface import Record

# The label of a machine that does not exist, or no longer does.
GONE = Label("", "", ended=True)

# What a small machine's objects take beside the bytes of its events.
_OVERHEAD_BYTES = 1000


class Destroy(Struct, frozen=True):
    """Deletes the machine without asking its processor."""


class Request(Struct, gc=False):
    """`done` is called once, with `response` or `error` set, when the answer is durable."""

    machine_id: int
    stimulus: Call | Timeout | Repair | Destroy
    done: Callable[["Request"], None]
    context: Any = None
    response: Any = None
    error: MachineryError | None = None


class Machine(Record):
    """The record includes steps that are staged and not yet committed."""

    stored_label: Label
    memory: Any
    weight: int = _OVERHEAD_BYTES
    # The batch that holds its staged steps, or the request that is being decided.
    owner: object = None
    # The memory no longer matches the record, so the machine is to be loaded again.
    spent: bool = False
    waiting: deque[Request] | None = None

    @classmethod
    def of(cls, record: Record, memory: Any, history_bytes: int) -> "Machine":
        return cls(
            record.id,
            record.last_event,
            record.changed_at,
            record.timer,
            record.failure,
            record.label,
            record.label,
            memory,
            _OVERHEAD_BYTES + history_bytes,
        )

    def retake(self, request: Request) -> None:
        """Drops what was decided for the request. It comes first once the machine is reloaded."""
        request.response = request.error = None
        self.spent = True
        self.waiting = self.waiting or deque()
        self.waiting.appendleft(request)

    def fail(self, reason: str, now: int) -> None:
        """Fails the machine against its processor's will."""
        self.failure = reason
        self.timer = None
        self.changed_at = now
        self.label = Label(self.label.group, "failed")
