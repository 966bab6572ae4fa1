"""Random work for the real engine, store and dispatcher, judged by the model after every move.

Which stream gets a job can differ from run to run, so nothing that is drawn depends on it.
"""

import asyncio
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.system.controls.model import SUSPECT_AFTER, Model, Stream
from tests.system.controls.rig import EPOCH, LOCK_MS, Rig

pick = st.sampled_from
TYPES = pick(["a", "a", "b"])
WHICH = st.integers(0, 11)
KEYS = st.just({}) | st.fixed_dictionaries(
    {"concurrency_key": pick(["k", "k", "l"]), "concurrency_limit": pick([1, 1, 2, 3])}
)
JOBS = st.builds(
    dict.__or__,
    KEYS,
    st.fixed_dictionaries(
        {
            "type": TYPES,
            "priority": pick([0, 0, 5, -5]),
            "delay_ms": pick([0, 0, 0, 300]),
            "idempotency_key": pick([None, None, None, "x", "y"]),
        }
    ),
)
REQUESTS = st.lists(JOBS, min_size=1, max_size=5)
CAPS = st.fixed_dictionaries({"a": pick([1, 2, 5]), "b": pick([1, 3])})
CAPS_IN_ALL = pick([None, 1, None, 3])
ENDINGS = pick(["complete", "complete", "cancel", "destroy", "fail", "hand_back", "incident"])


