"""Holds the engine to the model through bursts, storage faults, restarts and a wandering clock."""

import asyncio
import itertools
from collections import Counter
from contextlib import suppress
from pprint import pformat

import msgspec
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from machinery.core import errors
from machinery.engine import committer
from tests.engine import model
from tests.engine.rig import APPLY_UNSEEN, LARGE_CACHE, LOSE, REFUSE, Rig, answers, until
from tests.engine.scripted import Script

TAGS = ("a", "b", "c", "d")
RECENT_MACHINES = 3


def scripts(timers, raises):
    """`events` is a count and `timer` an offset, until the request is sent."""
    return st.fixed_dictionaries(
        {
            "events": st.sampled_from([1, 2, 0]),
            "timer": st.sampled_from([None, *timers]),
            "tag": st.sampled_from([None] * 4 + [*TAGS]),
            "state": st.sampled_from(["working", "working", "ended"]),
            "failure": st.sampled_from([None] * 11 + ["gave up"]),
            "raises": st.sampled_from([None] * 18 + raises),
        }
    )


METHODS = st.sampled_from(["call"] * 6 + ["start", "repair"] * 2 + ["consult", "destroy", "tick"])
SCRIPTS = scripts([-5, 0, 10, 20], ["broken", "refused", "unavailable"])
REQUESTS = st.tuples(
    METHODS, st.integers(0, RECENT_MACHINES - 1), st.lists(SCRIPTS, min_size=1, max_size=2)
)
CLAIMS = st.tuples(st.integers(0, RECENT_MACHINES - 1), st.sampled_from(TAGS[:3]))
PLAIN = {"events": 1, "timer": None}
FAULTS = st.lists(st.sampled_from([None, REFUSE, APPLY_UNSEEN, LOSE]), min_size=1, max_size=3)


def answer_of(result):
    match result:
        case errors.MachineFailed():
            return ("failed", result.response)
        case errors.Unavailable():
            return model.AWAY if "is away" in str(result) else model.NOT_STORED
        case errors.OutcomeUnknown():
            return model.UNKNOWN
        case errors.MachineNotFound():
            return model.NOT_FOUND
        case errors.Refused():
            return model.REFUSED
        case errors.Broken():
            return model.BROKEN
        case BaseException():
            raise result
    return ("done", result if isinstance(result, bytes | None) else tuple(result))


