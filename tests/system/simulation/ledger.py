"""Everything that became durable, in order. Each commit is held to the limits as it happens."""

import json
from collections import defaultdict

from machinery.core.steps import FAILED
from machinery.store.records import GONE, Rule
from tests.system.simulation.cancels import Cancels
from tests.system.simulation.node import BULK, NAMESPACES
from tests.system.simulation.starts import Starts
from tests.system.simulation.story import Story
from tests.system.simulation.workflows import programs

# Steps from before the clock went back are committed within this time.
_STRADDLE_SECONDS = 3


class Ledger:
    def __init__(self, world):
        # The events of the machines that should be in the store.
        self.histories = {}
        self.jobs = {}
        self.parents = {}
        # The oracle of workflows and their children, if the run has any.
        self.workflows = None
        # Each job's variables carry a number `n` that no other request had.
        self.by_number = {}
        self.starts = Starts(world, self.jobs)
        self.cancels = Cancels(world, self.jobs)
        self.rules = defaultdict(Rule)
        # By client id: the cap for each type, and under None that for all of them.
        self.caps = {}
        self._entries = defaultdict(list)
        self._world = world

    def ruled(self, group, old, new):
        if self.rules[group] == old:
            self._world.log("rule", group, new)
            self._world.seen["pause"] += new.paused and not old.paused
            self.rules[group] = new
            if (old.rate_count, old.rate_period_ms) != (new.rate_count, new.rate_period_ms):
                self._entries[group].clear()

    def doubt(self, changes):
        """The dispatcher acts on staged steps, so it may have given these jobs' slots away."""
        for machine in changes.written:
            if job := self.jobs.get(machine.id):
                job.fills_slot = False

    def overtake(self, changes):
        """A later commit may be stored first, and with it the heir to a slot that these free."""
        for machine in changes.written:
            job, freed = self.jobs.get(machine.id), machine.stored_label.holder
            # Once it is stored, any lock that the job has is a new one, and counts.
            is_stored = len(self.histories.get(machine.id, ())) == machine.last_event
            ends_lock = freed and (machine.label.holder != freed or machine.entries)
            if job and ends_lock and (not is_stored or machine.label is GONE):
                job.fills_slot = False

    def committed(self, namespace, changes):
        self._world.log("commit", namespace, [machine.id for machine in changes.written])
        self._world.seen["snapshot"] += len(changes.snapshots)
        # The engine turns any exception in a step into a failure, also that of a check.
        broken = {it.id: it.failure for it in changes.written if it.label.state == FAILED}
        assert not broken, f"the engine has failed machines: {broken}"
        entered, born, debounced = [], [], []
        for machine_id, number, body in changes.events:
            history = self.histories.setdefault(machine_id, [])
            history.append(body)
            self._world.log("  event", machine_id, number, body)
            assert number == len(history), f"machine {machine_id}: event {number} is out of turn"
            event = json.loads(body)
            self._world.seen[event["event"]] += 1
            if namespace == BULK:
                self.cancels.committed(machine_id, event)
            elif namespace != NAMESPACES["jobs"]:
                self._world.seen[f"notice {event.get('what')}"] += 1
                self.parents.setdefault(machine_id, []).append(event)
            elif machine_id not in self.jobs and (number > 1 or event["type"] in programs.TYPES):
                self.workflows.committed(machine_id, event)
            elif number == 1:
                self.jobs[machine_id] = Story(event)
                born.append(self.jobs[machine_id])
            elif self.jobs[machine_id].add(event):
                entered.append((self.jobs[machine_id], event))
            elif event["event"] == "debounced":
                debounced.append((self.jobs[machine_id], event))
            self._world.seen["expired"] += event.get("expired", False)
        for machine_id in changes.destroyed():
            self._world.log("  destroyed", machine_id)
            self._world.seen["destroyed"] += 1
            del self.histories[machine_id]
            if machine_id in self.jobs:
                self.jobs[machine_id].destroy()
            else:
                self.workflows.destroyed(machine_id)
        self.by_number |= {job.created["variables"]["n"]: job for job in born}
        self.starts.committed(born, debounced, [job for job, _ in entered if not job.destroyed])
        locked = [job for job in self.jobs.values() if job.stream] if entered else []
        for job, event in entered:
            if job.destroyed:
                continue  # within one commit, so no worker hears of this lock
            self._check_rule(job, event["at"], locked)
            self._check_key(job, locked)
            self.cancels.check_entry(job)
            if event["event"] == "delivered":
                self._check_caps(job, event, locked)

    def _check_rule(self, job, at, locked):
        rule = self.rules[job.type]
        assert not rule.paused, f"job {job.key} was locked while {job.type} was paused"
        held = [it.key for it in locked if it.type == job.type]
        assert rule.max_held is None or len(held) <= rule.max_held, f"{held} exceed {rule}"
        self._world.seen["lock under a limit"] += rule.max_held is not None
        entries = self._entries[job.type]
        if self._world.loop.time() < self._world.stepped_back_at + _STRADDLE_SECONDS:
            entries.clear()
        elif rule.rate_count:
            self._world.seen["lock under a rate"] += 1
            entries.append(at)
            recent = [it for it in entries if at - rule.rate_period_ms < it <= at]
            assert len(recent) <= rule.rate_count, f"locks taken at {recent} exceed {rule}"

    def _check_key(self, job, locked):
        if job.stream and (key := job.created.get("concurrency_key")):
            self._world.seen["lock under a key"] += 1
            running = [*locked, *(it for it in self.jobs.values() if it.still_running)]
            held = {it.key for it in running if it.created.get("concurrency_key") == key}
            limit = job.created.get("concurrency_limit", 1)
            assert len(held) <= limit, f"{held} exceed the concurrency limit of job {job.key}"

    def _check_caps(self, job, event, locked):
        caps = self.caps[event["client_id"]]
        held = [it for it in locked if it.stream == event["stream"] and it.fills_slot]
        for job_type in (job.type, None):
            keys = [it.key for it in held if job_type in (it.type, None)]
            assert len(keys) <= caps[job_type], f"{event['stream']} holds {keys}, beyond {caps}"
