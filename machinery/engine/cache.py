"""The machines in memory: those at work, and as many of the latest as fit the budget."""

from collections import OrderedDict
from collections.abc import Sequence

from machinery.engine.machine import Machine


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self._machines: OrderedDict[int, Machine] = OrderedDict()
        self._max_bytes = max_bytes
        # Whoever adds to a cached machine's weight adds to this too.
        self.weight = 0
        self.get = self._machines.get

    def add(self, machines: Sequence[Machine]) -> None:
        cached, weight = self._machines, 0
        for machine in machines:
            cached[machine.id] = machine
            weight += machine.weight
        self.weight += weight

    def remove(self, machine: Machine) -> None:
        del self._machines[machine.id]
        self.weight -= machine.weight

    def trim(self) -> None:
        for _ in range(len(self._machines)):
            if self.weight <= self._max_bytes:
                break
            _, oldest = self._machines.popitem(last=False)
            if oldest.owner is None:
                self.weight -= oldest.weight
            else:
                self._machines[oldest.id] = oldest
