"""Starting, registering and stopping, within one process."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import pytest

from machinery.wire.messages import EXTENDED_STREAM
from machinery.worker import Worker
from tests.support.waiting import PATIENCE_SECONDS, eventually, now_ms


def test_the_decorator_registers_and_leaves_the_function_alone(server, jobs, kind):
    def handler(job):
        return {"ok": True}

    worker = Worker(server.grpc)
    assert worker.handler(kind, lock_duration=timedelta(minutes=2))(handler) is handler
    with worker:
        key = jobs.start(kind)
        jobs.wait_for(key, "completed")
    delivered = jobs.history(key)[1]
    assert delivered["lock_until"] - delivered["at"] == 120_000


def test_closing_a_registration_leaves_the_others_and_its_running_jobs(worker, gate, jobs, kind):
    registration = worker.register(kind, gate, max_active_jobs=1)
    worker.register(f"{kind}-other", lambda job: None)
    running, left = jobs.start_many(kind, 2)
    gate.reached()
    registration.close()
    gate.open()
    jobs.wait_for(running, "completed")
    jobs.wait_for(jobs.start(f"{kind}-other"), "completed")
    assert jobs.kinds(left) == ["created"]

    worker.register(kind, lambda job: {"second": True})
    registration.close()
    assert jobs.wait_for(left, "completed")["output"] == {"second": True}


def test_run_ends_when_another_thread_closes_the_worker(server, jobs, kind):
    worker = Worker(server.grpc)
    worker.register(kind, lambda job: None)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(worker.run)
        jobs.wait_for(jobs.start(kind), "completed")
        worker.close()
        running.result(PATIENCE_SECONDS)


@pytest.mark.parametrize("coroutine", [False, True])
def test_a_handler_can_close_its_worker(server, jobs, kind, coroutine):
    worker = Worker(server.grpc, grace_period=3600)

    def close(job):
        worker.close()

    async def close_async(job):
        await worker.close()

    worker.register(kind, close_async if coroutine else close)
    key = jobs.start(kind)
    worker.run()
    assert jobs.get(key)["state"] == "completed"


def test_closing_is_final_but_the_end_of_a_block_is_not(server, jobs, kind):
    worker = Worker(server.grpc)
    worker.register(kind, lambda job: None)
    for _ in range(2):
        with worker:
            jobs.wait_for(jobs.start(kind), "completed")
            with pytest.raises(RuntimeError, match="already running"):
                worker.run()
    worker.close()
    worker.run()
    with pytest.raises(RuntimeError, match="was closed"), worker:
        pass


def test_a_stopped_worker_leaves_no_thread(server, jobs, kind):
    async def nothing(job):
        pass

    before = set(threading.enumerate())
    with Worker(server.grpc) as worker:
        worker.register(kind, lambda job: None)
        worker.register(f"{kind}-async", nothing)
        for job_type in (kind, f"{kind}-async"):
            jobs.wait_for(jobs.start(job_type), "completed")
    eventually(lambda: set(threading.enumerate()) <= before)


def test_coroutines_run_on_the_applications_loop_beside_its_own_grpc(server, jobs, kind, caplog):
    async def main():
        loops, workers = asyncio.Queue(), [Worker(server.grpc) for _ in range(2)]

        async def handler(job):
            async with grpc.aio.insecure_channel(server.grpc) as channel:
                assert [each async for each in channel.stream_stream(EXTENDED_STREAM)(iter([b""]))]
            loops.put_nowait(asyncio.get_running_loop())

        for number, worker in enumerate(workers):
            worker.register(f"{kind}-{number}", handler)
        keys = [jobs.start(f"{kind}-{number}") for number in range(2)]
        async with workers[0], workers[1]:
            assert await loops.get() is await loops.get() is asyncio.get_running_loop()
        return keys

    for key in asyncio.run(main()):
        assert jobs.get(key)["state"] == "completed"
    assert not caplog.text


@pytest.mark.parametrize("end", ["close", "cancel"])
def test_serve_drains_before_it_ends(server, jobs, kind, end):
    async def main():
        worker, started = Worker(server.grpc), asyncio.Event()

        @worker.handler(kind)
        async def handler(job):
            started.set()
            await asyncio.sleep(0.1)

        serving = asyncio.create_task(worker.serve())
        await started.wait()
        worker.close() if end == "close" else serving.cancel()
        await asyncio.wait([serving])
        assert serving.cancelled() == (end == "cancel")

    key = jobs.start(kind)
    asyncio.run(main())
    assert jobs.get(key)["state"] == "completed"


def test_a_loop_that_shuts_down_spends_no_attempt(server, jobs, kind):
    async def main():
        worker, started = Worker(server.grpc), asyncio.Semaphore(0)

        @worker.handler(kind)
        async def endless(job):
            started.release()
            await asyncio.sleep(math.inf)

        serving = asyncio.create_task(worker.serve())
        for _ in keys:
            await started.acquire()
        assert not serving.done()

    keys = jobs.start_many(kind, 10)
    asyncio.run(main())
    assert [jobs.kinds(key)[-1] for key in keys] == ["handed_back"] * 10


def test_a_plain_block_inside_a_coroutine_ends_drained(server, jobs, kind):
    async def main():
        with Worker(server.grpc) as worker:
            worker.register(kind, lambda job: time.sleep(0.1))
            eventually(lambda: jobs.get(key)["state"] != "ready")
        assert jobs.get(key)["state"] != "locked"

    key = jobs.start(kind)
    asyncio.run(main())


def test_a_worker_whose_loop_is_gone_stops(server, kind, caplog):
    worker = Worker(server.grpc)
    asyncio.run(worker.__aenter__())
    eventually(lambda: "event loop was closed" in caplog.text)
    with pytest.raises(RuntimeError, match="event loop was closed"):
        worker.close()


def test_closing_waits_for_a_deferred_report(worker, gate, jobs, kind):
    worker.register(kind, lambda job: (job.defer(), gate.jobs.append(job)))
    key = jobs.start(kind)
    job = gate.reached()
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(worker.close, PATIENCE_SECONDS)
        eventually(lambda: "lock_kept" in jobs.kinds(key))
        assert not closing.done()
        job.complete()
    assert jobs.get(key)["state"] == "completed"


def test_past_the_grace_period_a_coroutine_is_cancelled_and_its_job_goes_back(worker, jobs, kind):
    started = threading.Event()

    @worker.handler(kind)
    async def endless(job):
        started.set()
        await asyncio.sleep(math.inf)

    key = jobs.start(kind, retries=1, max_lost_deliveries=1)
    assert started.wait(PATIENCE_SECONDS)
    worker.close(0.05)
    assert jobs.wait_for(key, "ready")["attempt"] == 1


def test_past_the_grace_period_a_running_function_keeps_its_job(start_worker, gate, jobs, kind):
    worker = start_worker()
    worker.register(kind, gate, lock_duration=0.8)
    key = jobs.start(kind)
    gate.reached()
    start_worker().register(kind, gate)
    worker.close(0)
    closed_at = now_ms()
    eventually(lambda: jobs.get(key)["lock_until"] > closed_at + 1800)
    gate.open()
    assert jobs.wait_for(key, "completed")["delivery_token"] == len(gate.jobs) == 1


def test_closing_a_busy_worker_leaves_no_job_locked(server, jobs, kind):
    keys, done = jobs.start_many(kind, 600, max_lost_deliveries=1), []
    worker = Worker(server.grpc)
    worker.register(kind, lambda job: done.append(job.key), max_active_jobs=5)
    for _ in range(5):
        target = min(len(done) + 1, len(keys))
        with worker:
            eventually(lambda target=target: len(done) >= target)
    assert len(done) == len(set(done))
    for key in keys:
        jobs.wait_for(key, "completed" if key in done else "ready")


def test_closing_does_not_wait_for_a_server_that_is_away(proxy, kind):
    proxy.refusing = True
    with Worker(proxy.address, grace_period=3600) as worker:
        worker.register(kind, print)
        assert not worker.connected
