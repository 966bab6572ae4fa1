"""The sandbox, as an application's tests would use it."""

import asyncio
import socket
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from machinery import RunLater, Worker
from machinery.testing import Sandbox

HOUR_MS = 3_600_000


@pytest.fixture
def sandbox(machinery_sandbox):
    return machinery_sandbox


@pytest.fixture
def worker():
    """Its address is a port that is ours and refuses, in case the sandbox failed to replace it."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield Worker(f"127.0.0.1:{bound.getsockname()[1]}")


def always_fails(job):
    raise ConnectionError


def times_of(kind, sandbox, key):
    history = sandbox.client.history(key)
    return [event["at"] - history[0]["at"] for event in history if event["event"] == kind]


def test_advancing_stops_at_each_timer_on_the_way_and_at_none_beyond(sandbox, worker):
    worker.register("a", always_fails)
    began = sandbox.now
    key = sandbox.client.submit("a", retry_backoff=timedelta(hours=8))
    with sandbox.running(worker):
        sandbox.advance(timedelta(days=1, milliseconds=-1))
        assert times_of("failed", sandbox, key) == [0, 8 * HOUR_MS, 16 * HOUR_MS]
        sandbox.advance(0.001)
        assert times_of("failed", sandbox, key)[3:] == [24 * HOUR_MS]
    assert sandbox.now - began == timedelta(days=1)


def test_draining_runs_a_job_through_all_its_attempts(sandbox, worker):
    worker.register("a", always_fails)
    with sandbox.running(worker):
        key = sandbox.client.submit("a")
        sandbox.drain()
    assert sandbox.client.get(key).state == "incident"
    assert len(times_of("failed", sandbox, key)) == 10


def test_settling_waits_for_backlogs_and_for_jobs_that_handlers_submit(sandbox, worker):
    leaves = []
    worker.register("leaf", lambda job: leaves.append(job.key), max_active_jobs=3)

    @worker.handler("parent")
    def parent(job):
        sandbox.client.submit_many("leaf", [{}] * 5)

    unserved, began = sandbox.client.submit("unserved"), sandbox.now
    with sandbox.running(worker):
        for round_number in range(1, 21):
            sandbox.client.submit_many("parent", [{}] * 4)
            sandbox.settle()
            assert len(leaves) == 20 * round_number
            assert sandbox.client.get(leaves[-1]).state == "completed"
    assert (sandbox.client.get(unserved).state, sandbox.now) == ("ready", began)


def test_a_deferred_job_holds_nothing_up_and_keeps_its_lock(sandbox, worker):
    worker.register("a", lambda job: job.defer())
    with sandbox.running(worker):
        keys = sandbox.client.submit_many("a", [{}, {}])
        sandbox.drain()
        sandbox.advance(timedelta(days=3))
        assert [times_of("delivered", sandbox, key) for key in keys] == [[0], [0]]
        worker.jobs.complete(keys[0], {"signed": True})
        assert sandbox.client.result(keys[0]) == {"signed": True}


def test_work_that_never_ends_is_an_error_and_not_a_hang(worker):
    release = threading.Event()
    worker.register("stuck", lambda job: release.wait(60) and None)

    @worker.handler("endless")
    def endless(job):
        raise RunLater(1)

    with Sandbox(timeout=1) as sandbox, sandbox.running(worker):
        sandbox.client.submit("endless")
        with pytest.raises(RuntimeError, match="after 5 stops"):
            sandbox.drain(max_stops=5)
        key = sandbox.client.submit("stuck")
        with pytest.raises(TimeoutError, match=rf"the jobs \[{key}\] still run"):
            sandbox.settle()
        release.set()


def test_an_async_test_has_handlers_on_its_own_loop(sandbox, worker):
    address, loops = worker.settings.address, []

    @worker.handler("a")
    async def flaky(job):
        loops.append(asyncio.get_running_loop())
        return always_fails(job) if job.attempt == 1 else {"attempt": job.attempt}

    async def main():
        async with sandbox.running(worker):
            key = await sandbox.async_client.submit("a", retry_backoff=3600)
            await sandbox.advance(3600)
            assert (await sandbox.async_client.get(key)).output == {"attempt": 2}
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())
    assert worker.settings.address == address


def test_sandboxes_and_an_applications_grpc_share_a_process_quietly(sandbox, caplog):
    async def main():
        async with Sandbox() as other:
            assert await other.async_client.submit("a") == await sandbox.async_client.submit("a")
            async with grpc.aio.insecure_channel(other.grpc_address) as channel:
                for _ in range(200):
                    await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())

    asyncio.run(main())
    assert caplog.text == ""


@pytest.mark.parametrize(
    "machinery_settings", [{"default_retries": 2, "start": datetime(2030, 1, 1, tzinfo=UTC)}]
)
def test_settings_and_the_starting_time_reach_the_server(sandbox):
    job = sandbox.client.get(sandbox.client.submit("a"))
    assert (job.retries, job.created_at) == (2, 1_893_456_000_000)


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ({"default_retrys": 2}, "did you mean `default_retries`"),
        ({"default_retries": 0}, "'default_retries': 0.*>= 1"),
        ({"start": datetime(2030, 1, 1)}, "with a time zone"),
    ],
)
def test_a_bad_keyword_is_named(keywords, text):
    with pytest.raises(ValueError, match=text):
        Sandbox(**keywords)


def test_the_plugin_loads_nothing_of_weight():
    code = "import sys, machinery.testing.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"grpc", "msgspec", "thriftpy2", "machinery.server"} & set(loaded)


def test_a_rate_follows_the_clock(sandbox, worker):
    worker.register("a", lambda job: None)
    client = sandbox.client
    client.limit("a", rate=2, per=timedelta(hours=1))
    keys = client.submit_many("a", [{}] * 7)
    with sandbox.running(worker):
        sandbox.advance(timedelta(minutes=150))
        assert client.get(keys[6]).state == "ready"
        sandbox.drain()
    waits = [history[1]["at"] - history[0]["at"] for history in map(client.history, keys)]
    assert waits == [hours * HOUR_MS for hours in (0, 0, 1, 1, 2, 2, 3)]


def test_a_paused_type_does_not_keep_drain_going(sandbox, worker):
    worker.register("a", lambda job: None)
    client, began = sandbox.client, sandbox.now
    client.limit("a", rate=1, per=timedelta(hours=1))
    _, second = client.submit_many("a", [{}] * 2)
    with sandbox.running(worker):
        sandbox.settle()
        client.pause("a")
        sandbox.drain()
    assert (client.get(second).state, sandbox.now - began) == ("ready", timedelta(hours=1))


def test_settling_stores_the_progress_of_a_deferred_job(sandbox, worker):
    worker.register("a", lambda job: job.defer() or job.progress(0.5))
    with sandbox.running(worker):
        key = sandbox.client.submit("a")
        sandbox.settle()
        assert sandbox.client.progress(key).fraction == 0.5


def test_a_worker_with_the_credentials_of_production_runs_too(sandbox, worker):
    worker = Worker(worker.settings.address, token="a token of production", tls=True)
    worker.register("a", lambda job: None)
    key = sandbox.client.submit("a")
    with sandbox.running(worker):
        sandbox.settle()
    assert sandbox.client.get(key).state == "completed"
    assert worker.settings.tls is not None
