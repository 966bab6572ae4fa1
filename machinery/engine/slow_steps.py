"""Decides the steps that must wait for a claim or for the processor, each in a task of its own.

Such a machine is in the state DECIDING meanwhile, and the stepper goes on with the others.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context
from enum import Enum
from typing import cast

from machinery.core.errors import Unavailable
from machinery.core.steps import Stimulus
from machinery.engine import staging
from machinery.engine.availability import NORMAL_DELAY_MS
from machinery.engine.batch import FULL_BYTES
from machinery.engine.claims import CLAIM_MARGIN_MS, claim
from machinery.engine.decider import Decider, Decision
from machinery.engine.machine import Machine
from machinery.engine.namespace import Namespace
from machinery.engine.requests import FireTimer, Request
from machinery.engine.states import AWAIT_DECISION, DECIDING


class Undecided(Enum):
    OUTDATED = "the claim showed that another node has changed the machine"
    CURRENT = "the machine is current, and its processor has not been asked"


SlowDecision = Decision | Undecided


def stimulus_of(namespace: Namespace, machine: Machine, request: Request) -> Stimulus:
    """A timeout is made only now, so that it includes any stall during which it waited."""
    if isinstance(request.stimulus, FireTimer):
        return namespace.availability.timeout(machine.outage)
    return cast("Stimulus", request.stimulus)


class SlowSteps:
    def __init__(
        self,
        namespace: Namespace,
        decider: Decider,
        step_timeout_ms: int,
        processor_concurrency: int,
        on_end: Callable[[Machine, Request, SlowDecision, int], None],
    ) -> None:
        self._namespace = namespace
        self._decider = decider
        self._processor_concurrency = processor_concurrency
        self._on_end = on_end
        # The steps by machine id, and the size of those machines.
        self._steps: dict[int, tuple[Request, asyncio.Task[None]]] = {}
        self._size_bytes = 0
        # A step may wait that long for its turn at the processor, and then for the answer.
        self.claim_ms = CLAIM_MARGIN_MS + (0 if decider.inline else 2 * step_timeout_ms)

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def are_full(self) -> bool:
        """Whether they keep the processor busy and also take much memory."""
        return len(self._steps) >= self._processor_concurrency and self._size_bytes >= FULL_BYTES

    def start(self, machine: Machine, request: Request) -> None:
        machine.advance(AWAIT_DECISION)
        # Without a context of its own, a timer could inherit the deadline of the step before it.
        context = request.caller or Context()
        task = asyncio.create_task(self._decide(machine, request), context=context)
        self._steps[machine.id] = request, task
        self._size_bytes += machine.size_bytes

    def withdraw(self, machine: Machine) -> Request | None:
        """Forgets the machine's step, if it has one, and returns its request."""
        if machine.id not in self._steps:
            return None
        self._size_bytes -= machine.size_bytes
        return self._steps.pop(machine.id)[0]

    def cancel_all(self) -> None:
        for _, task in self._steps.values():
            task.cancel()

    async def _decide(self, machine: Machine, request: Request) -> None:
        """After each wait, a tag conflict may have seized the machine and queued the step again."""
        namespace, version = self._namespace, machine.version
        try:
            if namespace.store.shared:
                version = await claim(namespace.store, machine.id, self.claim_ms)
            is_current = version == machine.version
            decision: SlowDecision = Undecided.CURRENT if is_current else Undecided.OUTDATED
        except Unavailable as error:
            decision = error
        now = namespace.clock()
        if machine.state is not DECIDING:
            return
        if decision is Undecided.CURRENT and staging.needs_processor(machine, request, now):
            stimulus = stimulus_of(namespace, machine, request)
            decision = await self._decider.later(machine, stimulus, now)
            if (decided_at := namespace.clock()) > now + NORMAL_DELAY_MS:
                machine.outage = now + NORMAL_DELAY_MS, decided_at
            if machine.state is not DECIDING:
                return
        self.withdraw(machine)
        self._on_end(machine, request, decision, now)
