"""Waits for a condition, so that no test depends on how fast the machine is."""

import time

PATIENCE_SECONDS = 30


def eventually(probe, seconds=PATIENCE_SECONDS):
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s: {probe}"
        time.sleep(0.01)
    return value


def now_ms():
    return time.time_ns() // 1_000_000
