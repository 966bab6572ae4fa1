"""The machines in memory: those at work, and as many recent ones as fit the budget."""

from collections import OrderedDict

from machinery.engine.machine import Machine


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self._machines: OrderedDict[int, Machine] = OrderedDict()
        self._max_bytes = max_bytes
        self._bytes = 0
        self.get = self._machines.get

    def add(self, machine: Machine) -> None:
        self._machines[machine.id] = machine
        self._bytes += machine.weight

    def grow(self, machine: Machine, size: int) -> None:
        """Notes that the machine has just taken a step that added `size` bytes."""
        self._machines.move_to_end(machine.id)
        machine.weight += size
        self._bytes += size

    def remove(self, machine: Machine) -> None:
        del self._machines[machine.id]
        self._bytes -= machine.weight

    def trim(self) -> None:
        for _ in range(len(self._machines)):
            if self._bytes <= self._max_bytes:
                break
            _, oldest = self._machines.popitem(last=False)
            if oldest.owner is None:
                self._bytes -= oldest.weight
            else:
                self._machines[oldest.id] = oldest
