"""Nothing is acknowledged before it is on disk and on the synchronous standby."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from machinery.core.errors import CannotStart, OutcomeUnknown, Unavailable
from machinery.store.postgres import migrate, restore
from machinery.store.postgres.database import Database
from machinery.store.sqlite.dump import dump_file
from machinery.store.sqlite.file import open_file
from machinery.wire.idl import extended
from tests.support.postgres import Postgres
from tests.support.waiting import eventually
from tests.system.cluster.site import Site, refusal

pytestmark = pytest.mark.needs("postgres")

# Notes the setting with which each change to these tables commits.
WATCH = """
    CREATE TABLE public.seen (name text, setting text);
    CREATE FUNCTION public.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.seen
        VALUES (TG_TABLE_NAME || ' ' || TG_OP, current_setting('synchronous_commit'));
        RETURN NULL;
    END $$;
"""
TRIGGER = """
    CREATE CONSTRAINT TRIGGER see AFTER {} ON machinery.{} INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION public.see();
"""
WATCHED = {
    "rules": "INSERT OR UPDATE OR DELETE",
    "namespaces": "INSERT",
    "nodes": "INSERT OR UPDATE OF seen_at, epoch OR DELETE",
    "events": "INSERT OR DELETE",
}
WAITS = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
SYNCHRONOUS_STANDBYS = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"
PAUSED, RESUMED = extended.Rule("t", paused=True), extended.Rule("t", paused=False)


def copy(directory, url):
    with open_file(directory / "source.db"):
        pass
    with dump_file(directory / "source.db") as dump:
        asyncio.run(restore(url, dump, lambda *_: None))


@pytest.mark.parametrize("setting", ["off", "local", "remote_write", "remote_apply"])
def test_every_write_is_synchronous_and_a_stronger_setting_is_kept(site, setting):
    asyncio.run(migrate(site.url))
    site.sql(WATCH + "".join(TRIGGER.format(changes, name) for name, changes in WATCHED.items()))
    site.set_default("synchronous_commit", setting)
    node = site.node()
    node.jobs.destroy(node.jobs.start("t"))
    for rule in (PAUSED, PAUSED, RESUMED):
        node.jobs.request("setRule", rule)
    site.wait_for_heartbeats(0, nodes=1)
    site.stop(node)
    assert site.number("SELECT count(DISTINCT name) FROM seen") == 9
    expected = "remote_apply" if setting == "remote_apply" else "on"
    assert site.sql("SELECT DISTINCT setting FROM seen") == [expected]


@pytest.fixture(scope="module")
def servers():
    """A primary whose defaults neither wait for its synchronous standby nor show warnings."""
    settings = {"synchronous_commit": "local", "client_min_messages": "error"}
    # Or else a checkpoint can remove the log that a stopped standby needs to catch up.
    settings["wal_keep_size"] = "1GB"
    with (
        Postgres(fsync="off", synchronous_standby_names="*", **settings) as primary,
        primary.standby(fsync="off") as standby,
    ):
        yield primary, standby


class ReplicatedSite(Site):
    def __init__(self, primary, standby, directory):
        super().__init__(primary, directory)
        self.standby = standby
        self.pool = self.enter_context(ThreadPoolExecutor())

    @contextmanager
    def without_standby(self):
        self.standby.stop()
        try:
            yield
        finally:
            self.standby.start()
            eventually(lambda: self.number(SYNCHRONOUS_STANDBYS))

    def interrupted(self, future, how="pg_cancel_backend"):
        """Ends every wait for the standby until the future has its result."""
        eventually(lambda: self.sql(f"SELECT count({how}(pid)) {WAITS}") and future.done())
        return future.result()

    def refusal(self, *arguments, **fields):
        return self.interrupted(self.pool.submit(refusal, *arguments, **fields))


@pytest.fixture
def replicated(servers, tmp_path):
    with ReplicatedSite(*servers, tmp_path) as site:
        yield site


@pytest.mark.parametrize("how", ["pg_cancel_backend", "pg_terminate_backend"])
def test_a_start_that_the_standby_lacks_is_not_acknowledged_even_when_repeated(replicated, how):
    site = replicated
    one, other = site.nodes({}, {})
    other.jobs.start("first")
    with site.holding_up_commits():
        start = site.pool.submit(refusal, one.jobs.start, "t", idempotency_key="once")
        eventually(lambda: site.waiting("commit"))
        site.standby.stop()
    with site.without_standby():
        assert "did not confirm" in site.interrupted(start, how)
        key = site.number("SELECT id FROM machinery.machines WHERE label_group = 't'")
        assert "retry" in site.refusal(other.jobs.start, "t", idempotency_key="once")
        assert "retry" in site.refusal(other.jobs.get, key)
        assert "retry" in site.refusal(other.jobs.request, "follow", 0, 10, 0)
    other.wait_for_health(200)
    assert other.jobs.start("t", idempotency_key="once") == key


@pytest.mark.parametrize("change", ["pause", "resume", "complete", "destroy"])
def test_a_change_that_the_standby_lacks_is_not_acknowledged_even_when_repeated(replicated, change):
    site = replicated
    one, other = site.nodes({}, {})
    key = one.jobs.start("t")
    one.jobs.request("setRule", RESUMED if change == "pause" else PAUSED)
    request = {
        "pause": lambda node: node.jobs.request("setRule", PAUSED),
        "resume": lambda node: node.jobs.request("setRule", RESUMED),
        "complete": lambda node: node.jobs.call(key, "complete"),
        "destroy": lambda node: node.jobs.destroy(key),
    }[change]
    with site.holding("LOCK machinery.events, machinery.rules IN EXCLUSIVE MODE"):
        first = site.pool.submit(refusal, request, one)
        eventually(lambda: site.backends("wait_event = 'relation'"))
        site.standby.stop()
    with site.without_standby():
        assert "did not confirm" in site.interrupted(first)
        assert "retry" in site.refusal(request, other)


def test_a_migration_that_the_standby_lacks_is_not_acknowledged_even_when_repeated(replicated):
    site = replicated
    with site.without_standby():
        for _ in range(2):
            with pytest.raises(CannotStart, match="standby was cancelled"):
                site.interrupted(site.pool.submit(asyncio.run, migrate(site.url)))


def test_a_copy_that_the_standby_lacks_has_an_unknown_outcome(replicated, tmp_path):
    site = replicated
    asyncio.run(migrate(site.url))
    with site.holding("LOCK machinery.nodes"):
        copying = site.pool.submit(copy, tmp_path, site.url)
        eventually(lambda: site.backends("wait_event = 'relation'"))
        site.standby.stop()
    with site.without_standby(), pytest.raises(OutcomeUnknown, match="standby was cancelled"):
        site.interrupted(copying)


def test_a_statement_timeout_does_not_cut_the_wait_for_the_standby_short(replicated):
    site = replicated
    site.set_default("statement_timeout", "1s")
    node = site.node()
    key = node.jobs.start("t")
    with site.without_standby():
        call = site.pool.submit(node.jobs.call, key, "complete")
        overdue = "query LIKE '%machinery.commit(%' AND query_start < now() - interval '1.2s'"
        eventually(lambda: site.backends(f"wait_event = 'SyncRep' AND {overdue}"))
        assert not call.done()
    call.result()


async def test_a_statement_that_is_given_up_on_does_not_keep_waiting_for_the_standby(replicated):
    site = replicated
    await migrate(site.url)
    with closing(await Database.open(site.url)) as database, site.without_standby():
        with pytest.raises(Unavailable):
            await database.query("SELECT 1", seconds=1)
        await asyncio.to_thread(eventually, lambda: not site.backends("true"))
