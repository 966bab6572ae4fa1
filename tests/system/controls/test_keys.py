"""Unique keys, debounce keys and submit ids, alone and together."""

import asyncio

import pytest

from machinery.core.errors import MachineNotFound, Refused
from machinery.core.ids import submit_once_key
from machinery.operations import kept_keys
from tests.system.controls.rig import EPOCH, LOCK_MS

WEEK_MS = 7 * 86_400_000
UNIQUE, DEBOUNCED = {"unique_key": "k"}, {"debounce_key": "k"}
EITHER = pytest.mark.parametrize("key", [UNIQUE, DEBOUNCED], ids=["unique", "debounce"])


async def status(rig, job, *names):
    found = await rig.call(job, "get")
    return tuple(found[name] for name in names)


async def test_a_unique_key_holds_through_a_delay_a_lock_a_backoff_and_an_incident(rig):
    job = await rig.start("a", variables={"n": 1}, delay_ms=100, **UNIQUE)

    async def is_found_as(state):
        await rig.settle()
        again = await rig.start_many([{"type": "a", "variables": {"n": 2}, **UNIQUE}])
        assert (again, list(again.existed)) == ([job], [0])
        assert await status(rig, job, "state", "variables") == (state, {"n": 1})

    await is_found_as("scheduled")
    await rig.advance(100)
    await is_found_as("ready")
    rig.connect(a=1)
    await is_found_as("locked")
    await rig.call(job, "fail", delivery_token=1, retry_backoff_ms=100)
    await is_found_as("scheduled")
    await rig.call(job, "fail", retries=0)
    await rig.restart()
    await is_found_as("incident")
    await rig.automaton.repair(job, b'{"complete": {}}')
    assert await rig.start("a", **UNIQUE) != job


@EITHER
@pytest.mark.parametrize("how", ["complete", "cancel", "caught", "exhausted", "expiry", "destroy"])
async def test_any_end_frees_the_key(rig, key, how):
    job = await rig.start("a", catch=["E"], on_exhausted="fail", expires_in_ms=100, **key)
    await {
        "caught": lambda: rig.call(job, "fail", error_code="E"),
        "exhausted": lambda: rig.call(job, "fail", retries=0),
        "expiry": lambda: rig.advance(100),
        "destroy": lambda: rig.automaton.destroy(job),
    }.get(how, lambda: rig.call(job, how))()
    successor = await rig.start("a", **key)
    assert successor != job
    if how != "destroy":  # Removing the old job must not take the key from the new one.
        await rig.automaton.destroy(job)
    assert await rig.start("a", **key) == successor


async def test_keys_of_other_kinds_or_types_do_not_match(rig):
    kinds = ("idempotency_key", "unique_key", "debounce_key")
    names = [("a", "bc"), ("ab", "c"), ("b", "bc")]
    jobs = [{"type": job_type, kind: key} for kind in kinds for job_type, key in names]
    assert len(set(await rig.start_many([*jobs, {"type": "a", "submit_id": "bc"}]))) == 10


async def test_a_debounced_start_replaces_variables_delay_and_expiry_and_nothing_else(rig):
    rig.connect(a=9)
    first = {"variables": {"a": 1}, "delay_ms": 100, "expires_in_ms": 120, "priority": 1}
    job = await rig.start("a", reference="first", **first, **DEBOUNCED)
    await rig.advance(99)
    later = {"variables": {"b": 2}, "delay_ms": 50, "priority": 2, "fairness_key": "f"}
    assert await rig.start("a", reference="later", **later, **DEBOUNCED) == job
    assert await status(rig, job, "variables", "expires_at") == ({"b": 2}, None)
    assert await status(rig, job, "priority", "reference", "fairness_key") == (1, "first", None)
    await rig.advance(49)
    assert await rig.delivered() == []
    await rig.advance(1)
    assert await rig.delivered() == [job]


