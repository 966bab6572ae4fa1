"""Log lines for people, or one JSON object a line. Users' text is logged with `%r`, never raw.

An exception's text may quote a job's variables, so a traceback gives its type and frames alone.
"""

import json
import logging
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType

from machinery.core.times import format_time

log = logging.getLogger(__name__)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')}.{int(record.msecs):03d}"
        return "\n".join([f"{time} {record.levelname:7} {_message(record)}", *_traceback(record)])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": format_time(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        if lines := _traceback(record):
            fields["traceback"] = "\n".join(lines)
        return json.dumps(fields)


def configure(level: str, form: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    sys.excepthook = _crashed


def _crashed(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    log.critical("the server has a fault and stops", exc_info=(kind, error, frames))


def _message(record: logging.LogRecord) -> str:
    message = record.getMessage()
    # asyncio goes on to print the task or the callback, with its exception and its arguments.
    if record.name == "asyncio" and record.exc_info:
        return message.partition("\n")[0].partition("(")[0]
    return message


def _traceback(record: logging.LogRecord) -> list[str]:
    return list(_lines(record.exc_info[1], set())) if record.exc_info else []


def _lines(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    """Causes come first, as Python has it."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    context = None if error.__suppress_context__ else error.__context__
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for earlier in (error.__cause__ or context, *members):
        yield from _lines(earlier, seen)
    yield "Traceback (most recent call last):"
    yield from (frame.rstrip("\n") for frame in traceback.format_tb(error.__traceback__))
    yield type(error).__qualname__
