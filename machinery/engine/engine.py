"""Takes the steps of one namespace and commits them in groups.

One task stages steps in the open batch while another commits the batch before it. Nothing waits
for a batch to fill: an idle engine commits a single step at once, and a busy one commits whatever
gathered during the last sync.

- Requests for one machine are taken in the order submitted, one at a time.
- A machine whose steps are being committed takes no more until they are settled, so no step ever
  builds on another batch's unconfirmed outcome.
- Every answer, even a refusal, waits for its batch, so nothing is shown before it is durable.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from typing import cast

from machinery.core.errors import (
    Broken,
    MachineFailed,
    MachineNotFound,
    MachineryError,
    OutcomeUnknown,
    Unavailable,
)
from machinery.core.steps import (
    Call,
    Clock,
    History,
    Outcome,
    Processor,
    Repair,
    StaleSnapshot,
    Stimulus,
    Timeout,
)
from machinery.engine.batch import Batch
from machinery.engine.cache import Cache
from machinery.engine.decider import Decider, Decision
from machinery.engine.machine import GONE, Destroy, Machine, Request
from machinery.store.interface import Record, Store, TagsTaken

log = logging.getLogger(__name__)

# Steps between two turns of the event loop, and so also the most machines loaded at once.
_PASS = 256


class Watcher:
    """Follows the machines of a namespace. Its methods must neither block nor raise."""

    def relabelled(self, machines: list[Machine]) -> None:
        """These labels were staged, or fell back to the stored ones after a failed commit."""

    async def act(self) -> None:
        """The moment to submit requests that should share a commit with the staged steps."""

    def settled(self, machines: list[Machine]) -> None:
        """These machines' commit is over. `stored_label` is still the one from before it."""


