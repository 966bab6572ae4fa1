"""Random lives of a job, taken by the processor and by the model side by side.

A new field of `start` or a new call needs a strategy here and a rule in the model.
"""

import copy
import itertools
import json
from collections import Counter
from functools import partial

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from machinery.core.errors import Refused
from machinery_jobs.machine import SUSPECT_RANK
from tests.processors.jobs.model import BAD, DAY_MS, INVALID, MAX_BACKOFF_MS, ModelJob
from tests.processors.jobs.stepped import EPOCH, SteppedJob
from tests.support.thrift import as_json

pick = st.sampled_from
OBJECTS = pick([{}, {"a": 1}, {"a": 10**30, "b": "é\0"}, {"b": None, "c": {"d": [1]}}])
VARIABLES = pick([None, {}, {"a": 2}, {"a": {"x": 1}, "z": "😀"}, {"big": -(10**30)}, BAD])
CLIENTS = pick(["a", "a", "b"])
STREAMS = pick(["one", "one", "two"])
LOCKS = pick([0, 50, 1000, -1, DAY_MS + 1])
WAITS = pick([0, 40, 2000, DAY_MS + 1])
# How far a token is behind the latest. None is no token.
AGES = pick([0, 0, 0, None, None, 1, 2, -1, 1000])
STARTS = st.fixed_dictionaries(
    {"catch": pick([[], ["E1"], ["E2"], ["*"]])},
    optional={
        "variables": OBJECTS,
        "retries": pick([1, 2, 3, 10_001]),
        "retry_backoff_ms": WAITS | st.lists(WAITS, min_size=1, max_size=3),
        "max_lost_deliveries": pick([1, 2, 5]),
        "on_exhausted": pick(["incident", "fail"]),
        "delay_ms": pick([0, 40]),
        "priority": pick([1, -1, 2**31 - 1, -(2**31)]),
        "idempotency_key": st.just("once"),
        "reference": st.just("order 7"),
        "submit_id": st.just("submit 1"),
        "fairness_key": st.just("tenant"),
        "expires_in_ms": pick([0, 40, 45, 1500, 3 * DAY_MS, 3 * DAY_MS]),
    },
)
GATES = [{"concurrency_key": "k"} | it for it in ({}, {"concurrency_limit": 3}, {"ordered": True})]
KEYS = [{"unique_key": "u"}, {"debounce_key": "d"}, {"debounce_key": "d", "debounce_max_ms": 60}]
STARTS = st.builds(lambda a, b, c: a | b | c, STARTS, pick([{}, *GATES]), pick([{}, *KEYS]))
REPAIRS = st.fixed_dictionaries(
    {},
    optional={
        "retries": pick([1, 3, 10_001, 0]),
        "variables": VARIABLES,
        "delay_ms": pick([0, 40, -1]),
    },
) | pick([{}, {"cancel": True}, {"complete": {"a": 1}}, {"cancel": True, "retries": 1}])
GRACES = pick([0, 40, 1500, 600_000, 600_000, -1])
INTERRUPTIONS = ["nothing", "a lapse", "another's failure", "a mismatch", "an unsent delivery"]
REPORTS = ["keep", "hand back", "mismatch", "fail", "throw", "bad result", "bad failure"]

reached = Counter()


