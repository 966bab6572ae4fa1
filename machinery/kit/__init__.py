"""Write a machine as typed events, a fold that makes state of them, and pure decisions."""

from machinery.core.errors import Refused, Unavailable
from machinery.core.steps import Label, Timeout
from machinery.kit.machine import Call, Event, Machine

__all__ = ["Call", "Event", "Label", "Machine", "Refused", "Timeout", "Unavailable"]
