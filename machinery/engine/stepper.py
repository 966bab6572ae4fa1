"""Takes requests in the order submitted, and stages their steps in the open batch.

The stepper owns the request queue, the cache and the open batch. The committer gets a batch from
`hand_over`, and returns it through `hand_back` if the store turned it down, or else `release`.
"""

import asyncio
from collections import deque
from collections.abc import Mapping

from machinery.core.errors import MachineNotFound, Unavailable
from machinery.core.steps import Call, History, Outcome
from machinery.engine import conflicts, staging
from machinery.engine.batch import FULL_BYTES, Batch
from machinery.engine.batch_parts import PendingWrite
from machinery.engine.cache import Cache
from machinery.engine.claims import CONFLICTS_BEFORE_CLAIM
from machinery.engine.decider import Decider, Decision
from machinery.engine.envelopes import Addresser
from machinery.engine.machine import Machine, advance_all
from machinery.engine.namespace import Namespace
from machinery.engine.requests import Destroy, Hold, Refresh, Request, Setback
from machinery.engine.slow_steps import SlowDecision, SlowSteps, Undecided, stimulus_of
from machinery.engine.states import (
    ANSWER_READ,
    AWAIT_DECISION,
    DECIDING,
    HAND_BACK,
    HAND_OVER,
    IDLE,
    INVALIDATE,
    RELEASE,
    STAGED,
)
from machinery.store.changes import Name
from machinery.store.records import Record

# Steps between two turns of the event loop.
_STEPS_AT_ONCE = 1024
# An idle store gets the first half of this many requests while the second half is decided. Or else
# callers who wait for their answers move as one batch, and each process works while the others
# wait. Fewer requests are not worth a second commit, and larger batches overlap anyway.
# A batch with starts is left whole, so that new jobs are delivered in the commit that creates them.
_HALVED = range(40, 200)