class JobLife(RuleBasedStateMachine):
    @initialize(fields=STARTS)
    def start(self, fields):
        self.job = SteppedJob({"type": "t", **fields}, retry_jitter=0)
        self.model = ModelJob(EPOCH, **fields)

    def both(self, name, **fields):
        before, events = copy.deepcopy(vars(self.model)), len(self.job.bodies)
        expected = getattr(self.model, name)(**fields)
        answer = self.job.call(name, **fields)
        assert answer.get("error", {}).get("code", 0) == expected, answer
        repeatable = name in ("complete", "cancel", "fail", "mismatch")
        # These two renew the lock of a handler that is still running, perhaps to the same deadline.
        may_renew = self.model.still_running and name in ("keep", "cancel")
        if before == vars(self.model) and (expected or repeatable) and not may_renew:
            assert len(self.job.bodies) == events, "a refusal or a repeat added an event"
        if "lock_until" in answer:
            assert answer["lock_until"] == self.model.lock.until
        reached[name, expected] += 1
        reached[name, "stopped by a refusal"] += expected and before["ending"] != self.model.ending
        return answer

    def token(self, age):
        return 0 if age is None else self.model.token - age

    @precondition(lambda self: self.model.state in ("completed", "caught", "cancelled"))
    @rule(fields=STARTS)
    def start_another(self, fields):
        self.start(fields)

    @rule(client=CLIENTS, stream=STREAMS, lock=LOCKS)
    def deliver(self, client, stream, lock):
        answer = self.both("deliver", client_id=client, stream=stream, lock_duration_ms=lock)
        if delivery := answer.get("delivery"):
            model = self.model
            assert delivery["delivery_token"] == model.token
            assert delivery["lock_until"] == model.lock.until
            assert (delivery["retries"], delivery["attempt"]) == (model.retries, model.attempt)
            assert delivery["variables"] == model.variables

    @precondition(lambda self: self.model.ending in (None, "incident"))
    @rule(client=CLIENTS, stream=STREAMS, lock=LOCKS, times=pick([1, 1, 3]))
    def go_on_to_a_later_delivery(self, client, stream, lock, times):
        for _ in range(times):
            if self.model.ending == "incident":
                self.repair({"retries": 0})
                self.repair({})
            while self.model.state in ("locked", "scheduled"):
                self.pass_time(max(self.model.timer - self.model.now, 0))
            self.deliver(client, stream, lock)

    @precondition(lambda self: self.model.ending in (None, "incident"))
    @rule(meanwhile=pick(INTERRUPTIONS), then=pick(REPORTS))
    def work_on_a_delivery(self, meanwhile, then):
        """Sequences that single random steps would seldom line up."""
        self.go_on_to_a_later_delivery("a", "one", 50, 1)
        if meanwhile == "a lapse":
            self.pass_time(50)
        elif meanwhile == "another's failure":
            self.fail_plainly("b", "", None)
        elif meanwhile != "nothing":
            self.mismatch(0, 600_000)
            self.go_on_to_a_later_delivery("a", "one", 50, 1)
            if meanwhile == "an unsent delivery":
                self.end_a_stream("one", unsent=True)
                self.go_on_to_a_later_delivery("a", "one", 50, 1)
        for client in ("a", "b"):
            self.extend_lock(client, 0, 50)
        self.progress(0.5, "", 0)
        if then == "keep":
            self.keep("a", "two", 0, 0)
        elif then == "hand back":
            self.hand_back(0, 0)
        elif then == "mismatch":
            for _ in range(2):
                self.mismatch(0, 1000)
        elif then == "bad result":
            self.end(BAD, "a", cancel=False)
        elif then == "bad failure":
            self.fail("a", BAD, "", 0, None, None)
        else:
            self.fail_plainly("a", "E1" if then == "throw" else "", 0)
        for token, _ in self.model.failures[-2:]:
            self.fail_plainly("a", "", self.model.token - token)

    @rule(ms=pick([1, 39, 40, 50, 1000, 30_000, DAY_MS]))
    def pass_time(self, ms):
        self.job.advance(ms)
        self.model.advance(ms)

    @rule(
        client=CLIENTS,
        variables=VARIABLES,
        code=pick(["", "", "", "E1", "E2"]),
        age=AGES,
        retries=pick([None, None, None, None, 0, 2, 10_001, -1]),
        backoff=pick([None, None, None, None, 0, 40, MAX_BACKOFF_MS + 1, -1]),
        still_running=st.booleans(),
    )
    def fail(self, client, variables, code, age, retries, backoff, still_running=False):
        self.both(
            "fail",
            client_id=client,
            variables=variables,
            error_code=code,
            delivery_token=self.token(age),
            retries=retries,
            retry_backoff_ms=backoff,
            error_type=f"Error{self.model.token}" if client == "a" else None,
            still_running=still_running,
        )

    @precondition(lambda self: self.model.ending is None and self.model.concurrency_key)
    @rule(cancel=st.booleans())
    def stop_a_job_that_runs(self, cancel):
        self.go_on_to_a_later_delivery("a", "one", 50, 1)
        if cancel:
            self.both("cancel")
        else:
            self.fail("a", None, "", 0, 0, None, still_running=True)
        reached["still running", self.model.state] += bool(self.model.still_running)

    @rule()
    def cancel_by_force(self):
        self.both("cancel", force=True)

    @rule(client=CLIENTS, code=pick(["", "", "E2"]), age=pick([0, 0, 1, 2, None]))
    def fail_plainly(self, client, code, age):
        self.fail(client, None, code, age, None, None)

    @rule(variables=VARIABLES, client=CLIENTS | st.none(), cancel=st.booleans())
    def end(self, variables, client, cancel):
        if cancel:
            self.both("cancel")
        else:
            self.both("complete", variables=variables, client_id=client)

    @rule(client=CLIENTS, age=AGES, lock=LOCKS)
    def extend_lock(self, client, age, lock):
        token = self.token(age)
        self.both("extend_lock", client_id=client, delivery_token=token, lock_duration_ms=lock)

    @rule(client=CLIENTS, stream=STREAMS, age=AGES, lock=LOCKS)
    def keep(self, client, stream, age, lock):
        fields = {"delivery_token": self.token(age), "lock_duration_ms": lock}
        self.both("keep", client_id=client, stream=stream, **fields)

    @rule(age=AGES, delay=pick([0, 40, -1]))
    def hand_back(self, age, delay):
        self.both("hand_back", delivery_token=self.token(age), delay_ms=delay)

    @rule(age=AGES, grace=GRACES)
    def mismatch(self, age, grace):
        in_a_row = bool(self.model.mismatches)
        self.both("mismatch", delivery_token=self.token(age), summary="unfit", grace_ms=grace)
        reached["end of a grace"] += in_a_row and self.model.state == "incident"

    @rule(
        variables=OBJECTS,
        delay=pick([None, 0, 40, 2000]),
        longest=pick([None, None, 50]),
        expiry=pick([None, None, 0, 1000]),
    )
    def debounce(self, variables, delay, longest, expiry):
        run_at, expires_at = (None if it is None else self.model.now + it for it in (delay, expiry))
        times = {"run_at": run_at, "debounce_max_ms": longest, "expires_at": expires_at}
        self.both("debounce", variables=variables, **times)

    @rule()
    def run_now(self):
        self.both("run_now")

    @rule(fraction=pick([0, 0.5, 1, -0.5, 1.5]), note=pick(["", "é" * 501]), age=AGES)
    def progress(self, fraction, note, age):
        events = len(self.job.bodies)
        answer = self.both("progress", fraction=fraction, note=note, delivery_token=self.token(age))
        stored = self.job.outcome.note
        assert (stored and json.loads(stored)) == (None if answer else self.model.last_progress)
        assert len(self.job.bodies) == events

    @rule(stream=STREAMS, unsent=pick([False, False, True]))
    def end_a_stream(self, stream, unsent):
        self.both("release", stream=stream, unsent=unsent)

    @rule(variables=VARIABLES, retries=pick([None, None, 0, 1, 4, 10_001]))
    def change(self, variables, retries):
        if retries is None:
            self.both("set_variables", variables=variables)
        else:
            self.both("update_retries", retries=retries)

    @precondition(lambda self: self.model.state == "incident")
    @rule(fields=REPAIRS)
    def repair(self, fields):
        try:
            self.job.repair(as_json(fields) if fields else b"")
            code = 0
        except Refused:
            code = INVALID
        assert code == self.model.repair(**fields)
        reached["repair", code] += 1

    @invariant()
    def agree(self):
        model, events = self.model, len(self.job.bodies)
        status, outcome = self.job.get(), self.job.outcome
        for name in ("state", "retries", "attempt", "variables", "output"):
            assert status[name] == getattr(model, name), name
        for name in ("priority", "concurrency_key", "reference"):
            assert status[name] == getattr(model, name), name
        for name in ("started_at", "ended_at", "worker", "error_type", "mismatch_since"):
            assert status[name] == getattr(model, name), name
        for name in ("fairness_key", "ordered", "unique_key", "debounce_key"):
            assert status[name] == getattr(model, name), name
        assert (status["expires_at"], status["expired"]) == (model.expires_at, model.expired)
        assert ("expired" in (status["message"] or "")) == model.expired
        assert len(self.job.keys) == model.keys
        if not model.ending:
            assert (status["message"] == "Mismatch: unfit") == bool(model.mismatches)
        assert len(self.job.bodies) == events
        assert outcome.timer == model.timer
        assert (outcome.failure is not None) == (model.state == "incident")
        assert outcome.label.state == model.state
        assert outcome.label.holder == (model.lock and model.lock.stream)
        assert outcome.label.reference == model.reference
        at_the_gate = model.state in ("ready", "locked")
        has_key = at_the_gate or model.still_running
        assert outcome.label.gate == (model.concurrency_key if has_key else None)
        assert outcome.label.admitted == status["still_running"] == bool(model.still_running)
        assert outcome.label.fairness_key == ((at_the_gate and model.fairness_key) or "")
        is_in_order = model.ordered and (model.still_running or model.ending in (None, "incident"))
        assert outcome.label.ordering_key == (model.concurrency_key if is_in_order else None)
        assert outcome.label.gate_limit == model.concurrency_limit
        if not model.ending:
            assert outcome.label.rank + model.priority == SUSPECT_RANK * (model.lost_in_a_row >= 3)
            reached["suspect"] += model.lost_in_a_row >= 3
        reached[model.state] += 1
        reached["expired", bool(model.deliveries)] += model.expired


