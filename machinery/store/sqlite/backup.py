"""Copies the file as it was at one moment, while a server may go on writing.

The copy is one read, beside which commits go on. The log cannot start over during a read, so
nothing slow is done within it, and it is given up before the log outgrows its limit or the disk.
The target appears whole, synced and private to its owner, or not at all.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import apsw

from machinery.core.errors import Refused, Unavailable
from machinery.store.sqlite.file import read_only

_PAGES_AT_ONCE = 1024
_SPARE_DISK_BYTES = 64 * 2**20
_SIDE_FILES = ("-wal", "-shm", ".lock")


def back_up(
    source: Path, target: Path, *, replace: bool, max_log_bytes: int, advance: Callable[[int], None]
) -> None:
    """`advance` gets the bytes copied. Raises `CannotStart`, `Refused` or `Unavailable`."""
    try:
        with closing(read_only(source)) as reader:
            _check_target(source.resolve(), target, replace)
            descriptor, name = tempfile.mkstemp(".partial", f".{target.name}.", target.parent)
            partial = Path(name)
            try:
                _copy(reader, partial, max_log_bytes, advance)
                os.fsync(descriptor)
                _publish(partial, target, replace)
            finally:
                os.close(descriptor)
                for suffix in ("", "-journal", *_SIDE_FILES):
                    Path(name + suffix).unlink(missing_ok=True)
    except (apsw.Error, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unavailable(f"cannot back up {source} to {target}: {reason}") from None


def _check_target(source: Path, target: Path, replace: bool) -> None:
    if str(target.resolve()) in [f"{source}{suffix}" for suffix in ("", *_SIDE_FILES)]:
        raise Refused(f"{target} is part of the store itself")
    if Path(f"{target}-wal").exists():  # SQLite would apply that log to the copy
        raise Refused(f"{target}-wal exists, so {target} is a store that may be in use")
    if not replace and os.path.lexists(target):
        raise _exists(target)


def _copy(
    reader: apsw.Connection, partial: Path, max_log_bytes: int, advance: Callable[[int], None]
) -> None:
    log = Path(reader.filename_wal)
    with closing(apsw.Connection(str(partial))) as copy:
        copy.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        page_bytes, most_bytes = reader.pragma("page_size"), _size(log) + max_log_bytes
        # Without a transaction of its own, the copy would begin anew after each commit.
        reader.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
        with copy.backup("main", reader, "main") as backup:
            while not backup.step(_PAGES_AT_ONCE):
                advance(_PAGES_AT_ONCE * page_bytes)
                if _size(log) > most_bytes:
                    raise Unavailable(
                        f"gave up, as the store's log grew by over {max_log_bytes // 2**20} MiB;"
                        " back up to a faster disk or at a quieter time, or raise --max-log-mib"
                    )
                if shutil.disk_usage(log.parent).free < _SPARE_DISK_BYTES:
                    raise Unavailable("gave up, as the store's disk is nearly full")
        reader.execute("ROLLBACK")
    with closing(apsw.Connection(str(partial))) as copy:
        copy.pragma("journal_mode", "delete")  # so that reading it leaves no files beside it
        if (verdict := copy.execute("PRAGMA quick_check(1)").get) != "ok":
            raise Refused(f"the store is damaged, so no backup was made: {verdict}")


def _publish(partial: Path, target: Path, replace: bool) -> None:
    try:
        if not replace:
            target.hardlink_to(partial)  # unlike a rename, it fails if the name has been taken
    except OSError:  # or the file system has no links
        if os.path.lexists(target):
            raise _exists(target) from None
        replace = True
    if replace:
        partial.replace(target)
    directory = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _exists(target: Path) -> Refused:
    return Refused(f"{target} exists; choose another name, or add --force to replace it")