@pytest.mark.parametrize(
    ("first", "later", "due"),
    [
        ({}, {"run_at": EPOCH + 700}, 700),
        ({}, {"run_at": EPOCH + 60}, 60),
        ({}, {"run_at": EPOCH}, None),
        ({}, {}, None),
        ({"debounce_max_ms": 120}, {"delay_ms": 100}, 120),
        ({"debounce_max_ms": 120}, {"run_at": EPOCH + 700, "debounce_max_ms": 500}, 120),
        ({"debounce_max_ms": 500}, {"delay_ms": 100, "debounce_max_ms": 120}, 120),
        ({"debounce_max_ms": 30}, {"delay_ms": 100}, None),
    ],
)
async def test_when_a_debounced_job_is_due(rig, first, later, due):
    job = await rig.start("a", delay_ms=100, **first, **DEBOUNCED)
    await rig.advance(50)
    assert await rig.start("a", **later, **DEBOUNCED) == job
    expected = ("scheduled", EPOCH + due) if due else ("ready", None)
    assert await status(rig, job, "state", "run_at") == expected


async def test_a_ready_job_is_put_off_again_but_a_delivered_one_never(rig):
    job = await rig.start("a", **DEBOUNCED)
    assert await rig.start("a", delay_ms=100, **DEBOUNCED) == job
    stream = rig.connect(a=1)
    assert await rig.delivered() == []
    await rig.advance(100)
    assert await rig.delivered() == [job]
    rig.disconnect(stream)
    await rig.advance(LOCK_MS)
    assert await status(rig, job, "state") == ("ready",)
    successor = await rig.start("a", variables={"n": 2}, **DEBOUNCED)
    assert await status(rig, job, "variables") == ({},)
    await rig.call(job, "complete")
    assert await rig.start("a", **DEBOUNCED) == successor != job


async def test_a_job_that_became_an_incident_before_its_delivery_takes_no_start(rig):
    job = await rig.start("a", **DEBOUNCED)
    await rig.call(job, "fail", retries=0)
    successor = await rig.start("a", **DEBOUNCED)
    await rig.automaton.repair(job, b"")
    assert await rig.start("a", **DEBOUNCED) == successor != job


async def test_a_start_that_comes_before_a_late_expiry_timer_is_not_lost(rig):
    job = await rig.start("a", delay_ms=100, expires_in_ms=50, **DEBOUNCED)
    rig.now += 60
    assert await rig.start("a", expires_in_ms=50, **DEBOUNCED) == job
    rig.connect(a=1)
    assert await rig.delivered() == [job]


@EITHER
async def test_a_list_is_taken_in_order_with_keys_of_its_own_and_of_stored_jobs(rig, key):
    [kind] = key
    old = await rig.start("a", variables={"n": -1}, **{kind: "old"})
    names = ["new", "old", None, "new", "old"]
    started = await rig.start_many(
        [{"type": "a", "variables": {"n": n}, kind: name} for n, name in enumerate(names)]
    )
    new, _, plain, *_ = started
    assert (started, list(started.existed)) == ([new, old, plain, new, old], [1, 3, 4])
    numbers = [(await rig.call(it, "get"))["variables"]["n"] for it in (new, old, plain)]
    assert numbers == ([0, -1, 2] if key == UNIQUE else [3, 4, 2])


async def test_a_refused_start_changes_nothing_and_fails_no_other_request(rig):
    large = await rig.start("a", headers={"h": "x" * 1_200_000}, debounce_key="large")
    small = await rig.start("a", debounce_key="small")
    refused = [
        {"type": "a", "reference": "lost"},
        {"type": "a", "variables": {"n": 1}, "debounce_key": "small"},
        {"type": "a", "variables": {"text": "x" * 1_200_000}, "debounce_key": "large"},
    ]
    refusal, other = await asyncio.gather(
        rig.start_many(refused), rig.start("b", **DEBOUNCED), return_exceptions=True
    )
    assert isinstance(refusal, Refused)
    assert "`debounce_key`" in str(refusal)
    assert "max_job_bytes" in str(refusal)
    assert [await status(rig, it, "variables") for it in (large, small, other)] == [({},)] * 3
    counts = await rig.store.reports.counts(rig.namespace)
    assert sum(it.machines for it in counts) == 3