class Engine:
    def __init__(
        self, store: Store, namespace: int, processor: Processor, clock: Clock, cache_bytes: int
    ) -> None:
        self.store = store
        self.namespace = namespace
        self.clock = clock
        self.watchers: list[Watcher] = []
        self.available_since = clock()
        self.trouble: MachineryError | None = None
        self._decider = Decider(processor)
        self._inline = processor.inline
        self._cache = Cache(cache_bytes)
        self._queue: deque[Request] = deque()
        self._open = Batch()
        self._relabelled: list[Machine] = []
        self._deciding: set[asyncio.Task[None]] = set()
        self._to_step = asyncio.Event()
        self._to_commit = asyncio.Event()
        self._stepping = self._committing = False

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_stepping())
                tasks.create_task(self._keep_committing())
        finally:
            for task in self._deciding:
                task.cancel()

    @property
    def idle(self) -> bool:
        due = self._to_step.is_set() or self._to_commit.is_set()
        return not (due or self._stepping or self._committing or self._deciding)

    def submit(self, request: Request) -> None:
        if not self._queue:
            self._to_step.set()
        self._queue.append(request)

    def wake(self) -> None:
        """Gives the watchers a chance to act."""
        self._to_step.set()

    async def start(self, arguments: Sequence[bytes]) -> Sequence[int]:
        """Starts all of the machines in one commit, or none."""
        ids = await self.store.allocate_ids(len(arguments))
        now = self.clock()
        outcomes = await self._decider.start(ids, arguments, now)
        batch = self._open
        for machine_id, outcome in zip(ids, outcomes, strict=True):
            machine = Machine(machine_id, 0, now, None, None, GONE, GONE, None)
            batch.join(machine, None)
            machine.weight += batch.apply(machine, outcome, None, now)
            self._cache.add(machine)
            self._relabelled.append(machine)
        waiter = asyncio.get_running_loop().create_future()
        batch.waiters.append(waiter)
        self._to_step.set()
        if failure := await waiter:
            raise failure
        return ids

    async def _keep_stepping(self) -> None:
        while True:
            await self._to_step.wait()
            self._to_step.clear()
            self._stepping = True
            await self._pass()
            if self._relabelled:
                self._announce_labels()
            before = len(self._queue)
            for watcher in self.watchers:
                await watcher.act()
            if len(self._queue) > before:
                await self._pass()
                self._announce_labels()
            self._stepping = False
            if self._open.machines or self._open.waiters:
                self._to_commit.set()
            if self._queue:
                self._to_step.set()
            if self._to_step.is_set():
                await asyncio.sleep(0)

    async def _pass(self) -> None:
        """Takes the requests at the head of the queue, loading their machines as needed."""
        queue = self._queue
        missed = self._offer([queue.popleft() for _ in range(min(len(queue), _PASS))])
        if not missed:
            return
        error: MachineryError | None = None
        try:
            ids = list({request.machine_id for request in missed})
            for record, history in await self.store.load(self.namespace, ids):
                if self._cache.get(record.id) is None:
                    self._cache.add(Machine.of(record, history))
        except Unavailable as trouble:
            error = trouble
            self._note_trouble(trouble)
        for request in self._offer(missed):
            request.error = error or MachineNotFound(f"no machine has the id {request.machine_id}")
            request.done(request)

    def _offer(self, requests: list[Request]) -> list[Request]:
        """Steps or queues the requests whose machine is in memory, and returns the others."""
        missed = []
        now, batch, cached = self.clock(), self._open, self._cache.get
        chains = self._inline
        for request in requests:
            machine = cached(request.machine_id)
            if machine is None:
                missed.append(request)
            elif machine.owner is None or (
                machine.owner is batch and chains and not machine.spent and not machine.waiting
            ):
                self._step(machine, request, now)
            elif machine.waiting is None:
                machine.waiting = deque([request])
            else:
                machine.waiting.append(request)
        return missed

    def _step(self, machine: Machine, request: Request, now: int) -> None:
        stimulus = request.stimulus
        if isinstance(stimulus, Call):
            needed = machine.failure is None or stimulus.even_if_failed
            if not needed:
                request.error = MachineFailed(cast("str", machine.failure))
        elif isinstance(stimulus, Timeout):
            needed = machine.timer is not None and machine.timer <= now
        elif isinstance(stimulus, Repair):
            needed = machine.failure is not None
        else:
            needed = False
            machine.label, machine.timer, machine.spent = GONE, None, True
            self._open.written[machine.id] = machine
            self._relabelled.append(machine)
        if not needed or isinstance(stimulus, Destroy):
            self._open.join(machine, request)
        elif self._inline:
            self._stage(machine, request, self._decider.now(machine, stimulus, now), now)
        else:
            machine.owner = request
            deciding = self._step_later(machine, request, stimulus, now)
            task = asyncio.create_task(deciding, context=request.caller)
            self._deciding.add(task)
            task.add_done_callback(self._deciding.discard)

    async def _step_later(
        self, machine: Machine, request: Request, stimulus: Stimulus, now: int
    ) -> None:
        result = await self._decider.later(machine, stimulus, now)
        if machine.owner is request:  # or else a tag conflict has failed the machine meanwhile
            self._stage(machine, request, result, now)
            self._to_step.set()

    def _stage(self, machine: Machine, request: Request, result: Decision, now: int) -> None:
        batch, label = self._open, machine.label
        if isinstance(result, Outcome) and result.tag is not None and batch.has_claim_of(machine):
            # A conflict over the earlier tag would undo this step, but not the harm its tag did.
            machine.retake(request)
            return
        batch.join(machine, None if isinstance(result, StaleSnapshot) else request)
        if isinstance(result, StaleSnapshot):
            batch.snapshots[machine.id] = None
            machine.retake(request)
        elif isinstance(result, Broken):
            machine.spent = True
            request.error = MachineFailed(str(result))
            batch.fail(machine, str(result), now)
        elif isinstance(result, MachineryError):
            request.error = result
        elif machine.failure is not None and isinstance(request.stimulus, Call):
            request.response = result.response
            machine.memory, machine.spent = result.memory, bool(result.events)
            if result.events:
                request.error = MachineFailed(machine.failure)
        else:
            self._cache.grow(machine, batch.apply(machine, result, request, now))
            request.response = result.response
            if result.failure is not None:
                request.error = MachineFailed(result.failure, result.response)
        if machine.label != label:
            self._relabelled.append(machine)

    def _announce_labels(self) -> None:
        machines, self._relabelled = self._relabelled, []
        for watcher in self.watchers:
            watcher.relabelled(machines)

    async def _keep_committing(self) -> None:
        while True:
            await self._to_commit.wait()
            self._to_commit.clear()
            self._committing = True
            batch = self._open
            if batch.has_repeated_tags():
                self._settle_tags({})
            self._open = Batch()
            try:
                await self.store.commit(self.namespace, batch.changes())
            except TagsTaken as taken:
                batch.absorb(self._open)
                self._open = batch
                self._settle_tags(taken.owners)
                self._to_commit.set()
            except (Unavailable, OutcomeUnknown) as error:
                self._note_trouble(error)
                self._settle(batch, error)
            else:
                if self.trouble and batch.written:
                    log.info("the store is back")
                    self.trouble = None
                self._settle(batch, None)
            self._committing = False

    def _settle_tags(self, records: dict[str, Record]) -> None:
        owners = {}
        for tag, record in records.items():
            if (owner := self._cache.get(record.id)) is None:
                owner = Machine.of(record, History([]))
                owner.spent = True
                self._cache.add(owner)
            elif isinstance(owner.owner, Request):
                owner.retake(owner.owner)
            self._open.join(owner, None)
            owners[tag] = owner
        for request in reversed(self._open.settle_tags(owners, self.clock())):
            cast("Machine", self._cache.get(request.machine_id)).retake(request)
        self._relabelled += self._open.written.values()

    def _settle(self, batch: Batch, error: MachineryError | None) -> None:
        written = list(batch.written.values())
        if error:
            for machine in written:
                machine.label, machine.spent = machine.stored_label, True
            self._relabelled += written
            for request in batch.requests:
                request.error = error
        if self._relabelled:
            self._announce_labels()
        for watcher in self.watchers:
            watcher.settled(written)
        for request in batch.requests:
            request.done(request)
        for waiter in batch.waiters:
            if not waiter.done():
                waiter.set_result(error)
        for machine in batch.machines:
            machine.owner, machine.stored_label = None, machine.label
            if machine.spent or machine.waiting:
                self._resume(machine)
        self._cache.trim()
        self._to_step.set()

    def _resume(self, machine: Machine) -> None:
        """Goes on with the requests that waited for the machine's commit."""
        waiting = machine.waiting or deque()
        if machine.spent:
            self._cache.remove(machine)
            self._queue.extendleft(reversed(waiting))
            return
        now = self.clock()
        while waiting and (machine.owner is None or (self._inline and not machine.spent)):
            self._step(machine, waiting.popleft(), now)

    def _note_trouble(self, error: MachineryError) -> None:
        if not self.trouble:
            log.error("%s", error)
        self.trouble = error
        self.available_since = self.clock()
