"""Attaches `py-spy record` to one process for the length of a timed window."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import BenchmarkError


@dataclass(frozen=True)
class Profiler:
    role: str
    output: Path
    options: tuple[str, ...] = ()

    @contextmanager
    def attached(self, pid: int) -> Iterator[None]:
        program = shutil.which("py-spy")
        if program is None:
            raise BenchmarkError("py-spy is not on the PATH: pip install py-spy")
        command = [program, "record", "--pid", str(pid), "--output", self.output, *self.options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
            try:
                if not any("Sampling" in line for line in spy.stdout):
                    raise BenchmarkError("py-spy could not attach; it may need root")
                yield
            finally:
                spy.send_signal(signal.SIGINT)
                spy.communicate()
        print(f"profile: {self.output}", file=sys.stderr)
