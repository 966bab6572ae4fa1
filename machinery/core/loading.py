"""Finds the object that a user names on the command line."""

import os
import pkgutil
import sys

from machinery.core.errors import CannotStart


def load_object(target: str) -> object:
    """Imports `module:name`, looking in the working directory first, as `python -m` does."""
    module, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise CannotStart(f"expected module:name, such as shop:orders, but got {target!r}")
    if (directory := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.insert(0, directory)
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise CannotStart(f"cannot load {target}: {error}") from error
