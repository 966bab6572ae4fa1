"""All that a stopped store holds, in the form in which another can take it over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# Told the phase, "copying" or "verifying", and how many more rows have passed it.
Progress = Callable[[str, int], None]


class Table(NamedTuple):
    name: str
    columns: Sequence[str]
    size: int
    rows: Iterator[Sequence[Any]]


class Dump(NamedTuple):
    tables: Sequence[Table]
    # By table, the highest id or position that was ever handed out, whether or not it is stored.
    last_ids: Mapping[str, int]
