"""Once a bulk cancel is confirmed, none of its jobs is delivered, and other jobs go on.

Most of these cancels are spread over hours, so they stand still after their first batch.
"""

import asyncio

import pytest

from machinery import App, Client, Flow
from machinery.client.bulk import BulkClient
from machinery.core.submissions import PerJob
from machinery.testing import Sandbox
from machinery.wire.idl import extended, standard
from tests.operations.bulk.relapses import Bulk, counts
from tests.support.http_worker import HttpWorker
from tests.support.operating import sql
from tests.support.waiting import eventually, now_ms

DAY_MS = 86_400_000


@pytest.fixture
def server(shared_server):
    return shared_server


@pytest.fixture
def bulk(server):
    return Bulk(server, "jobs")


def begin_slow_cancel(bulk, **fields):
    """Returns once it has cancelled its oldest job."""
    plan = {"filter": extended.Filter(**fields), "spread_ms": 3000 * DAY_MS}
    operation = bulk.confirm(bulk.select("cancel", **plan))
    eventually(lambda: bulk.request("getBulk", operation.id).done)
    return operation


def test_no_job_is_delivered_while_the_cancel_works_through_a_backlog(bulk, jobs, stream, job_type):
    jobs.start_many(job_type, 3000, reference=job_type)
    other = jobs.start(job_type)
    operation = bulk.select("cancel", filter=extended.Filter(reference=job_type))
    bulk.confirm(operation)
    stream.subscribe(job_type, max_active_jobs=2000)
    assert stream.job().key == other
    assert counts(bulk.wait(operation)) == (3000, 3000, 0, 0)
    assert stream.drain() == []


def test_a_busy_worker_gets_no_further_job_once_the_call_has_returned(server, job_type):
    app, ran = App(server=server.thrift), []

    @app.task(name=job_type, max_active_jobs=4)
    async def import_row(row: int) -> None:
        ran.append(row)
        await asyncio.sleep(0.02)

    # The cancel begins with the oldest jobs, and the worker with the urgent ones.
    rows = [{"row": row} for row in range(2000)]
    *_, last = import_row.using(reference=job_type).submit_many(rows)
    import_row.using(reference=job_type, priority=1).submit_many(rows)
    with app.worker():
        eventually(lambda: ran)
        app.client.cancel_all(reference=job_type, wait=False)
        returned_at = now_ms()
        import_row.submit(-1).result(timeout=30)
        eventually(lambda: not app.client.counts_of(job_type)["ready"])
    urgent = app.client.find(job_type, after=last.key, limit=len(ran) + 10)
    assert max(job.started_at or 0 for job in urgent) <= returned_at
    assert (urgent[-1].state, urgent[-1].started_at) == ("cancelled", None)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"priority": 5},
        {"concurrency_key": "k", "concurrency_limit": 3},
        {"fairness_key": "big"},
        {"fairness_key": "big", "priority": 5},
    ],
    ids=["plain", "priority", "concurrency", "fairness", "fairness and priority"],
)
def test_other_jobs_pass_and_a_stop_releases_the_rest(bulk, jobs, stream, job_type, options):
    if "concurrency_key" in options:
        options = options | {"concurrency_key": job_type}
    barred = jobs.start_many(job_type, 1200, reference=job_type, **options)
    between = jobs.start(job_type)
    barred += jobs.start_many(job_type, 1200, reference=job_type, **options)
    operation = begin_slow_cancel(bulk, reference=job_type)
    later = jobs.start(job_type, reference=job_type)
    stream.subscribe(job_type, max_active_jobs=1)
    for key in (between, later):
        assert stream.job().key == key
        stream.complete(key)
    with Client(jobs.server.thrift) as client:
        expected = f"its cancel by the bulk operation {operation.id}"
        assert client.get(barred[-1]).waiting_for == expected
    bulk.request("stopBulk", operation.id)
    # A read that is under way as the bar is lifted has already passed the oldest.
    while (key := stream.job().key) != barred[1]:
        assert key in barred[2:]
        stream.complete(key)


