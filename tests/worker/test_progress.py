"""A handler's progress reaches clients, costs it next to nothing, and never holds it up."""

import math

import pytest

from machinery import Client
from tests.support.waiting import eventually


@pytest.fixture
def client(server):
    with Client(server.thrift) as client:
        yield client


def test_clients_see_progress_while_the_job_runs(worker, gate, client, kind):
    worker.register(kind, gate)
    key = client.submit(kind)
    job = gate.reached()
    for fraction, note in ((0.25, "begun"), (1, "half a pair: \ud800")):
        job.progress(fraction, note)
        eventually(lambda: (it := client.progress(key)) and it.fraction == fraction)  # noqa: B023
    assert client.progress(key).note == "half a pair: \\ud800"
    assert [event["event"] for event in client.history(key)] == ["created", "delivered"]


def test_a_tight_loop_sends_few_reports_and_always_the_last(proxy, start_worker, client, kind):
    async def count(job):
        for n in range(1, 50_001):
            job.progress(n / 50_000, f"row {n}")

    start_worker(proxy.address).register(kind, count)
    client.result(key := client.submit(kind))
    assert client.progress(key).note == "row 50000"
    assert 1 <= proxy.count(b"row ") < 500


def test_progress_does_not_wait_for_a_server_that_is_away(proxy, start_worker, gate, client, kind):
    start_worker(proxy.address).register(kind, gate)
    key = client.submit(kind)
    job = gate.reached()
    proxy.refusing = True
    proxy.cut()
    for fraction in (0.1, 0.2):
        connections = proxy.connections
        job.progress(fraction)
        eventually(lambda: proxy.connections > connections)  # noqa: B023
    proxy.refusing = False
    eventually(lambda: (it := client.progress(key)) and it.fraction == 0.2)


def test_on_jobstream_progress_is_dropped_in_silence(start_worker, client, kind, caplog):
    start_worker(protocol="jobstream").register(kind, lambda job: job.progress(0.5))
    assert client.result(key := client.submit(kind)) == {}
    assert client.progress(key) is None
    assert "refused" not in caplog.text


def test_a_bad_report_is_named_in_the_handler(worker, gate, client, kind):
    worker.register(kind, gate)
    client.submit(kind)
    for arguments in ((1.5,), (-1,), (math.nan,), ("half",), (0.5, None)):
        with pytest.raises((TypeError, ValueError), match="but got"):
            gate.reached().progress(*arguments)
