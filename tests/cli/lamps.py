"""A machine that is no job."""

from msgspec import Struct

from machinery.kit import Call, Event, Label, Machine


class Switched(Event):
    on: bool


class Switch(Call):
    on: bool


class Smash(Call):
    pass


class Burst(Event):
    pass


class Wiring(Struct):
    room: str


class Wired(Event):
    room: str


class Lamp(Struct):
    room: str
    on: bool = False
    burst: bool = False


class Lamps(Machine[Lamp]):
    def start(self, machine_id, arg: Wiring, now):
        return [Wired(arg.room)]

    def call(self, lamp, call: Switch | Smash, now):
        if isinstance(call, Smash):
            return [Burst()], {}
        return [Switched(call.on)], {"was": lamp.on}

    def repair(self, lamp, arg: Switch, now):
        return [Switched(arg.on)]

    def apply(self, lamp, event: Wired | Switched | Burst) -> Lamp:
        if isinstance(event, Burst):
            return Lamp(lamp.room, burst=True)
        return Lamp(event.room) if isinstance(event, Wired) else Lamp(lamp.room, event.on)

    def failure(self, lamp):
        return "the bulb burst" if lamp.burst else None

    def label(self, lamp):
        return Label(lamp.room, "on" if lamp.on else "off")
