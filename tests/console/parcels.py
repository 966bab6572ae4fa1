"""A machine that is no job: a parcel that is stuck until a repair says where it should go."""

from msgspec import Struct

from machinery.kit import Event, Label, Machine, Refused


class Address(Struct):
    town: str = ""


class Addressed(Event):
    town: str


class Parcels(Machine[str]):
    def start(self, machine_id, arg: Address, now):
        return [Addressed(arg.town)]

    def repair(self, town, arg: Address, now):
        if not arg.town:
            raise Refused("a town is needed")
        return [Addressed(arg.town)]

    def apply(self, town, event: Addressed) -> str:
        return event.town

    def label(self, town):
        return Label("parcel", "travelling" if town else "stuck")

    def failure(self, town):
        return None if town else "the parcel has no address"