def test_the_processor_follows_the_model():
    for meanwhile, then in itertools.product(INTERRUPTIONS, REPORTS):
        life = JobLife()
        life.start({"catch": []})
        life.work_on_a_delivery(meanwhile, then)
        life.agree()
    life.mismatch(0, -1)
    life.start({"catch": [], "max_lost_deliveries": 5})
    life.go_on_to_a_later_delivery("a", "one", 50, 4)  # Three deliveries are lost.
    life.agree()
    for keys, expiry, then in itertools.product(KEYS, [45, DAY_MS], REPORTS):
        life.start({"catch": ["E1"], "delay_ms": 40, "expires_in_ms": expiry, **keys})
        for move in (
            partial(life.debounce, {"a": 1}, 2000, None, 100 if expiry == 45 else expiry),
            partial(life.work_on_a_delivery, "nothing", then),
            partial(life.debounce, {"a": 2}, 0, None, None),
            partial(life.pass_time, DAY_MS),
        ):
            move()
            life.agree()
    for how, cancel, then in itertools.product(["incident", "fail"], [True, False], range(4)):
        life.start({"catch": [], "concurrency_key": "k", "ordered": True, "on_exhausted": how})
        for move in (
            partial(life.stop_a_job_that_runs, cancel),
            partial(life.keep, "a", "one", 0, 1000),
            partial(life.pass_time, 50),
            [
                partial(life.hand_back, 0, 0),
                partial(life.end, None, "a", cancel=False),
                partial(life.end, None, "a", cancel=True),
                life.cancel_by_force,
            ][then],
            partial(life.pass_time, 1000),
        ):
            move()
            life.agree()
    run_state_machine_as_test(JobLife, settings=settings(max_examples=100, stateful_step_count=40))
    states = ["scheduled", "ready", "locked", "completed", "caught", "cancelled", "incident"]
    answers = {"fail": (0, 4, 6), "extend_lock": (0, 1, 2), "keep": (0, 1, 6), "repair": (0, 4)}
    answers |= {"run_now": (0, 6), "progress": (0, 1, 4, 6), "mismatch": (0, 4)}
    wanted = [*states, "suspect", *((name, c) for name, codes in answers.items() for c in codes)]
    wanted += ["end of a grace", ("expired", False), ("expired", True)]
    wanted += [("still running", state) for state in ("cancelled", "caught", "incident")]
    wanted += [("debounce", code) for code in (0, 4, 6)]
    wanted += [(name, "stopped by a refusal") for name in ("complete", "fail")]
    assert not [each for each in wanted if not reached[each]], "the run was too shallow"