@pytest.mark.parametrize(
    ("of_barred", "of_others"),
    [
        ({"concurrency_key": "K"}, {"concurrency_key": "K"}),
        ({"concurrency_key": "K"}, {"concurrency_key": "K", "ordered": True}),
        ({"fairness_key": "a"}, {"fairness_key": "a"}),
        ({"fairness_key": "a", "concurrency_key": "K"}, {"concurrency_key": "K"}),
        ({"fairness_key": "N"}, {"fairness_key": "b"}),
        ({"fairness_key": "N"}, {}),
        ({"concurrency_key": "N"}, {"concurrency_key": "N"}),
    ],
    ids=["concurrency", "ordered", "fairness", "both", "many keys", "no key", "many gates"],
)
def test_jobs_pass_that_are_in_line_behind_the_keys_of_barred_ones(
    server, bulk, jobs, stream, job_type, of_barred, of_others
):
    def submit(client, count, options, **more):
        keys = {"K": job_type, "N": PerJob(f"{job_type}{n}" for n in range(count))}
        options = {name: keys.get(value, value) for name, value in options.items()}
        return client.submit_many(job_type, [{}] * count, **options, **more)

    with Client(server.thrift) as client:
        submit(client, 1200, of_barred, reference=job_type)
        if not of_others:  # Until it has had a turn, the shared key goes first.
            client.submit(job_type)
            stream.complete(stream.take(job_type).key)
        operation = begin_slow_cancel(bulk, reference=job_type)
        others = submit(client, 20, of_others)
    stream.subscribe(job_type, max_active_jobs=1)
    delivered = []
    for _ in others:
        delivered.append(stream.job().key)
        stream.complete(delivered[-1])
    assert sorted(delivered) == others
    assert delivered == others or of_others == {"concurrency_key": "N"}
    bulk.request("stopBulk", operation.id)


def test_tenants_take_turns_at_a_concurrency_key_that_a_barred_one_waits_for(
    bulk, jobs, stream, job_type
):
    shared = {"concurrency_key": job_type, "concurrency_limit": 2}
    jobs.start_many(job_type, 300, reference=job_type, fairness_key="barred", **shared)
    jobs.start_many(job_type, 300, reference=job_type, fairness_key="too", **shared)
    operation = begin_slow_cancel(bulk, reference=job_type)
    big = jobs.start_many(job_type, 50, fairness_key="big", **shared)
    small = jobs.start_many(job_type, 2, fairness_key="small", **shared)
    stream.subscribe(job_type, max_active_jobs=9)
    assert {stream.job().key, stream.job().key} == {big[0], small[0]}
    for ended, following in ((big[0], big[1]), (small[0], small[1]), (big[1], big[2])):
        stream.complete(ended)
        assert stream.job().key == following
    bulk.request("stopBulk", operation.id)


def test_a_worker_that_polls_gets_only_the_other_jobs(server, bulk, jobs, job_type):
    barred = jobs.start_many(job_type, 1200, reference=job_type)
    operation = begin_slow_cancel(bulk, reference=job_type)
    other = jobs.start(job_type)

    def poll(max_jobs):
        body = {"type": job_type, "max_jobs": max_jobs, "wait_ms": 20_000}
        return [job["key"] for job in worker.post("/jobs/activate", body).json["jobs"]]

    with HttpWorker(server.http) as worker:
        assert poll(5) == [other]
        bulk.request("stopBulk", operation.id)
        assert poll(1)[0] in barred[1:]


def test_a_job_is_not_delivered_when_its_delay_or_backoff_ends(bulk, jobs, stream, job_type):
    _, delayed, failing = (jobs.start(job_type, delay_ms=it) for it in (DAY_MS, DAY_MS, 0))
    stream.subscribe(job_type)
    assert stream.job().key == failing
    begin_slow_cancel(bulk, group=job_type)
    with Client(jobs.server.thrift) as client:
        assert client.get(delayed).waiting_for.startswith("its cancel by")
    stream.fail(failing, retry_backoff_ms=1)
    jobs.call(delayed, "run_now")
    for key in (delayed, failing):
        jobs.wait_for(key, "ready")
    other = jobs.start(job_type)
    assert stream.job().key == other
    assert stream.drain() == []


def test_a_job_that_leaves_the_selected_state_after_the_confirmation_is_cancelled(
    bulk, jobs, job_type
):
    early, *others = jobs.start_many(job_type, 100, delay_ms=DAY_MS)
    wanted = extended.Filter(job_type, "scheduled")
    operation = bulk.select("cancel", filter=wanted, spread_ms=1000)
    jobs.call(early, "run_now")
    bulk.confirm(operation)
    eventually(lambda: jobs.get(others[0])["state"] == "cancelled")
    jobs.call(others[-1], "run_now")
    assert counts(bulk.wait(operation)) == (100, 99, 1, 0)
    assert jobs.get(early)["state"] == "ready"


def test_a_count_that_is_not_confirmed_holds_nothing_back(bulk, jobs, stream, job_type):
    key = jobs.start(job_type)
    bulk.select("cancel", ids=[str(key)])
    assert stream.take(job_type).key == key


