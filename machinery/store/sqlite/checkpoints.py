"""Copies the log into the database file without stopping commits for most of that time.

The log can start over only when all of it has been copied, which never happens beside a busy
writer. So a thread does the bulk, and the writer only what it has itself added meanwhile.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import apsw

_BEGIN_AT_PAGES = 2048
# The writer waits for the copy here, which bounds the log however slow the disk is.
_MOST_PAGES = 12_288


class Checkpoints:
    def __init__(self, writer: apsw.Connection, own: apsw.Connection, descriptor: int) -> None:
        """`descriptor` is the database file's."""
        self._own = own
        self._descriptor = descriptor
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="machinery-checkpoint")
        self._copying: Future[None] | None = None
        writer.set_wal_hook(self._committed)

    def close(self) -> None:
        self._thread.shutdown()

    def _committed(self, writer: apsw.Connection, _name: str, pages: int) -> int:
        if self._copying is None:
            if pages >= _BEGIN_AT_PAGES:
                self._copying = self._thread.submit(self._copy)
        elif self._copying.done() or pages >= _MOST_PAGES:
            copying, self._copying = self._copying, None
            with suppress(apsw.Error, OSError):  # the commit stands, and the next one tries again
                copying.result()
                writer.wal_checkpoint()
        return apsw.SQLITE_OK

    def _copy(self) -> None:
        self._own.wal_checkpoint()
        os.fsync(self._descriptor)  # SQLite would leave this to whoever copies the last page