async def test_a_burst_on_one_key_shares_its_commits(rig, monkeypatch):
    commit, commits = rig.store.commit, []
    monkeypatch.setattr(rig.store, "commit", lambda *it: commits.append(it) or commit(*it))
    starts = [rig.start("a", variables={"n": n}, **DEBOUNCED) for n in range(200)]
    [job] = set(await asyncio.gather(*starts))
    assert len(await rig.automaton.history(job, None, None, 2**30)) == 200
    assert len(commits) < 20


@EITHER
@pytest.mark.parametrize("name", ["idempotency_key", "submit_id"])
async def test_a_repeat_finds_the_job_that_it_matched_and_does_nothing(rig, key, name):
    job = await rig.start("a", **key)
    repeated = {"variables": {"n": 1}, name: "once", **key}
    assert await rig.start("a", **repeated) == job
    await rig.start("a", variables={"n": 2}, **key)
    assert await rig.start("a", **repeated) == job
    assert await status(rig, job, "variables") == ({} if key == UNIQUE else {"n": 2},)
    await rig.call(job, "complete")
    successor = await rig.start("a", **key)
    assert await rig.start("a", **repeated) == job
    assert await status(rig, successor, "variables") == ({},)


async def test_the_submit_id_goes_before_the_idempotency_key_and_that_before_the_rest(rig):
    keys = [{"submit_id": "k"}, {"idempotency_key": "k"}, UNIQUE]
    jobs = [await rig.start("a", **key) for key in keys]
    assert await rig.start("other type", **keys[0]) == jobs[0]
    assert await rig.start("a", **keys[0], **keys[1], **keys[2]) == jobs[0]
    assert await rig.start("a", submit_id="new", **keys[1], **keys[2]) == jobs[1]
    assert await rig.start("a", submit_id="new") == jobs[1]


@pytest.mark.parametrize("matched", [None, "idempotency_key", "unique_key", "debounce_key"])
async def test_a_submit_id_outlasts_its_job_for_seven_days(rig, matched):
    key = {matched: "k"} if matched else {}
    if matched:
        await rig.start("a", **key)
        await rig.advance(1000)
    job = await rig.start("a", submit_id="s", **key)
    await rig.automaton.destroy(job)
    await rig.restart()
    await rig.advance(WEEK_MS)
    assert await kept_keys.sweep(rig.store, lambda: rig.now) == 0
    again = await rig.start_many([{"type": "a", "submit_id": "s", **key}, {"type": "a"}])
    assert (again[0], list(again.existed)) == (job, [0])
    assert await rig.automaton.resolve(submit_once_key("s"), is_key=True) == job
    await rig.advance(1)
    assert await kept_keys.sweep(rig.store, lambda: rig.now) == 1
    with pytest.raises(MachineNotFound):
        await rig.automaton.resolve(submit_once_key("s"), is_key=True)
    assert await rig.start("a", submit_id="s", **key) > again[1]


async def test_old_submit_ids_go_in_batches_and_a_stored_job_keeps_its_own(rig, monkeypatch):
    monkeypatch.setattr(kept_keys, "_BATCH", 4)
    old = [{"type": "a", "submit_id": str(n)} for n in range(10)]
    jobs = await rig.start_many(old)
    await rig.advance(WEEK_MS + 1)
    await rig.start("a", submit_id="young")
    assert await rig.store.maintenance.forget_keys(rig.now, 1) == 1
    assert await kept_keys.sweep(rig.store, lambda: rig.now) == 9
    assert await rig.start_many(old) == jobs
