"""Copies the write-ahead log into the database file while commits mostly go on.

SQLite calls this a checkpoint. The log can start over only when all of it has been copied, which
never happens while the writer is busy. So a thread copies most of it, and the writer then copies
what it has added meanwhile. Nor can the log start over while a read uses it, so once it is large,
the writer also waits for short reads to end. Beside longer reads the log grows.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic, sleep

import apsw

_BEGIN_AT_PAGES = 2048
# From this size on, the writer waits for the copy, however slow the disk is, and for short reads.
_MOST_PAGES = 12_288
# Only long reads, such as a backup's, let the log get this far. Each try at copying it then walks
# through all of it, so the tries get a small share of the time, and the writer more leeway.
_LONG_PAGES, _LONG_SHARE = 32_768, 0.1
_READ_WAIT_SECONDS, _READ_POLL_SECONDS = 0.1, 0.001


class WalCopier:
    def __init__(self, writer: apsw.Connection, own: apsw.Connection, descriptor: int) -> None:
        """`descriptor` is the database file's."""
        self._own = own
        own.set_busy_timeout(0)  # `_wait_for_reads` does its own waiting.
        self._descriptor = descriptor
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="machinery-checkpoint")
        self._copying: Future[None] | None = None
        self._wait_at_pages, self._no_copy_before = _MOST_PAGES, 0.0
        self._copied_pages, self._no_read_wait_before = 0, 0.0
        writer.set_wal_hook(self._committed)

    def close(self) -> None:
        self._thread.shutdown()

    def _committed(self, writer: apsw.Connection, _name: str, pages: int) -> int:
        if self._copying is None:
            is_long = pages >= _LONG_PAGES
            if pages >= _BEGIN_AT_PAGES and not (is_long and monotonic() < self._no_copy_before):
                self._wait_at_pages = _MOST_PAGES + pages * is_long
                self._copying = self._thread.submit(self._copy)
        elif self._copying.done() or pages >= self._wait_at_pages:
            copying, self._copying = self._copying, None
            with suppress(apsw.Error, OSError):  # the commit stands, and the next one tries again
                copying.result()
                began = monotonic()
                _, copied_pages = writer.wal_checkpoint()
                self._no_copy_before = began + (monotonic() - began) / _LONG_SHARE
                # A long read keeps the copy from advancing at all, and is not worth waiting for.
                if pages >= _MOST_PAGES and copied_pages != self._copied_pages:
                    self._wait_for_reads()
                self._copied_pages = copied_pages
        return apsw.SQLITE_OK

    def _copy(self) -> None:
        self._own.wal_checkpoint()
        os.fsync(self._descriptor)  # SQLite would leave this to whoever copies the last page

    def _wait_for_reads(self) -> None:
        """Waits until the next commit can start the log over, or until the time is up.

        It tries again and again, because SQLite's busy handler would wait for one reader's slot,
        which a series of reads can keep occupied. Waits that fail get a small share of the time.
        """
        if (began := monotonic()) < self._no_read_wait_before:
            return
        while monotonic() < began + _READ_WAIT_SECONDS:
            with suppress(apsw.BusyError):
                self._own.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_RESTART)
                return
            sleep(_READ_POLL_SECONDS)
        self._no_read_wait_before = began + _READ_WAIT_SECONDS / _LONG_SHARE
