"""The console's sections, in the order of its navigation.

To add one, write a module with a `SECTION` and a template that extends `layout.html`, and list it.
"""

from machinery.console.frame import Section
from machinery.console.pages import workers

SECTIONS: list[Section] = [
    workers.SECTION,
]
