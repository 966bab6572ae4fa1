"""RFC 3339 to and from Unix milliseconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

LAST_MS = 253_402_300_799_999  # the end of the year 9999

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d):([0-5]\d|60)(?:\.(\d+))?(Z|[+-]\d\d:[0-5]\d)",
    re.I | re.ASCII,
)


def parse_time(text: str) -> int:
    """Rounds up, so that a deadline is never early. Raises `ValueError`."""
    if match := _RFC_3339.fullmatch(text):
        minute, seconds, fraction, offset = match.groups("")
        milliseconds = int(fraction[:3].ljust(3, "0")) + bool(fraction[3:].strip("0"))
        with suppress(ValueError):  # no such day, hour or offset
            start = (datetime.fromisoformat((minute + offset).upper()) - _EPOCH) // _MILLISECOND
            return start + int(seconds) * 1000 + milliseconds
    raise ValueError(f"{text[:64]!r} is not an RFC 3339 time such as 2030-01-31T09:00:00Z")


def format_time(milliseconds: int) -> str:
    time = _EPOCH + min(max(milliseconds, 0), LAST_MS) * _MILLISECOND
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