class Stepper:
    def __init__(
        self,
        namespace: Namespace,
        decider: Decider,
        cache_bytes: int,
        step_timeout_ms: int,
        processor_concurrency: int,
    ) -> None:
        self._namespace = namespace
        self._watchers = namespace.watchers
        self._decider = decider
        self._inline = decider.inline
        self._addresser = Addresser(namespace.number, namespace.reachable)
        self._queue: deque[Request] = deque()
        self._cache = Cache(namespace, cache_bytes)
        self._batch = Batch(self._addresser)
        self._has_work = asyncio.Event()
        self._is_working = False
        self._batches_away = 0  # Those that the committer has.
        self.slow_steps = SlowSteps(
            namespace, decider, step_timeout_ms, processor_concurrency, self._end_slow_step
        )
        # It is set while the open batch has something to commit.
        self.batch_ready = asyncio.Event()

    # What the engine calls.

    async def run(self) -> None:
        try:
            while True:
                await self._has_work.wait()
                self._has_work.clear()
                await self._work()
                if self._has_work.is_set():
                    await asyncio.sleep(0)
        finally:
            self.slow_steps.cancel_all()

    @property
    def idle(self) -> bool:
        has_work = self._has_work.is_set() or self.batch_ready.is_set()
        return not (has_work or self._is_working or self.slow_steps)

    def wake(self) -> None:
        """Gives the watchers a chance to act."""
        self._has_work.set()

    def submit(self, request: Request) -> None:
        if not self._queue:
            self._has_work.set()
        self._queue.append(request)

    def submit_all(self, requests: list[Request]) -> None:
        self._has_work.set()
        self._queue += requests

    def stage_write(
        self, write: PendingWrite, starts: Mapping[int, Outcome], parent: bytes | None, now: int
    ) -> None:
        """Adds the write to the open batch, with a new machine for each of `starts`."""
        batch = self._batch
        for machine_id, outcome in starts.items():
            machine = Machine.new(machine_id, parent)
            machine.size_bytes += batch.apply(machine, outcome, None, now)
            write.machines.append(machine)
        batch.machines += write.machines
        batch.writes.append(write)
        self._cache.add(write.machines)
        self._watchers.unannounced += write.machines
        self._has_work.set()

    # What a start calls that holds machines, by id. Either of the last two ends those holds.

    def new_batch(self) -> Batch:
        return Batch(self._addresser)

    def absorb(self, batch: Batch, held: dict[int, Machine]) -> bool:
        """Adds a batch of new machines and of copies of the held ones, unless a hold has lapsed."""
        if not all(machine.is_held for machine in held.values()):
            return False
        for machine in batch.machines:
            if original := held.pop(machine.id, None):
                machine.waiting, machine.is_awaited = original.waiting, original.is_awaited
                original.advance(ANSWER_READ)
                self._cache.remove(original)
        self._batch.absorb(batch)
        self._cache.add(batch.machines)
        self._watchers.unannounced += batch.machines
        self._has_work.set()
        return True

    def drop(self, held: dict[int, Machine]) -> None:
        """Forgets the machines, since a step that was not staged may have changed their memory."""
        while held:
            _, machine = held.popitem()
            if machine.is_held:
                machine.advance(ANSWER_READ)
                self._cache.remove(machine)
                self._queue.extendleft(reversed(machine.waiting or ()))
                if self._namespace.store.shared:  # Its commit ends any claim on the machine.
                    self._queue.append(Request(machine.id, Refresh(), lambda _: None))
                self._has_work.set()

    # What the committer calls.

    @property
    def staged_machines(self) -> int:
        return len(self._batch.machines)

    @property
    def staged_names(self) -> list[Name]:
        return self._batch.distinct_names()

    def hand_over(self) -> Batch:
        """Gives up the open batch, which then has no name twice, and opens a new one."""
        if conflicts.has_repeated_names(self._batch):
            self.settle_names({})
        batch, self._batch = self._batch, Batch(self._addresser)
        advance_all(batch.machines, HAND_OVER)
        self._batches_away += 1
        return batch

    def hand_back(self, batch: Batch) -> None:
        """Makes an amended batch the open one again. The steps staged since then follow its own."""
        advance_all(batch.machines, HAND_BACK)
        self._batches_away -= 1
        batch.absorb(self._batch)
        self._batch = batch

    def release(self, batch: Batch) -> None:
        """Frees the machines of a batch that is over, and goes on with their waiting requests."""
        for machine in batch.machines:
            machine.advance(RELEASE)
            machine.entries = machine.reentries = 0
            # One that has just ended is seldom needed again, and would crowd out those that are.
            if machine.state is not IDLE or (
                machine.label.ended and not (machine.stored_label.ended or machine.is_awaited)
            ):
                self._cache.remove(machine)
                if machine.waiting:
                    self._queue.extendleft(reversed(machine.waiting))
                continue
            if machine.stored_version > 1:  # Before that it is new enough, which spares short jobs.
                self._cache.mark_used(machine.id)
            machine.stored_version, machine.stored_label = machine.version, machine.label
            machine.stored_failure = machine.failure
            if machine.waiting:
                self._resume(machine)
        self._cache.trim()
        self._batches_away -= 1
        self._has_work.set()

    def offer_batch(self) -> None:
        """While a watcher may still add deliveries to its starts, the batch is kept back."""
        if not (self._batch.is_empty or (self._is_working and self._batch.writes)):
            self.batch_ready.set()

    def settle_names(self, owners: Mapping[Name, Record]) -> None:
        """Amends the open batch for the names that have these owners, or that it takes twice.

        The owner of a tag is failed in this batch, so it must not be in one that is committing.
        """
        batch = self._batch
        conflicts.settle_keys(batch, set(owners))
        tags = {new.name for new in batch.new_names if not new.is_key}
        seized = {tag: self._seize(owners[False, tag]) for tag in tags if (False, tag) in owners}
        conflicts.settle_tags(batch, seized, self._namespace.clock())
        self._watchers.unannounced += batch.machines

    def _seize(self, record: Record) -> Machine:
        """Brings a machine into the open batch, whatever it is doing."""
        machine = self._cache.get(record.id)
        if machine and machine.state is IDLE and machine.version != record.version:
            self._cache.remove(machine)
            machine = None
        if machine is None:
            self._cache.add([machine := Machine.loaded(record, History([]))])
            self._batch.join(machine, None)
            machine.advance(INVALIDATE)  # Its history was not loaded.
        elif machine.state is DECIDING:
            self._batch.join(machine, None)
            machine.advance(INVALIDATE)
            if request := self.slow_steps.withdraw(machine):  # If not, a start holds it.
                machine.retry_after_reload(request)
                self._has_work.set()
        else:
            self._batch.join(machine, None)
        return machine

    # Taking steps.

    async def _work(self) -> None:
        self._is_working = True
        await self._take_requests()
        before = len(self._queue)
        for watcher in self._watchers:
            await watcher.act()
        if len(self._queue) > before:
            await self._take_requests()
        self._is_working = False
        if self._batch.is_empty:  # No commit will come to release what was loaded for it.
            self._batch.held_bytes = 0
            self._cache.trim()
        self.offer_batch()
        if self._queue and self._may_load():  # If not, the end of a commit or of a step wakes us.
            self._has_work.set()

    def _may_load(self) -> bool:
        """Large machines stop further loads only while those could not take a step anyway."""
        return not self.slow_steps.are_full and self._batch.held_bytes < FULL_BYTES

    async def _take_requests(self) -> None:
        """Takes the requests at the head of the queue, loading their machines as needed."""
        queue = self._queue
        count = min(len(queue), _STEPS_AT_ONCE)
        if count in _HALVED and not (self._batches_away or self._batch.writes):
            count //= 2
        missed = self._take_cached([queue.popleft() for _ in range(count)])
        while missed and self._may_load():
            ids = list({request.machine_id: None for request in missed})
            loading, later = set(ids[: self._cache.load_limit]), []
            if len(loading) < len(ids):
                later = [request for request in missed if request.machine_id not in loading]
                missed = [request for request in missed if request.machine_id in loading]
            error = await self._load(list(loading))
            for request in self._take_cached(missed):
                machine_id = request.machine_id
                request.error = error or MachineNotFound(f"no machine has the id {machine_id}")
                request.done(request)
            missed = later
        queue.extendleft(reversed(missed))
        self._watchers.announce_labels()

    async def _load(self, ids: list[int]) -> Unavailable | None:
        store = self._namespace.store
        try:
            machines = await self._cache.load(ids)
        except Unavailable as error:
            store.health.failed(error)
            return error
        self._batch.held_bytes += sum([machine.size_bytes for machine in machines])
        if store.shared:  # Another node may have changed their labels.
            self._watchers.unannounced += machines
        return None

    def _take_cached(self, requests: list[Request]) -> list[Request]:
        """Steps or queues the requests whose machine is in memory, and returns the others."""
        missed, now, cached = [], self._namespace.clock(), self._cache.get
        for request in requests:
            machine = cached(request.machine_id)
            if machine is None:
                missed.append(request)
            elif machine.state is IDLE or (not machine.waiting and self._may_step_again(machine)):
                self._step(machine, request, now)
            elif machine.waiting is None:
                machine.waiting = deque([request])
            else:
                machine.waiting.append(request)
        return missed

    def _resume(self, machine: Machine) -> None:
        while machine.waiting and (machine.state is IDLE or self._may_step_again(machine)):
            self._step(machine, machine.waiting.popleft(), self._namespace.clock())

    def _may_step_again(self, machine: Machine) -> bool:
        return machine.state is STAGED and self._inline and self._batch.held_bytes < FULL_BYTES

    def _step(self, machine: Machine, request: Request, now: int) -> None:
        stimulus, failed = request.stimulus, machine.failure is not None
        if request.conflicts >= CONFLICTS_BEFORE_CLAIM and machine.state is IDLE:
            self.slow_steps.start(machine, request)
        elif self._inline and type(stimulus) is Call and not (failed or request.only_if):
            self._stage(machine, request, self._decider.now(machine, stimulus, now), now)
        elif not staging.needs_processor(machine, request, now):
            self._stage_without_processor(machine, request, now)
        elif self._inline:
            to_decide = stimulus_of(self._namespace, machine, request)
            self._stage(machine, request, self._decider.now(machine, to_decide, now), now)
        else:
            self.slow_steps.start(machine, request)

    def _stage_without_processor(self, machine: Machine, request: Request, now: int) -> None:
        if isinstance(request.stimulus, Hold):
            self._hold(machine, request, request.stimulus.version)
            return
        staging.stage_without_processor(self._batch, machine, request, now)
        if isinstance(request.stimulus, Destroy | Refresh | Setback):
            self._watchers.unannounced.append(machine)

    def _hold(self, machine: Machine, request: Request, version: int) -> None:
        """A start must not build on steps that may yet be rolled back, so it waits for those."""
        if machine.state is IDLE and machine.version >= version:
            machine.advance(AWAIT_DECISION)
            request.response = machine
            request.done(request)
        else:
            self._batch.join(machine, None)
            request.stimulus = Hold(0)
            machine.retry_after_reload(request)

    def _stage(self, machine: Machine, request: Request, decision: Decision, now: int) -> None:
        label = machine.label
        if not isinstance(decision, Outcome):
            staging.stage_error(self._batch, machine, request, decision, now)
        elif request.may_skip_commit and self._only_reads_what_is_durable(machine, decision):
            machine.advance(ANSWER_READ)
            self._cache.mark_used(machine.id)
            machine.memory, request.response = decision.memory, decision.response
            request.done(request)
        else:
            size = staging.stage_outcome(self._batch, machine, request, decision, now)
            machine.size_bytes += size
            self._cache.size_bytes += size
            if machine.size_bytes > machine.snapshot_due_bytes:
                machine.snapshot_due = 0
        if machine.label != label:
            self._watchers.unannounced.append(machine)

    def _only_reads_what_is_durable(self, machine: Machine, outcome: Outcome) -> bool:
        """With other nodes about, only a commit can tell whether the cached machine is current."""
        is_current = machine.state is not STAGED and not self._namespace.store.shared
        return is_current and machine.is_unchanged_by(outcome)

    def _end_slow_step(
        self, machine: Machine, request: Request, decision: SlowDecision, now: int
    ) -> None:
        self._has_work.set()
        if decision is Undecided.OUTDATED:
            self._batch.join(machine, None)
            machine.retry_after_reload(request)
        elif decision is Undecided.CURRENT:
            self._stage_without_processor(machine, request, now)
        else:
            self._stage(machine, request, decision, now)
        self._resume(machine)
