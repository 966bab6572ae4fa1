"""The event loop of all sandboxes, on a thread that lasts as long as the process.

`grpc.aio` has one poller for a whole process and wakes every loop that ever used it, so a loop for
each sandbox would flood the log.
"""

import asyncio
import logging
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def spawn(work: Coroutine[Any, Any, T]) -> Future[T]:
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            _loop.set_debug(False)
            logging.getLogger("asyncio").addFilter(_is_no_lost_wakeup)
            threading.Thread(
                target=_loop.run_forever, name="machinery-sandbox", daemon=True
            ).start()
    return asyncio.run_coroutine_threadsafe(work, _loop)


def _is_no_lost_wakeup(record: logging.LogRecord) -> bool:
    """If the application uses `grpc.aio` too, two loops race harmlessly for each wake-up."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, BlockingIOError) and "PollerCompletionQueue" in str(record.msg))
