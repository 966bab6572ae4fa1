"""The console's sections, in the order of its navigation.

To add one, write a module with a `SECTION` and a template that extends `layout.html`, and list it.
"""

from machinery.console.frame import Section
from machinery.console.pages import incidents, machine, overview, schedules, search, workers

SECTIONS: list[Section] = [
    overview.SECTION,
    incidents.SECTION,
    search.SECTION,
    machine.SECTION,
    schedules.SECTION,
    workers.SECTION,
]
