"""A concurrency key's next job waits for a stopped job's handler that is still running."""

import threading

import pytest

from tests.support.waiting import PATIENCE_SECONDS, eventually

LOCK_S = 0.6


@pytest.fixture
def release(start_worker):
    release = threading.Event()
    yield release
    release.set()


@pytest.mark.parametrize("state", ["cancelled", "caught", "incident"])
def test_the_key_is_free_once_the_handler_ends(jobs, start_worker, job_type, release, state):
    running = set()

    def handle(job):
        beside = len(running)
        running.add(job.key)
        if job.key == first:
            release.wait(2 * PATIENCE_SECONDS)
        running.remove(job.key)
        return {"beside": beside}

    exhausted = "fail" if state == "caught" else "incident"
    first, second = jobs.start_many(job_type, 2, concurrency_key=job_type, on_exhausted=exhausted)
    limit = PATIENCE_SECONDS if state == "cancelled" else 0.3
    start_worker().register(job_type, handle, lock_duration=LOCK_S, time_limit=limit)
    eventually(lambda: running)
    if state == "cancelled":
        jobs.call(first, "cancel")
    eventually(lambda: jobs.get(first)["state"] == state)
    if state != "incident":  # The key outlasts the lock, since the worker renews it.
        eventually(lambda: jobs.kinds(first).count("still_running") > 4)
    assert jobs.get(second)["state"] == "ready"

    release.set()
    eventually(lambda: jobs.get(second)["state"] == "completed")
    assert jobs.get(second)["output"] == {"beside": 0}
    assert (jobs.get(first)["state"], jobs.kinds(first)[-1]) == (state, "stopped_running")


def test_a_deferred_job_frees_its_key_when_its_lock_lapses(jobs, start_worker, job_type):
    first, second = jobs.start_many(job_type, 2, concurrency_key=job_type)
    deferred = []
    start_worker().register(
        job_type, lambda job: (job.defer(), deferred.append(job.key))[0], lock_duration=LOCK_S
    )
    eventually(lambda: deferred)
    jobs.call(first, "cancel")
    eventually(lambda: deferred == [first, second])
    assert jobs.kinds(first)[-1] == "stopped_running"
