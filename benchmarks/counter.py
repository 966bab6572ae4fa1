"""The machine whose steps are timed: each call adds one event."""

from collections.abc import Sequence

from machinery.kit import Call, Event, Machine


class Add(Call):
    amount: int


class Added(Event):
    amount: int


class Counter(Machine[int]):
    def start(self, machine_id: int, arg: bytes, now: int) -> Sequence[Event]:
        return [Added(0)]

    def call(self, total: int, call: Add, now: int) -> tuple[Sequence[Event], int]:
        return [Added(call.amount)], total + call.amount

    def apply(self, total: int | None, event: Added) -> int:
        return (total or 0) + event.amount
