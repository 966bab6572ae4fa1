"""Commits one batch at a time, and only then answers its requests.

Nothing waits for a batch to fill: an idle engine commits a single step at once, and a busy one
commits whatever gathered during the last sync. Every answer, even a refusal, waits for its batch,
so nothing is shown before it is durable. A commit whose outcome is unknown is never repeated; its
machines are forgotten and read again.
"""

from collections.abc import Collection, Mapping
from time import monotonic

from machinery.core.errors import MachineryError, OutcomeUnknown, Unavailable
from machinery.core.steps import History
from machinery.engine import conflicts
from machinery.engine.batch import Batch
from machinery.engine.machine import Machine, Request
from machinery.engine.stepper import Stepper
from machinery.engine.workbench import Workbench
from machinery.store.changes import Crowded, Name, NamesTaken, Overtaken
from machinery.store.records import Record


class Committer:
    def __init__(self, bench: Workbench, stepper: Stepper) -> None:
        self.busy = False
        self._bench = bench
        self._stepper = stepper

    async def run(self) -> None:
        bench = self._bench
        while True:
            await bench.to_commit.wait()
            bench.to_commit.clear()
            self.busy = True
            if conflicts.has_repeated_names(bench.open):
                self._settle_names({})
            batch, bench.open = bench.open, Batch(bench.addresser)
            try:
                await self._commit(batch)
            except (Unavailable, OutcomeUnknown) as error:
                self._fail(batch, error)
            self.busy = False

    async def _commit(self, batch: Batch) -> None:
        bench, store = self._bench, self._bench.store
        changes = batch.changes()
        began = monotonic()
        try:
            stale = await store.commit(bench.namespace, changes)
        except NamesTaken:
            owners = await store.resolve(bench.namespace, [name[:2] for name in changes.names])
            self._reopen(batch)
            self._settle_names(owners)
        except Crowded as crowded:
            conflicts.settle_entries(batch, crowded)
            self._reopen(batch)
            bench.relabelled += batch.machines
        except Overtaken as overtaken:
            conflicts.settle_races(batch, overtaken)
            self._reopen(batch)
            bench.relabelled += batch.machines
        else:
            if changes.written:
                store.health.worked()
            if stale:
                self._retake(batch, stale)
            for watcher in bench.watchers:
                watcher.committed(batch, monotonic() - began, True)
            self._settle(batch)

    def _reopen(self, batch: Batch) -> None:
        batch.absorb(self._bench.open)
        self._bench.open = batch
        self._bench.to_commit.set()

    def _settle_names(self, stored: Mapping[Name, Record]) -> None:
        bench = self._bench
        conflicts.settle_keys(bench.open, set(stored))
        tags = {claim.name for claim in bench.open.claims if not claim.is_key}
        owners = {tag: self._seize(stored[False, tag]) for tag in tags if (False, tag) in stored}
        conflicts.settle_tags(bench.open, owners, bench.clock())
        bench.relabelled += bench.open.machines

    def _seize(self, record: Record) -> Machine:
        """Brings a machine into the open batch, whatever it is doing."""
        cache = self._bench.cache
        machine = cache.get(record.id)
        if machine and machine.owner is None and machine.version != record.version:
            cache.remove(machine)
            machine = None
        if machine is None:
            machine = Machine.of(record, History([]))
            machine.spent = True
            cache.add([machine])
        elif isinstance(machine.owner, Request):
            machine.retake(machine.owner)
        self._bench.open.join(machine, None)
        return machine

    def _retake(self, batch: Batch, stale: Collection[int]) -> None:
        """Another node got there first, so these machines' steps were not stored."""
        ids = set(stale)
        for request in batch.requests:
            request.losses += request.machine_id in ids
        machines = [machine for machine in batch.machines if machine.id in ids]
        batch.withdraw(machines)
        self._bench.relabelled += machines

    def _fail(self, batch: Batch, error: MachineryError) -> None:
        self._bench.store.health.failed(error)
        for watcher in self._bench.watchers:
            watcher.committed(batch, 0, False)
        for machine in batch.written.values():
            machine.label, machine.failure = machine.stored_label, machine.stored_failure
            machine.spent = True
        self._bench.relabelled += batch.written.values()
        for request in batch.requests:
            request.error, request.taken = error, False
        for errand in batch.errands:
            errand.error = error
        self._settle(batch)

    def _settle(self, batch: Batch) -> None:
        bench = self._bench
        bench.announce_labels()
        for watcher in bench.watchers:
            watcher.settled(batch.machines)
        for request in batch.requests:
            request.done(request)
        for errand in batch.errands:
            if not errand.done.done():
                errand.done.set_result(None)
        for machine in batch.machines:
            machine.owner, machine.entries = None, 0
            # One that has just ended is seldom needed again, and would crowd out those that are.
            if machine.spent or (machine.label.ended and not machine.stored_label.ended):
                bench.cache.remove(machine)
                if machine.waiting:
                    bench.queue.extendleft(reversed(machine.waiting))
                    machine.waiting = None  # a step that was overtaken may still come back to it
                continue
            machine.stored_version, machine.stored_label = machine.version, machine.label
            machine.stored_failure = machine.failure
            if machine.waiting:
                self._stepper.resume(machine)
        bench.cache.trim()
        bench.to_step.set()
