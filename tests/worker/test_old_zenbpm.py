"""The worker on ZenBPM releases that lack `extend_lock`, retries or delivery tokens."""

import threading

import pytest

from machinery.wire.messages import JOB_STREAM
from machinery.worker import FailJob, ReportRefused, RunLater, ThrowError
from machinery.worker.deliveries import calls
from tests.support.grpc_server import serving
from tests.support.waiting import eventually
from tests.worker.old_zenbpm import CRASHES, EXTENDS, GENERATIONS, REFUSES, OldZenBpm

# Longer than any test may take, so a stop that waits for the grace period fails its test.
HOUR = 3600

without_extend_lock = pytest.mark.parametrize("zen", [CRASHES, REFUSES], indirect=True)


@pytest.fixture(params=GENERATIONS)
def zen(request):
    zen = OldZenBpm(request.param)
    with serving(JOB_STREAM, zen.serve) as zen.address:
        yield zen
    assert zen.unknown_requests == 0


@pytest.fixture
def server():
    """These tests need no server of ours."""


@pytest.fixture
def worker(zen, start_worker):
    return start_worker(zen.address, heartbeat_interval=0.5, reconnect_backoff=0.01)


def outcome(zen, key):
    return eventually(lambda: zen.outcomes.get(key))


def is_idle(worker):
    return worker.awaiting_reports() == set()


def test_reports_are_confirmed_so_nothing_is_left_to_wait_for(zen, worker):
    keys = [zen.add("a") for _ in range(100)]
    worker.register("a", lambda job: {"attempt": job.attempt, "retries": job.retries})
    for key in keys:
        assert outcome(zen, key).variables == b'{"attempt":1,"retries":1}'
    eventually(lambda: is_idle(worker))
    worker.close(HOUR)
    assert zen.subscriptions == []
    assert len(zen.clients) == 1


@pytest.mark.parametrize(
    ("error", "code", "variables"),
    [
        (KeyError("no luck"), "", b"{}"),
        (FailJob("no luck", retries=3, backoff=1), "", b"{}"),
        (ThrowError("DECLINED", "no luck"), "DECLINED", b"{}"),
        (ThrowError("DECLINED", "no luck", variables={"a": 1}), "DECLINED", b'{"a":1}'),
    ],
)
def test_a_failure_is_recorded(zen, worker, error, code, variables):
    def handler(job):
        raise error

    worker.register("a", handler)
    report = outcome(zen, zen.add("a"))
    assert "no luck" in report.message
    assert (report.error_code, report.variables) == (code, variables)
    assert report.HasField("error_code") == bool(code)


def test_a_refusal_reaches_the_request_that_it_is_about(zen, worker, gate):
    worker.register("a", gate)
    cancelled, fine = zen.add("a"), zen.add("a")
    gate.reached(2)
    zen.cancel(cancelled)
    worker.jobs.complete(fine)
    with pytest.raises(ReportRefused, match="refused: KeyError"):
        worker.jobs.complete(cancelled)


def test_run_later_makes_no_incident(zen, worker):
    def handler(job):
        if zen.deliveries[job.key] == 1:
            raise RunLater(0.2)
        return {"later": True}

    zen.lock_s = HOUR if zen.generation == EXTENDS else 0.3
    worker.register("a", handler)
    assert outcome(zen, zen.add("a")).variables == b'{"later":true}'


def test_a_stop_leaves_unstarted_jobs_open(zen, worker, gate):
    worker.register("a", gate, max_active_jobs=1)
    first, *_ = [zen.add("a") for _ in range(3)]
    gate.reached()
    eventually(lambda: len(zen.deliveries) == 3)
    stop = threading.Thread(target=worker.close, args=(HOUR,))
    stop.start()
    eventually(lambda: not zen.subscriptions)
    gate.open()
    stop.join()
    assert list(zen.outcomes) == [first]


def test_a_job_that_comes_back_joins_its_running_handler(zen, worker, gate):
    worker.register("a", gate)
    key = zen.add("a")
    gate.reached()
    for count in (2, 3):
        zen.lapse(key)
        eventually(lambda: zen.deliveries[key] == count)  # noqa: B023
    gate.open()
    assert outcome(zen, key).variables == b'{"through":true}'
    assert len(gate.jobs) == 1


