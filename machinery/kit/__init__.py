"""Write a machine as typed events, a fold that makes state of them, and pure decisions."""

from machinery.core.errors import Refused, Unavailable
from machinery.core.steps import Label, Notice, Timeout
from machinery.kit.effects import CallMachine, Effect, Note, Once, RepairMachine, StartMachine
from machinery.kit.machine import Call, Event, Machine

__all__ = [
    "Call",
    "CallMachine",
    "Effect",
    "Event",
    "Label",
    "Machine",
    "Note",
    "Notice",
    "Once",
    "Refused",
    "RepairMachine",
    "StartMachine",
    "Timeout",
    "Unavailable",
]
