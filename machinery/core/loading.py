"""Finds the object that a user names on the command line."""

import importlib
import os
import pkgutil
import sys
import traceback

from machinery.core.errors import CannotStart

_LOADERS = (__file__, pkgutil.__file__, importlib.__file__)


def load_object(target: str) -> object:
    """Imports `module:name`, looking in the working directory first, as `python -m` does."""
    module, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise CannotStart(f"expected module:name, such as shop:orders, but got {target!r}")
    if (directory := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.insert(0, directory)
    try:
        return pkgutil.resolve_name(target)
    except CannotStart:
        raise
    except Exception as error:
        problem = f"cannot load {target}: {_explained(error)}"
        if module.endswith(".py") and isinstance(error, ModuleNotFoundError):
            problem += f"; leave out .py, as in {module.removesuffix('.py')}:{name}"
        raise CannotStart(problem) from error


def _explained(error: Exception) -> str:
    """One line, followed by the user's own frames if the fault is in the module's code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in _LOADERS and not frame.filename.startswith("<frozen importlib")
    ]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
    if not frames:
        return str(error)
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames)).rstrip()}"