class AutomatonRules(RuleBasedStateMachine):
    def __init__(self, rig, seen):
        super().__init__()
        self.runner = asyncio.Runner()
        self.rig, self.seen = self.runner.run(rig.__aenter__()), seen
        self.names = (f"s{number}" for number in itertools.count())
        self.ids = [self.runner.run(rig.start()) for _ in range(RECENT_MACHINES)]
        self.world = model.World(dict.fromkeys(self.ids, model.Machine(state="working")), {})

    def teardown(self):
        with self.runner:
            self.runner.run(self.rig.__aexit__())

    @rule(
        first=st.lists(REQUESTS, min_size=1, max_size=6),
        during_its_commit=st.lists(REQUESTS, max_size=3),
        faults=st.just([]) | FAULTS,
        clock_step=st.sampled_from([0, 0, 9, 10, 25, -15]),
        on_timeout=scripts([10], ["broken"]),
    )
    def burst(self, **arguments):
        self.take_burst(**arguments)

    def take_burst(self, first, during_its_commit, faults, clock_step, on_timeout):
        rig = self.rig
        rig.now += clock_step
        rig.processor.on_timeout = self.script(on_timeout)
        rig.store.faults.extend(faults)
        requests = self.runner.run(self.send(first, during_its_commit))
        observed = self.runner.run(self.observe())
        told = {request.answer for request in requests}
        assert model.NOT_STORED not in told or REFUSE in rig.store.struck
        assert model.UNKNOWN not in told or {APPLY_UNSEEN, LOSE} & {*rig.store.struck}
        story = (self.world, requests, rig.now, rig.processor.on_timeout, observed)
        assert model.explains(*story), pformat(story)
        self.world = observed
        self.seen.update(rig.store.struck)
        self.seen.update(f"{request.method} {request.answer[0]}" for request in requests)
        self.seen.update(timeouts=len(rig.processor.timeouts))
        rig.store.struck.clear()
        rig.processor.timeouts.clear()

    @rule(claims=st.lists(CLAIMS, min_size=3, max_size=6), split=st.sampled_from([6, 2]))
    def contest(self, claims, split):
        """Working machines set tags all at once: the same ones, and one that is stored."""
        for machine_id in list(self.world.machines):
            self.runner.run(self.rig.automaton.destroy(machine_id))
        self.world = model.World({}, {})
        starts = [("start", 0, [PLAIN | {"tag": tag} for tag in (TAGS[0], None, None)])]
        self.take_burst(starts, [], [], 0, PLAIN)
        calls = [("call", place, [PLAIN | {"tag": tag}]) for place, tag in claims]
        self.take_burst(calls[:split], calls[split:], [], 0, PLAIN)

    @rule()
    def restart(self):
        self.runner.run(self.rig.restart())
        assert self.runner.run(self.observe()) == self.world

    def script(self, fields):
        name, offset = next(self.names), fields["timer"]
        events = tuple(f"{name}.{number}" for number in range(fields["events"]))
        timer = None if offset is None else self.rig.now + offset
        return Script(name, **fields | {"events": events, "timer": timer})

    async def send(self, first, during_its_commit):
        rig = self.rig
        rig.store.gate = first_gate = asyncio.Event()
        sent = [self.submit(*request) for request in first]
        await until(lambda: rig.store.holding or all(task.done() for *_, task in sent))
        rig.store.gate = asyncio.Event()
        rig.store.gate.set()  # a commit that overlaps the first then overtakes it
        sent += [self.submit(*request) for request in during_its_commit]
        for _ in range(8):
            await asyncio.sleep(0)
        first_gate.set()
        results = await answers(*(task for *_, task in sent))
        await rig.fire_timers()
        rig.store.faults.clear()
        requests = []
        for (method, ids, plans, _), result in zip(sent, results, strict=True):
            if method == "start":
                started = (rig.processor.started.get(plan.name) for plan in plans)
                ids = tuple(filter(None, started))
                assert not {*ids} & {*self.ids}, "an id was used twice"
                self.ids += ids
            if method != "tick":
                requests.append(model.Request(method, ids, plans, answer_of(result)))
        return requests

    def submit(self, method, place, fields):
        automaton, alive = self.rig.automaton, sorted(self.world.machines)
        machine_id = (self.ids + alive)[-1 - place]
        plans = tuple(map(self.script, fields if method == "start" else fields[:1]))
        bodies = [msgspec.json.encode(plan) for plan in plans]
        request = {
            "start": lambda: automaton.start(bodies),
            "call": lambda: automaton.call(machine_id, *bodies),
            "consult": lambda: automaton.call(machine_id, *bodies, even_if_failed=True),
            "repair": lambda: automaton.repair(machine_id, *bodies),
            "destroy": lambda: automaton.destroy(machine_id),
            "tick": automaton.timers.fire_due,
        }[method]
        return method, (machine_id,), plans, asyncio.create_task(request())

    async def observe(self):
        automaton, world = self.rig.automaton, model.World({}, {})
        for machine_id in self.ids:
            with suppress(errors.MachineNotFound):
                record = await automaton.describe(machine_id)
                events = tuple(await self.rig.history(machine_id))
                assert record.last_event == len(events)
                state = record.label.state if record.failure is None else None
                world.machines[machine_id] = model.Machine(events, record.timer, state)
                self.seen.update(conflicts="tag" in (record.failure or ""))
        for tag in TAGS:
            with suppress(errors.MachineNotFound):
                world.tags[tag] = await automaton.resolve(tag)
        return world


@pytest.mark.parametrize(
    ("cache_bytes", "large_batch"),
    [(0, committer.LARGE_BATCH), (LARGE_CACHE, committer.LARGE_BATCH), (LARGE_CACHE, 1)],
    ids=["no cache", "large cache", "overlapping commits"],
)
def test_the_engine_does_what_the_model_does(
    new_database, inline, cache_bytes, large_batch, monkeypatch
):
    monkeypatch.setattr(committer, "LARGE_BATCH", large_batch)
    seen = Counter()
    run_state_machine_as_test(
        lambda: AutomatonRules(Rig(new_database(), inline=inline, cache_bytes=cache_bytes), seen),
        # Shrinking would take minutes, and a failure prints the one burst that has no explanation.
        settings=settings(max_examples=25, stateful_step_count=12, phases=[Phase.generate]),
    )
    expected = {REFUSE, APPLY_UNSEEN, LOSE, "timeouts", "conflicts"}
    expected |= {f"{method} done" for method in ("start", "call", "consult", "repair", "destroy")}
    expected |= {"call failed", "repair failed", "call not found", "call unknown", "call refused"}
    assert expected <= {*+seen}
