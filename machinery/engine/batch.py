"""The steps that share one commit. No I/O.

A machine may take several steps in one batch, and is then written once. Tags are assumed free when
a step is staged; if one turns out to be taken, the machine's steps are cut back to that one.
"""

import asyncio

from msgspec import Struct

from machinery.core.errors import MachineFailed, MachineryError
from machinery.core.steps import Call, Outcome, Snapshot
from machinery.engine.machine import GONE, Machine, Request
from machinery.store.interface import Changes


class Claim(Struct, gc=False):
    """A step that sets a tag. `request` is None for an init step."""

    tag: str
    machine: Machine
    last_event: int
    request: Request | None
    response: object


class Batch:
    def __init__(self) -> None:
        self.machines: list[Machine] = []
        self.written: dict[int, Machine] = {}
        self.events: list[tuple[int, int, bytes]] = []
        self.claims: list[Claim] = []
        self.snapshots: dict[int, Snapshot | None] = {}
        self.requests: list[Request] = []
        self.waiters: list[asyncio.Future[MachineryError | None]] = []

    def join(self, machine: Machine, request: Request | None) -> None:
        """Holds the machine, and the answer to the request, until the batch is settled."""
        if machine.owner is not self:
            machine.owner = self
            self.machines.append(machine)
        if request is not None:
            self.requests.append(request)

    def apply(self, machine: Machine, outcome: Outcome, request: Request | None, now: int) -> int:
        """Stages an outcome, and returns how many bytes it adds to the history."""
        machine.memory = outcome.memory
        if not (
            outcome.events
            or outcome.tag is not None
            or outcome.timer != machine.timer
            or outcome.failure != machine.failure
            or outcome.label != machine.label
        ):
            return 0
        size, snapshot_wanted = 0, machine.last_event >= machine.snapshot_due
        for body in outcome.events:
            machine.last_event += 1
            self.events.append((machine.id, machine.last_event, body))
            size += len(body)
        if snapshot_wanted and outcome.events:
            version, body = outcome.snapshot or ("", b"")
            machine.put_off_snapshot(machine.last_event, len(body))
            if outcome.snapshot:
                self.snapshots[machine.id] = Snapshot(machine.last_event, version, body)
        if outcome.tag is not None:
            claim = Claim(outcome.tag, machine, machine.last_event, request, outcome.response)
            self.claims.append(claim)
        machine.changed_at = now
        machine.label = outcome.label
        machine.failure = outcome.failure
        machine.timer = outcome.timer if outcome.failure is None else None
        self.written[machine.id] = machine
        return size

    def fail(self, machine: Machine, reason: str, now: int) -> None:
        if machine.failure is None and machine.label is not GONE:
            self.join(machine, None)
            machine.fail(reason, now)
            self.written[machine.id] = machine

    def changes(self) -> Changes:
        written = list(self.written.values())
        return Changes(
            written,
            self.events,
            [(claim.tag, claim.machine.id) for claim in self.claims],
            self.snapshots,
            [machine.id for machine in written if machine.label is GONE],
        )

    def absorb(self, later: "Batch") -> None:
        for machine in later.machines:
            self.join(machine, None)
        self.written |= later.written
        self.events += later.events
        self.claims += later.claims
        self.snapshots |= later.snapshots
        self.requests += later.requests
        self.waiters += later.waiters

    def has_claim_of(self, machine: Machine) -> bool:
        return machine.owner is self and any(claim.machine is machine for claim in self.claims)

    def has_repeated_tags(self) -> bool:
        return len({claim.tag for claim in self.claims}) < len(self.claims)

    def settle_tags(self, owners: dict[str, Machine], now: int) -> list[Request]:
        """Fails both sides of each tag conflict. Returns the requests that must be taken again."""
        owners = dict(owners)
        cuts: dict[int, Claim] = {}
        kept = []
        for claim in self.claims:
            if claim.machine.id in cuts:
                continue
            if claim.tag in owners:
                cuts[claim.machine.id] = claim
            else:
                owners[claim.tag] = claim.machine
                kept.append(claim)
        self.claims = kept
        self.events = [
            (machine_id, event_id, body)
            for machine_id, event_id, body in self.events
            if machine_id not in cuts or event_id <= cuts[machine_id].last_event
        ]
        for claim in cuts.values():
            machine, owner = claim.machine, owners[claim.tag]
            whose = "it already" if owner is machine else f"machine {owner.id}"
            reason = f"it set the tag {claim.tag!r}, which {whose} has"
            machine.last_event, machine.spent = claim.last_event, True
            self.snapshots.pop(machine.id, None)
            machine.fail(reason, now)
            if claim.request is not None:
                response = claim.response if isinstance(claim.request.stimulus, Call) else None
                claim.request.error = MachineFailed(reason, response)
            self.fail(owner, f"machine {machine.id} set its tag {claim.tag!r}", now)
        return self._remove_requests_behind(cuts)

    def _remove_requests_behind(self, cuts: dict[int, Claim]) -> list[Request]:
        passed = {machine_id for machine_id, claim in cuts.items() if claim.request is None}
        kept, removed = [], []
        for request in self.requests:
            if request.machine_id in passed:
                removed.append(request)
                continue
            kept.append(request)
            if request.machine_id in cuts and cuts[request.machine_id].request is request:
                passed.add(request.machine_id)
        self.requests = kept
        return removed
