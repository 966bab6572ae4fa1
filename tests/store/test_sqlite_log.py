"""SQLite's write-ahead log stays small beside reads, and a long read does not hold writes up."""

import asyncio
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from machinery.store.sqlite import SqliteStore, wal
from machinery.store.sqlite.file import read_only
from tests.store.records import changes, record

MIB = 2**20
OPEN_READ = "BEGIN; SELECT count(*) FROM machines"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "busy.db"


@pytest.fixture
def clock(monkeypatch):
    """The copier's time, which passes only when it sleeps or the test moves it."""
    clock = SimpleNamespace(now=0, slept=0)

    def sleep(seconds):
        clock.slept += seconds

    monkeypatch.setattr(wal, "sleep", sleep)
    monkeypatch.setattr(wal, "monotonic", lambda: clock.now + clock.slept)
    return clock


async def write(store, path, machines):
    """Commits a MiB for each machine, and returns the size of the log after each commit."""
    space, sizes = await store.namespace("test"), []
    for machine in machines:
        await store.commit(space, changes(record(machine, 1), events=[(machine, 1, bytes(MIB))]))
        sizes.append(path.with_suffix(".db-wal").stat().st_size)
    return sizes


async def test_the_log_starts_over_beside_the_stores_own_reads(path):
    store = SqliteStore(path)
    space = await store.namespace("test")
    history = [(1, number, b"x" * 200) for number in range(1, 5001)]
    await store.commit(space, changes(record(1, len(history)), events=history))
    writing, reads = asyncio.create_task(write(store, path, range(2, 250))), 0
    while not writing.done():
        assert len(await store.reports.events(space, 1, 0, len(history), 2**30)) == len(history)
        reads += 1
        await asyncio.sleep(0)
    sizes = await writing
    await store.close()
    assert reads >= len(sizes)
    assert max(sizes) < 128 * MIB


async def test_the_log_starts_over_although_a_short_read_is_always_open(path, monkeypatch):
    # The reads then count as short, however long a busy machine lets their thread oversleep.
    monkeypatch.setattr(wal, "_READ_WAIT_SECONDS", 10)
    store = SqliteStore(path)
    writing = asyncio.create_task(write(store, path, range(1, 200)))

    def read():
        with closing(read_only(path)) as reader:
            while not writing.done():
                reader.execute(OPEN_READ).fetchall()
                time.sleep(0.01)  # This is how long the read takes.
                reader.execute("ROLLBACK")

    sizes, _ = await asyncio.gather(writing, asyncio.to_thread(read))
    await store.close()
    assert max(sizes) < 128 * MIB


async def test_writes_wait_for_a_long_read_once_at_most_and_the_log_shrinks_after_it(path, clock):
    store, sizes = SqliteStore(path), []
    with closing(read_only(path)) as reader:
        reader.execute(OPEN_READ).fetchall()
        for machine in range(1, 150):
            sizes += await write(store, path, [machine])
            clock.now += 1
    after = await write(store, path, range(150, 220))
    await store.close()
    assert clock.slept < 0.11
    assert after[-1] <= 64 * MIB < 128 * MIB < sizes[-1]


async def test_writes_seldom_wait_for_reads_that_each_outlast_the_wait(path, clock):
    store = SqliteStore(path)
    with closing(read_only(path)) as older, closing(read_only(path)) as newer:
        older.execute(OPEN_READ).fetchall()
        for machine in range(1, 100):
            await write(store, path, [machine])
            newer.execute(OPEN_READ).fetchall()
            older.execute("ROLLBACK")
            older, newer = newer, older
    await store.close()
    assert clock.slept == pytest.approx(0.1, abs=0.01)
