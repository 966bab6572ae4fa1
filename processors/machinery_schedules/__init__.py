"""Schedules, as machines. Every rule about a schedule stands here, and none of it does I/O."""

from machinery_schedules.machine import Schedules

__all__ = ["Schedules"]