class Controls(RuleBasedStateMachine):
    def __init__(self, open_store, reached):
        super().__init__()
        self.runner, self.reached = asyncio.Runner(), reached
        self.run = self.runner.run
        self.model = Model(EPOCH, LOCK_MS)
        self.rig = Rig(
            open_store, suspect_after_lost_deliveries=SUSPECT_AFTER, default_max_lost_deliveries=999
        )
        self.run(self.rig.__aenter__())

    def teardown(self):
        self.reached.update(self.model.waited_for)
        with self.runner:
            self.run(self.rig.__aexit__())

    def judge(self, *, in_order=True):
        """Changes that happen at the same moment have no order among them."""
        self.model.judge(self.run(self.rig.settle()), in_order=in_order)
        stored = self.run(self.rig.store.describe(self.rig.namespace, list(self.model.jobs)))
        assert {it.id: (it.label.state, it.label.holder) for it in stored} == {
            key: (self.model.state(job), job.holder) for key, job in self.model.jobs.items()
        }
        counts = self.run(self.rig.store.reports.counts(self.rig.namespace))
        assert sum(count.machines for count in counts) == len(self.model.jobs)

    def one_of(self, which, *states):
        jobs = [job for job in self.model.jobs.values() if self.model.state(job) in states]
        return jobs[which % len(jobs)] if jobs else None

    @initialize(jobs=st.lists(JOBS, min_size=6, max_size=12), caps=CAPS, cap_in_all=CAPS_IN_ALL)
    def begin(self, jobs, caps, cap_in_all):
        self.start([jobs])
        self.connect(caps, cap_in_all)

    @rule(requests=st.lists(REQUESTS, min_size=1, max_size=2))
    def start(self, requests):
        async def race():
            return await asyncio.gather(*map(self.rig.start_many, requests))

        starts = [
            (position in started.existed, started[position], job)
            for jobs, started in zip(requests, self.run(race()), strict=True)
            for position, job in enumerate(jobs)
        ]
        for existed, key, job in sorted(starts, key=lambda start: start[0]):
            assert self.model.start(key, job) == existed
            self.reached["existed"] += existed
        self.judge(in_order=len(requests) == 1)

    @rule(moves=st.lists(st.tuples(WHICH, ENDINGS, pick([0, 0, 300])), min_size=1, max_size=4))
    def end_locks_in_turn(self, moves):
        for which, how, wait_ms in moves:
            if job := self.one_of(which, "locked"):
                self.run(self.end(job, how, wait_ms))
                self.judge()

    @rule(how=ENDINGS)
    def end_all_locks_at_once(self, how):
        async def end_all():
            await asyncio.gather(*(self.end(job, how, 0) for job in self.model.locked()))

        self.run(end_all())
        self.judge(in_order=False)

    @rule(which=WHICH, how=pick(["complete", "cancel", "destroy"]))
    def end_a_waiting_job(self, which, how):
        if job := self.one_of(which, "ready", "scheduled"):
            self.run(self.end(job, how, 0))
            self.judge()

    @rule()
    def end_the_handlers_of_cancelled_jobs(self):
        for job in [it for it in self.model.jobs.values() if it.still_running]:
            self.run(self.rig.call(job.key, "hand_back", delivery_token=job.token))
            job.still_running = False
            self.judge()

    async def end(self, job, how, wait_ms):
        rig, model, answer = self.rig, self.model, {}
        if how == "destroy":
            await rig.automaton.destroy(job.key)
            del model.jobs[job.key]
        elif how == "fail":
            fields = {"delivery_token": job.token, "retries": 5, "retry_backoff_ms": wait_ms}
            answer = await rig.call(job.key, how, **fields)
            model.give_back(job, wait_ms)
        elif how == "hand_back":
            answer = await rig.call(job.key, how, delivery_token=job.token, delay_ms=wait_ms)
            model.give_back(job, wait_ms)
        elif how == "incident":
            answer = await rig.call(job.key, "fail", retries=0)
            model.end(job, how)
        else:
            answer = await rig.call(job.key, how)
            model.end(job, {"complete": "completed", "cancel": "cancelled"}[how])
        assert answer == {}

    @rule(which=WHICH)
    def wake(self, which):
        if job := self.one_of(which, "scheduled", "incident"):
            if job.ending:
                self.run(self.rig.automaton.repair(job.key, b""))
                job.ending, job.lost = None, 0
            else:
                assert self.run(self.rig.call(job.key, "run_now")) == {}
            job.not_before = 0
            self.judge()

    @rule(ms=pick([1, 299, 300, 500, LOCK_MS]))
    def pass_time(self, ms):
        self.run(self.rig.advance(ms))
        self.judge(in_order=not self.model.advance(ms))

    @rule(job_type=TYPES, paused=pick([False, False, True]), most=pick([None, None, 1, 3]))
    def pause_or_limit(self, job_type, paused, most):
        self.run(self.rig.set_rule(job_type, paused=paused, max_held=most))
        self.model.rules[job_type].paused, self.model.rules[job_type].max_held = paused, most
        self.judge()

    @rule(job_type=TYPES, rate=pick([(None, None), (1, 300), (2, 500), (4, 1000)]))
    def set_a_rate(self, job_type, rate):
        self.run(self.rig.set_rule(job_type, rate_count=rate[0], rate_period_ms=rate[1]))
        stated = self.model.rules[job_type]
        stated.rate, stated.period = rate
        if not stated.rate:
            stated.times.clear()
        self.judge()

    @precondition(lambda self: len(self.model.streams) < 3)
    @rule(caps=CAPS, cap_in_all=CAPS_IN_ALL)
    def connect(self, caps, cap_in_all):
        name, dispatcher = self.rig.connect(**caps), self.rig.dispatcher
        dispatcher.limit(dispatcher.streams[name], cap_in_all or 0)
        self.model.streams[name] = Stream(dict(caps), cap_in_all)
        self.judge()

    @precondition(lambda self: self.model.streams)
    @rule(which=WHICH, job_type=TYPES, cap=pick([None, 0, 1, 4]))
    def change_a_stream(self, which, job_type, cap):
        name = list(self.model.streams)[which % len(self.model.streams)]
        self.model.streams[name].caps[job_type] = cap
        if cap is None:
            self.rig.disconnect(name)
            del self.model.streams[name]
            self.model.lose(self.model.locked(holder=name))
        elif cap:
            self.rig.subscribe(name, job_type, cap)
        else:
            self.rig.dispatcher.unsubscribe(self.rig.dispatcher.streams[name], job_type)
        self.judge(in_order=cap is not None)

    @rule(caps=CAPS, cap_in_all=CAPS_IN_ALL)
    def restart(self, caps, cap_in_all):
        """The locks of the old streams stay until they lapse."""
        self.run(self.rig.restart())
        self.model.streams.clear()
        self.connect(caps, cap_in_all)


@pytest.mark.sqlite  # each example needs a new database, which is slow on PostgreSQL
def test_the_server_follows_the_model(new_database):
    reached = Counter()
    run_state_machine_as_test(
        lambda: Controls(new_database(), reached),
        settings=settings(max_examples=30, stateful_step_count=40),
    )
    wanted = ["pause", "limit", "rate", "key", "cap", "cap in all", "a suspect", "existed"]
    assert not [each for each in wanted if not reached[each]], "the run was too shallow"
