"""Makes a processor of a kit machine: decode, decide, fold, and read the action off the state."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from machinery.core import json
from machinery.core.errors import Broken, Refused, Unavailable
from machinery.core.steps import Call, History, Init, Notice, Outcome, Repair, Stimulus, Timeout
from machinery.kit.guard import Guard, input_type
from machinery.kit.machine import Machine
from machinery.kit.snapshots import Snapshots

_encode = msgspec.json.Encoder().encode


class KitProcessor:
    inline = True

    def __init__(self, machine: Machine[Any], *, distrust: bool = False) -> None:
        """With `distrust`, the machine is checked for mistakes, now and at each step."""
        self._machine = Guard(machine) if distrust else machine
        self._distrust = distrust
        self._read_start = _reader(input_type(machine, "start"))
        self._read_call = _reader(input_type(machine, "call"))
        self._read_repair = _reader(input_type(machine, "repair"))
        event_type = input_type(machine, "apply")
        self._read_event = msgspec.json.Decoder(event_type).decode
        self._snapshots = Snapshots(machine, event_type)

    def step(
        self, memory: Any, stimulus: Stimulus, now: int, snapshot_wanted: bool = False
    ) -> Outcome:
        machine = self._machine
        state = self._fold(memory) if type(memory) is History else memory
        events: Sequence[Any] = ()
        response = fired = by = None
        if type(stimulus) is Call:
            body, by = stimulus.body, stimulus.by
            try:
                call = self._read_call(body) if type(body) is bytes else body
                events, response = machine.call(state, call, now)
            except Refused as refusal:
                events, response = (), machine.refuse(str(refusal))
            if type(body) is bytes:
                response = json.as_bytes(response)
        elif isinstance(stimulus, Init):
            events = machine.start(stimulus.id, self._read_start(stimulus.arg), now)
        elif isinstance(stimulus, Timeout):
            events = machine.timeout(state, stimulus, now)
            if self._distrust or not events:
                fired = machine.timer(state)
        elif isinstance(stimulus, Notice):
            events = machine.notice(state, stimulus, now)
        elif isinstance(stimulus, Repair):
            events, by = machine.repair(state, self._read_repair(stimulus.arg), now), stimulus.by
        if by is not None:
            events = [event if event.is_effect else machine.sign(event, by) for event in events]
        bodies, tag, effects = [], None, []
        try:
            for event in events:
                if event.is_effect:
                    effects.append(event)
                    continue
                bodies.append(_encode(event))
                state = machine.apply(state, event)
                if (name := machine.tag(state, event)) is not None:
                    if tag is not None:
                        raise Broken(f"one step set two tags, {tag!r} and {name!r}")
                    tag = name
            if not bodies and isinstance(stimulus, Init):
                raise Broken("`start` returned no event, so the machine has no state")
            timer, label = machine.timer(state), machine.label(state)
            failure = machine.failure(state)
        except (Refused, Unavailable) as error:  # too late: the state may have changed in place
            raise Broken(f"only a decision may raise {type(error).__name__}: {error}") from error
        if fired is not None and timer == fired and failure is None:
            raise Broken("`timeout` neither moved nor cleared the timer, so it would fire for ever")
        snapshot = self._snapshots.take(state) if snapshot_wanted and bodies else None
        outcome = Outcome(state, bodies, response, timer, tag, label, failure, snapshot)
        for effect in effects:
            effect.add_to(outcome)
        return outcome

    def _fold(self, history: History) -> Any:
        state = self._snapshots.restore(history.snapshot) if history.snapshot else None
        apply, read = self._machine.apply, self._read_event
        for body in history.bodies:
            try:
                event = read(body)
            except msgspec.DecodeError as error:
                raise Broken(f"a stored event does not fit the types of `apply`: {error}") from None
            state = apply(state, event)
        return state


def _reader(expected: Any) -> Callable[[bytes], Any]:
    if expected is bytes:
        return bytes
    decoder = msgspec.json.Decoder(expected)
    return lambda data: json.decode(decoder, data or b"{}")
