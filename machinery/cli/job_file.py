"""Reads a JSON Lines file of variables, in bounded memory and with every number as written.

The whole input is checked and copied aside before any of it is used. So a pipe works, and a file
that changes meanwhile cannot bring in a line that was not checked.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import IO, NamedTuple, cast

from msgspec import Raw

from machinery.cli import values

_LONGEST_LINE = 64 * 1024 * 1024
_BATCH_JOBS, _BATCH_BYTES = 1000, 256 * 1024
_NOT_NESTING = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]+')


class Line(NamedTuple):
    measure: int
    number: int
    variables: Raw


class BadLine(Exception):
    def __init__(self, number: int, reason: object) -> None:
        super().__init__(f"line {number}: {reason}")


class JobFile:
    """`largest` and `deepest` are the lines most likely to exceed a server's limits."""

    def __init__(self, source: IO[bytes], spool: IO[bytes], tick: Callable[[], None]):
        """Raises `BadLine`."""
        self.jobs = 0
        self.largest = self.deepest = Line(0, 0, Raw(b"{}"))
        self._spool = spool
        for number, text in _lines(source):
            try:
                variables = values.read_object(text)
            except ValueError as error:
                raise BadLine(number, f"{error} on each line") from None
            self._keep(number, variables)
            tick()

    def batches(self) -> Iterator[list[Raw]]:
        """The same input is always cut in the same places."""
        self._spool.seek(0)
        batch: list[Raw] = []
        size = 0
        for line in self._spool:
            if batch and (len(batch) == _BATCH_JOBS or size + len(line) > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(Raw(line[:-1]))
            size += len(line)
        if batch:
            yield batch

    def _keep(self, number: int, variables: Raw) -> None:
        data = bytes(variables)
        self._spool.write(data + b"\n")
        self.jobs += 1
        if len(data) > self.largest.measure:
            self.largest = Line(len(data), number, variables)
        if data.count(b"{") + data.count(b"[") > self.deepest.measure:
            brackets = _NOT_NESTING.sub(b"", data)
            depth = max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets))
            if depth > self.deepest.measure:
                self.deepest = Line(depth, number, variables)


def _lines(source: IO[bytes]) -> Iterator[tuple[int, str]]:
    buffered = io.BufferedReader(cast("io.RawIOBase", source))  # to look ahead in any stream
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    # Bytes that do not decode are kept as surrogates, so that the mistake gets its line's number.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    number = 0
    with io.TextIOWrapper(buffered, encoding, errors) as text:
        try:
            for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise BadLine(number, "it is too long to be one job's variables")
                # Files that were joined bring their byte order marks along.
                if line := line.removeprefix("\ufeff").strip():
                    yield number, line
        except UnicodeError:
            raise BadLine(number + 1, f"from about here on it is not valid {encoding}") from None
