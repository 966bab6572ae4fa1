"""The worker processes of a run, and what their handlers have seen between them."""

import time

from benchmarks import BenchmarkError
from benchmarks.child import Child

# Each worker has threads. With hundreds of workers in a process, the run measures only their
# fight for its GIL.
WORKERS_PER_PROCESS = 25
_POLL_S = 0.02


def shares(workers: int) -> list[int]:
    """How many workers each process gets."""
    return [min(WORKERS_PER_PROCESS, left) for left in range(workers, 0, -WORKERS_PER_PROCESS)]


class Crew:
    def __init__(self, processes: list[Child]) -> None:
        self._processes = processes
        self.pids = [process.pid for process in processes]

    def subscribe(self, types: list[str]) -> None:
        for process in self._processes:
            process.call("subscribe", types=types)

    def await_handled(self, count: int, patience_s: float) -> None:
        """Raises if fewer than `count` jobs have been seen, and none for `patience_s`."""
        seen, progressed = 0, time.monotonic()
        while (now_seen := self._handled(count, patience_s)) < count:
            if now_seen > seen:
                seen, progressed = now_seen, time.monotonic()
            elif time.monotonic() - progressed > patience_s:
                raise BenchmarkError(f"handlers saw {seen} of {count} jobs")

    def flush(self) -> None:
        for process in self._processes:
            process.call("flush")

    def verify(self, count: int) -> None:
        seen = {n for process in self._processes for n in process.call("numbers")}
        if wrong := seen.symmetric_difference(range(count)):
            raise BenchmarkError(f"jobs that never ran or were never sent: {sorted(wrong)[:10]}")

    def start_times(self) -> dict[int, float]:
        """When each job's handler started, by the job's number."""
        return dict(pair for process in self._processes for pair in process.call("start_times"))

    def _handled(self, goal: int, patience_s: float) -> int:
        # One process can tell when the goal is reached. Several have to be asked in turn.
        if len(self._processes) == 1:
            return self._processes[0].call("handled", goal=goal, wait_s=patience_s)
        time.sleep(_POLL_S)
        return sum(process.call("handled", goal=0, wait_s=0) for process in self._processes)