def test_a_job_that_comes_back_waits_for_a_handler_that_gave_it_up(zen, worker, gate):
    worker.register("a", gate)
    key = zen.add("a")
    job = gate.reached()
    zen.hang_up.set()
    eventually(lambda: job.lock_lost)
    zen.lapse(key)
    eventually(lambda: zen.deliveries[key] == 2)
    worker.jobs.complete(zen.add("b"))  # Its answer follows the delivery.
    assert len(gate.jobs) == 1
    gate.open()
    outcome(zen, key)
    assert len(gate.jobs) == 2


@without_extend_lock
def test_a_long_handler_that_watches_its_lock_gets_to_finish(zen, worker):
    def handler(job):
        eventually(lambda: job.lock_lost or zen.deliveries[job.key] == 3)
        return {"lock_lost": job.lock_lost}

    zen.lock_s = 0.8
    worker.register("a", handler, lock_duration=0.7)
    assert outcome(zen, zen.add("a")).variables == b'{"lock_lost":false}'


@without_extend_lock
def test_extend_lock_is_refused_by_the_worker_itself(zen, worker, gate):
    worker.register("a", gate)
    zen.add("a")
    with pytest.raises(ReportRefused, match="extend_lock"):
        gate.reached().extend_lock(60)


@pytest.mark.parametrize("zen", [EXTENDS], indirect=True)
def test_locks_are_renewed_once_a_delivery_has_shown_that_they_can_be(zen, worker, gate):
    worker.register("a", gate, lock_duration=1)
    zen.add("a")
    job = gate.reached()
    first = job.lock_until
    eventually(lambda: job.lock_until != first)


@without_extend_lock
def test_new_terms_do_not_list_the_worker_twice(zen, worker, gate):
    worker.register("a", gate, max_active_jobs=2)
    zen.add("a")
    gate.reached().complete()  # The handler is still running, so the worker asks for one job less.
    eventually(lambda: zen.max_active_jobs == 1)
    assert zen.subscriptions == ["a"]


def test_a_failure_that_is_never_confirmed_does_not_hold_up_the_stop(zen, worker, gate):
    worker.register("a", lambda job: gate(job)["missing"])
    key = zen.add("a")
    gate.reached()
    zen.deaf = True
    gate.open()
    outcome(zen, key)
    zen.hang_up.set()
    eventually(lambda: len(zen.clients) > 1)
    zen.deaf = False
    worker.close(HOUR)


@without_extend_lock
def test_a_server_without_a_cap_cannot_fill_the_workers_memory(zen, worker, gate, monkeypatch):
    monkeypatch.setattr("machinery.worker.connection.jobstream._MAX_WAITING_JOBS", 5)
    zen.max_locked = 50
    keys = [zen.add("a") for _ in range(50)]
    worker.register("a", gate, max_active_jobs=1)
    gate.reached()
    worker.jobs.complete(keys.pop())  # Its answer follows all the deliveries.
    gate.open()
    eventually(lambda: is_idle(worker))
    assert len(gate.jobs) == 6
    for key in keys[6:]:
        zen.lapse(key)
        outcome(zen, key)


@without_extend_lock
def test_a_job_that_waited_out_its_lock_is_not_started(zen, worker, gate, monkeypatch):
    monkeypatch.setattr("machinery.worker.deliveries.sweep._MAX_WAIT_UNDER_FIXED_LOCK_S", 0)
    dropped, hand_back = [], calls.hand_back
    monkeypatch.setattr(calls, "hand_back", lambda key: dropped.append(key) or hand_back(key))
    first, second = zen.add("a"), zen.add("a")
    worker.register("a", gate, max_active_jobs=1)
    gate.reached()
    eventually(lambda: second in dropped and list(worker._runtime.tracker.held) == [first])
    gate.open()
    eventually(lambda: is_idle(worker))
    assert list(zen.outcomes) == [first]
