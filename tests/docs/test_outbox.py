"""The outbox of examples/ loses no committed job and submits no other."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from examples import outbox
from machinery import Client, MachineNotFound, OutcomeUnknown
from tests.client.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture
def db(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute(outbox.SCHEMA)
        yield db


def all_jobs(server):
    jobs = []
    with Client(server.thrift) as client:
        for key in range(1, client.submit("last")):
            with suppress(MachineNotFound):
                jobs.append(client.get(key))
    return jobs


def test_the_relay_submits_what_was_committed_and_sets_aside_what_is_refused(db, server, tmp_path):
    outbox.enqueue(db, "rolled_back", {})
    db.rollback()
    with db:
        outbox.enqueue(db, "x" * 300, {})
        outbox.enqueue(db, "ship", {"order": 10**30, "note": None})
    command = [sys.executable, outbox.__file__, tmp_path / "shop.db", server.thrift]
    with subprocess.Popen(command) as relay:
        try:
            eventually(
                lambda: db.execute("SELECT refusal NOTNULL FROM outbox").fetchall() == [(1,)]
            )
        finally:
            relay.kill()
    assert [job.variables for job in all_jobs(server)] == [{"order": 10**30, "note": None}]


def test_a_row_in_doubt_is_submitted_again_under_the_same_id(db, server):
    with db:
        outbox.enqueue(db, "ship", {})
    with closing(Proxy(server.thrift)) as proxy, Client(proxy.address) as client:
        proxy.cut_reply_to = b"jobs:start"
        with pytest.raises(OutcomeUnknown):
            outbox.relay(db, client)
        assert [outbox.relay(db, client), outbox.relay(db, client)] == [1, 0]
    first, second = all_jobs(server)
    assert first.headers["outbox_id"] == second.headers["outbox_id"]