def test_a_restart_keeps_the_jobs_back_and_a_stop_leaves_nothing_behind(start_server, open_stream):
    server = start_server()
    bulk = Bulk(server, "jobs")
    with Client(server.thrift) as client:
        client.submit_many("mail", [{}] * 5)
        operation = begin_slow_cancel(bulk, group="mail")
        other = client.submit("mail")
    server.kill()
    server.start()
    stream = open_stream(address=server.grpc)
    assert stream.take("mail").key == other
    bulk.request("stopBulk", operation.id)
    rows = "SELECT (SELECT count(*) FROM bars) + (SELECT count(*) FROM barred)"
    eventually(lambda: sql(server.settings["database"], rows) == 0)


def test_a_workflow_runs_its_cleanup_while_the_operation_goes_on():
    app, cleaned = App(), []

    def clean_up(key: int) -> None:
        cleaned.append(key)

    @app.workflow
    async def stay(flow: Flow) -> None:
        try:
            await flow.receive("never")
        finally:
            await flow.step(clean_up, flow.key)

    with Sandbox() as sandbox, sandbox.running(app):
        first, second = stay.submit(), stay.submit()
        sandbox.settle()
        bulk = BulkClient(sandbox.client)
        ids = [str(first.key), str(second.key)]
        operation = bulk.select(extended.BulkPlan("cancel", ids, spread_ms=DAY_MS))
        eventually(lambda: bulk.get(operation.id).state == "selected")
        bulk.confirm(operation.id)
        eventually(lambda: first.status().state == "cancelled")
        assert (cleaned, bulk.get(operation.id).state) == ([first.key], "running")

        bulk.stop(operation.id)
        eventually(lambda: bulk.get(operation.id).state == "stopped")
        assert sandbox.client.cancel_all(job_type="stay").done == 1
        sandbox.settle()
        assert second.status().state == "cancelled"


@pytest.mark.parametrize("by_ids", [False, True], ids=["filter", "ids"])
@pytest.mark.parametrize("field", ["unique_key", "debounce_key"])
def test_a_start_after_the_confirmation_is_not_cancelled_with_the_job_that_has_its_key(
    bulk, jobs, stream, job_type, field, by_ids
):
    keyed = {field: "k", "reference": job_type}
    keys = jobs.start_many(job_type, 99, reference=job_type)
    keys.append(old := jobs.start(job_type, **keyed))
    wanted = {"ids": list(map(str, keys))} if by_ids else {"filter": extended.Filter(job_type)}
    operation = bulk.confirm(bulk.select("cancel", spread_ms=1500, **wanted))
    new = jobs.start(job_type, **keyed)
    assert new != old
    assert jobs.start(job_type, **keyed) == new
    assert jobs.get(old)["state"] == "cancelled"
    assert counts(bulk.wait(operation)) == (100, 100, 0, 0)
    assert stream.take(job_type).key == new


def test_a_start_is_not_lost_in_an_incident_whose_handler_is_still_running(
    bulk, jobs, stream, job_type
):
    jobs.start_many(job_type, 200, delay_ms=DAY_MS)
    keys = {"unique_key": "k", "concurrency_key": job_type}
    old = jobs.start(job_type, **keys)
    stream.take(job_type)
    with pytest.raises(standard.MachineFailed):
        jobs.call(old, "fail", message="overran", delivery_token=1, retries=0, still_running=True)
    operation = begin_slow_cancel(bulk, group=job_type)
    assert jobs.get(old)["state"] == "incident"
    assert jobs.start(job_type, **keys) != old
    assert (jobs.get(old)["state"], jobs.get(old)["still_running"]) == ("cancelled", True)
    bulk.request("stopBulk", operation.id)


def test_a_start_cancels_no_job_that_the_operation_would_leave(bulk, jobs, job_type):
    jobs.start(job_type, delay_ms=DAY_MS)
    repeated = {"idempotency_key": "k", "unique_key": "repeated", "delay_ms": DAY_MS}
    first = jobs.start(job_type, **repeated)
    hurried = jobs.start(job_type, unique_key="hurried", delay_ms=DAY_MS)
    wanted = extended.Filter(job_type, "scheduled")
    operation = bulk.select("cancel", filter=wanted, spread_ms=3000 * DAY_MS)
    assert jobs.start(job_type, unique_key="repeated") == first
    jobs.call(hurried, "run_now")
    bulk.confirm(operation)
    assert jobs.start(job_type, **repeated) == first
    assert jobs.start(job_type, unique_key="hurried") == hurried
    assert [jobs.get(it)["state"] for it in (first, hurried)] == ["scheduled", "ready"]
    bulk.request("stopBulk", operation.id)
