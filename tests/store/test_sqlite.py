"""What is particular to the SQLite file: whose it is, how it is synced, and how it is read."""

import asyncio
import os
from contextlib import closing

import apsw
import pytest

from machinery.core.errors import CannotStart, Unavailable
from machinery.core.steps import Snapshot
from machinery.store.records import GONE, MAX_INTEGER, ReadyQuery
from machinery.store.sqlite import SqliteStore
from machinery.store.sqlite.file import APPLICATION_ID, MIGRATIONS, open_file
from machinery.store.sqlite.ids import Ids
from tests.store.records import NOW, changes, owner, record

TINY_TABLES = ("json_each", "sqlite_sequence")


def database_of(*statements):
    def make(path):
        with closing(apsw.Connection(str(path))) as connection:
            connection.execute(";".join(statements)).fetchall()

    return make


FOREIGN = {
    "text": lambda path: path.write_text("milk, eggs\n" * 100),
    "one byte": lambda path: path.write_text("\n"),
    "tables": database_of("CREATE TABLE orders (id)"),
    "tables in WAL mode": database_of("PRAGMA journal_mode = WAL", "CREATE TABLE orders (id)"),
    "another application": database_of("PRAGMA application_id = 7"),
    "a version": database_of("PRAGMA user_version = 1"),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_file_that_is_not_ours_is_left_untouched_with_nothing_beside_it(tmp_path, kind):
    FOREIGN[kind](path := tmp_path / "theirs.db")
    before = contents(tmp_path)
    with pytest.raises(CannotStart, match=r"theirs\.db is not a Machinery database"):
        SqliteStore(path)
    assert contents(tmp_path) == before


def test_a_foreign_database_whose_tables_are_all_in_its_log_is_recognised(tmp_path):
    with closing(apsw.Connection(str(path := tmp_path / "theirs.db"))) as theirs:
        theirs.execute("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)").fetchall()
        with pytest.raises(CannotStart, match="is not a Machinery database"):
            SqliteStore(path)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_no_file_is_refused(tmp_path, make):
    make(tmp_path / "thing")
    with pytest.raises(CannotStart, match="thing is not a Machinery database"):
        SqliteStore(tmp_path / "thing")


def test_a_newer_schema_is_left_untouched(tmp_path):
    with open_file(path := tmp_path / "newer.db") as (writer, _):
        writer.pragma("user_version", len(MIGRATIONS) + 1)
    before = contents(tmp_path)
    with pytest.raises(CannotStart, match="run a newer release"):
        SqliteStore(path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["plain.db", "odd ?#%41 näme.db", ":memory:"])
def test_a_file_is_private_logged_ahead_and_fully_synced_on_every_opening(tmp_path, name):
    for _ in range(2):
        with open_file(tmp_path / name) as (writer, _):
            pragmas = ("journal_mode", "synchronous", "fullfsync", "user_version")
            assert [writer.pragma(each) for each in pragmas] == ["wal", 2, 1, len(MIGRATIONS)]
    assert (tmp_path / name).stat().st_mode & 0o077 == 0


async def test_every_read_seeks_in_an_index_and_sorts_nothing(tmp_path, monkeypatch):
    statements = {}

    def trace(cursor, sql, parameters):
        statements[sql] = parameters
        return True

    monkeypatch.setattr(apsw, "connection_hooks", [lambda each: each.set_exec_trace(trace)])
    store = SqliteStore(path := tmp_path / "plans.db")
    space = await store.namespace("test")
    snapshots = {1: Snapshot(1, "v", b"")}
    await store.commit(
        space, changes(record(1, 2), events=[(1, 1, b""), (1, 2, b"")], snapshots=snapshots)
    )
    statements.clear()
    await store.load(space, [1, 2])
    await store.describe(space, [1])
    await owner(store, space, "tag")
    await store.reports.events(space, 1, 0, 1, 100)
    await store.reports.follow(space, 0, 10, 100)
    await store.timers(space, NOW, 10)
    await store.take(space, [ReadyQuery("group", "state", (0, 0), MAX_INTEGER, 10)])
    await store.take(space, [ReadyQuery("group", "state", (0, 0), MAX_INTEGER, 10, True)])
    await store.reports.holders(space, "state")
    await store.commit(space, changes(record(1, 1, version=2, label=GONE)))
    wanted = {sql: values for sql, values in statements.items() if "WHERE" in sql}
    await store.close()

    assert len(wanted) >= 14
    with closing(apsw.Connection(str(path))) as connection:
        for sql, parameters in wanted.items():
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {sql}", parameters):
                assert "TEMP B-TREE" not in step, sql
                if step.startswith("SCAN") and "(subquery-" not in step:  # which has its own steps
                    assert step.split()[1] in (*TINY_TABLES, "CONSTANT"), sql
                assert not step.endswith("(namespace=?)"), sql


def test_an_upgrade_counts_the_machines_whose_group_and_state_are_empty(tmp_path):
    database_of(
        MIGRATIONS[0].read_text(),
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1",
        "INSERT INTO namespaces VALUES (1, 'test')",
        "INSERT INTO machines (id, namespace, version, last_event, changed_at, label_group, state,"
        " rank, holder, ended, gate_limit) VALUES (1, 1, 1, 0, 0, '', '', 0, 'holder', 0, 1)",
    )(tmp_path / "old.db")
    with open_file(tmp_path / "old.db") as (_, reader):
        assert reader.execute("SELECT * FROM counts").fetchall() == [(1, "", "", 1, 1)]


async def test_a_failed_reservation_of_ids_fails_those_who_wait_for_it_and_nobody_later():
    faults = [Unavailable("the disk is full")]

    async def reserve(count):
        if faults:
            raise faults.pop()
        return range(1, 1 + count)

    ids = Ids(reserve)
    asked = [asyncio.create_task(ids.allocate(1)) for _ in range(3)]
    await asyncio.sleep(0)
    asked[0].cancel()
    answers = await asyncio.gather(*asked, return_exceptions=True)
    assert [type(it) for it in answers] == [asyncio.CancelledError, Unavailable, Unavailable]
    assert list(await ids.allocate(2)) == [1, 2]


async def test_ids_that_are_given_back_are_no_longer_handed_out():
    blocks = [range(1, 10), range(20, 30)]

    async def reserve(count):
        return blocks.pop(0)

    ids = Ids(reserve)
    taken = await ids.allocate(1), ids.take_unused(), await ids.allocate(1)
    assert taken == (range(1, 2), range(2, 10), range(20, 21))
