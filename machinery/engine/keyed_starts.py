"""Carries out the starts whose keys may have owners.

A round looks the keys up, holds the owners that it must change, decides its starts, and stores all
of that in one commit. The store refuses that commit whole if a key has been taken or an owner has
been changed meanwhile, and the round is then tried again. So a start reaches an owner only while
that has the key, and a request with many arguments takes effect wholly or not at all.

With an inline processor, one round at a time takes all the starts that wait, so a burst on one key
shares its commits. With any other, each start is a round of its own, and a slow one holds up no
start of other owners.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from copy import copy
from typing import NamedTuple

from machinery.core.errors import Broken, MachineFailed, MachineNotFound, MachineryError
from machinery.core.steps import StaleSnapshot
from machinery.engine.batch_parts import PendingWrite
from machinery.engine.claims import CONFLICTS_BEFORE_CLAIM, claim
from machinery.engine.decider import Decider
from machinery.engine.machine import Machine
from machinery.engine.matching import CallFailed, Matching, Start, Started
from machinery.engine.namespace import Namespace
from machinery.engine.requests import Hold, Request, Setback, wake
from machinery.engine.stepper import Stepper

_ARGUMENTS_PER_ROUND = 2000
# A smaller round is less likely to meet another node's commit, and has fewer owners to claim.
_CONFLICTS_BEFORE_SPLIT = 4


class _Owners(NamedTuple):
    by_key: dict[str, int]
    # The version of each owner that is to be changed.
    versions: dict[int, int]


class _OneIsAtFault(Exception):
    """The error concerns one start of the round, which must not fail the others."""

    def __init__(self, error: MachineryError) -> None:
        self.error = error


class KeyedStarts:
    def __init__(self, namespace: Namespace, decider: Decider, stepper: Stepper) -> None:
        self._namespace = namespace
        self._store = namespace.store
        self._decider = decider
        self._stepper = stepper
        self._waiting: deque[Start] = deque()
        self._has_work = asyncio.Event()
        self._unanswered = 0
        # It is given the owners that starts are about to find, by key, and may take steps of
        # theirs. It returns whether any of them may have released its key.
        self.before_match: Callable[[Mapping[str, int]], Awaitable[bool]] | None = None

    @property
    def idle(self) -> bool:
        return not self._unanswered

    def submit(self, start: Start) -> asyncio.Future[Started]:
        self._unanswered += 1
        self._waiting.append(start)
        self._has_work.set()
        return start.done

    async def run(self) -> None:
        waiting = self._waiting
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._has_work.wait()
                starts = [waiting.popleft()]
                room = _ARGUMENTS_PER_ROUND - len(starts[0].ids) if self._decider.inline else 0
                while waiting and room > 0:
                    starts.append(waiting.popleft())
                    room -= len(starts[-1].ids)
                if not waiting:
                    self._has_work.clear()
                if self._decider.inline:
                    await self._settle(starts)
                else:
                    tasks.create_task(self._settle(starts), context=starts[0].context.copy())

    async def _settle(self, starts: list[Start]) -> None:
        answers: Sequence[Started | MachineryError] | None = None
        conflicts = 0
        try:
            while answers is None and (len(starts) == 1 or conflicts < _CONFLICTS_BEFORE_SPLIT):
                answers = await self._try(starts, conflicts)
                conflicts += 1
        except _OneIsAtFault as fault:
            answers = [fault.error] if len(starts) == 1 else None
        except MachineryError as error:
            answers = [error] * len(starts)
        if answers is None:
            await self._settle(starts[: len(starts) // 2])
            await self._settle(starts[len(starts) // 2 :])
            return
        self._unanswered -= len(starts)
        for start, answer in zip(starts, answers, strict=True):
            if start.done.cancelled():
                continue
            if isinstance(answer, Started):
                start.done.set_result(answer)
            else:
                start.done.set_exception(answer)

    async def _try(
        self, starts: list[Start], conflicts: int
    ) -> list[Started | MachineFailed] | None:
        """Returns None if something changed meanwhile, and nothing was stored."""
        inline = self._decider.inline
        for start in starts:
            if start.outcomes is None:
                now = self._namespace.clock()
                try:
                    start.outcomes = await self._decider.start(start.ids, start.arguments, now)
                except MachineryError as error:
                    raise _OneIsAtFault(error) from None
        owners = await self._look_up(starts)
        matched = {
            key: owners.by_key[key] for it in starts for key in it.matched_keys(owners.by_key)
        }
        if matched and self.before_match and await self.before_match(matched):
            owners = await self._look_up(starts)
        if inline and conflicts >= CONFLICTS_BEFORE_CLAIM:
            owners.versions.update(await self._claim(owners.versions))
        held: dict[int, Machine] = {}
        try:
            await self._hold(owners.versions, held)
            # As for any step, a processor that may have effects is asked only under a claim.
            claimed = {} if inline else await self._claim(held)
            if conflicts or not _are_current(held, owners.versions | claimed):
                # An owner has taken a step since the look-up, and may have released its key.
                owners = await self._look_up(starts)
            if not _are_current(held, owners.versions):
                return None
            write, answers = await self._stage(starts, owners.by_key, held)
        except CallFailed as failed:
            self._stepper.drop(held)
            await self._record(failed)
            return None
        finally:
            self._stepper.drop(held)
        if write:
            await write.done
            if write.error:
                raise _OneIsAtFault(write.error) if write.withdrawn else write.error
        return None if write and write.withdrawn else answers

    async def _look_up(self, starts: list[Start]) -> _Owners:
        number = self._namespace.number
        keys = [once for start in starts for it in start.outcomes or () for once in it.once]
        # These are read first, so a key that only they have is one whose machine is gone.
        kept = list({once.key: None for once in keys if once.keep_ms})
        by_key = await self._store.kept_keys(number, kept) if kept else {}
        found = await self._store.resolve(number, list({(True, it.key): None for it in keys}))
        by_key |= {key: record.id for (_, key), record in found.items()}
        stored = {record.id: record.version for record in found.values()}
        wanted = {it for start in starts for it in start.owners_to_step(by_key)}
        return _Owners(by_key, {it: stored[it] for it in sorted(wanted) if it in stored})

    async def _claim(self, ids: Collection[int]) -> dict[int, int]:
        """The ids are in rising order, so that no two nodes wait for each other."""
        claim_ms = self._stepper.slow_steps.claim_ms
        return {it: await claim(self._store, it, claim_ms) for it in ids if self._store.shared}

    async def _hold(self, versions: dict[int, int], held: dict[int, Machine]) -> None:
        """Rounds that run side by side take their holds one by one, in the same order."""
        holds = [(machine_id, Hold(version)) for machine_id, version in versions.items()]
        for share in [holds] if self._decider.inline else [[it] for it in holds]:
            requests = await asyncio.gather(*[self._perform(*it) for it in share])
            held |= {
                it.machine_id: it.response for it in requests if isinstance(it.response, Machine)
            }
            for request in requests:
                if request.error and not isinstance(request.error, MachineNotFound):
                    raise request.error

    async def _stage(
        self, starts: list[Start], owners: dict[str, int], held: dict[int, Machine]
    ) -> tuple[PendingWrite | None, list[Started | MachineFailed]]:
        namespace, batch, last_events = self._namespace, self._stepper.new_batch(), {}
        is_followed = any(start.parent and start.parent.follow for start in starts)
        for it in held.values():
            if is_followed and it.label.ended:
                read = self._store.reports.events(namespace.number, it.id, it.last_event - 1, 1, 0)
                for _, body in await read:
                    last_events[it.id] = body
        copies = {machine_id: copy(machine) for machine_id, machine in held.items()}
        for machine in copies.values():
            if machine.is_held:
                batch.join(machine, None)
            else:
                return _withdrawn(), []
        write = PendingWrite(asyncio.Future(), is_indivisible=True)
        matching = Matching(
            namespace.number,
            self._decider,
            batch,
            write,
            owners,
            copies,
            last_events,
            namespace.clock(),
        )
        answers = []
        for start in starts:
            outcomes, start.outcomes = start.outcomes or (), None
            try:
                answers.append(await matching.add(start, outcomes))
            except MachineryError as error:
                raise _OneIsAtFault(error) from None
        if not (batch.machines or write.messages):
            return None, answers
        write.machines = list(batch.machines)
        batch.writes.append(write)
        return (write, answers) if self._stepper.absorb(batch, held) else (_withdrawn(), [])

    async def _record(self, failed: CallFailed) -> None:
        """Does to the owner what such a call does otherwise. Raises unless a retry may help."""
        decision = failed.decision
        if isinstance(decision, Broken | StaleSnapshot):
            request = await self._perform(failed.machine_id, Setback(decision))
            if request.error and not isinstance(request.error, MachineNotFound):
                raise request.error
        if isinstance(decision, MachineryError):
            is_broken = isinstance(decision, Broken)
            raise _OneIsAtFault(MachineFailed(str(decision)) if is_broken else decision)

    async def _perform(self, machine_id: int, stimulus: Hold | Setback) -> Request:
        answered: asyncio.Future[None] = asyncio.Future()
        request = Request(machine_id, stimulus, lambda _: wake(answered))
        self._stepper.submit(request)
        await answered
        return request


def _are_current(held: dict[int, Machine], versions: dict[int, int]) -> bool:
    return all(it in held and held[it].version == version for it, version in versions.items())


def _withdrawn() -> PendingWrite:
    """Stands for a write that a tag conflict has forestalled, by taking one of its owners."""
    write = PendingWrite(asyncio.Future(), withdrawn=True)
    wake(write.done)
    return write
