"""A handler with its options and its middleware, bound to one job type.

Middleware is a generator, so the same one fits around plain functions and coroutines.
"""

import inspect
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from machinery.worker.job import Job

Handler: TypeAlias = Callable[["Job"], Any]
Middleware: TypeAlias = Callable[["Job"], Generator[None, Any, Any]]


@dataclass(frozen=True, slots=True, eq=False)
class Registration:
    """What `Worker.register` returns. Closing it leaves the worker's other handlers running."""

    job_type: str
    handler: Handler
    is_coroutine: bool
    max_active_jobs: int
    lock_duration_s: float
    time_limit_s: float
    fetch_variables: tuple[str, ...] | None
    _remove: Callable[["Registration"], None] = field(repr=False)

    def close(self) -> None:
        """Takes no more jobs of this type. Running ones finish; the others are handed back."""
        self._remove(self)


def is_coroutine(handler: Handler) -> bool:
    if not callable(handler):
        raise TypeError(f"a handler must be a function that takes the job, but got {handler!r}")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError(f"a handler must return its result, but {handler!r} yields")
    _check_parameters(handler)
    return any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))


def _check_parameters(handler: Handler) -> None:
    """Otherwise the mistake would show only in each job, and spend its attempts."""
    try:
        # A decorator may supply further arguments, so only the outermost function counts.
        inspect.signature(handler, follow_wrapped=False).bind(None)
    except ValueError:  # Some built-in callables do not tell.
        pass
    except TypeError as error:
        problem = f"a handler must take the job as its one argument, but {handler!r} cannot"
        raise TypeError(f"{problem}: {error}") from None


def checked_middleware(middleware: Iterable[Middleware]) -> tuple[Middleware, ...]:
    if not isinstance(middleware, Iterable):
        raise TypeError(f"middleware must be a list of generator functions, but got {middleware!r}")
    layers = tuple(middleware)
    for layer in layers:
        if not any(map(inspect.isgeneratorfunction, (layer, type(layer).__call__))):
            raise TypeError(
                "middleware must be a plain generator function that takes the job and yields once,"
                f" but got {layer!r}"
            )
    return layers


def wrapped(handler: Handler, layers: tuple[Middleware, ...]) -> Handler:
    """Puts the layers around the handler, the first one outermost."""
    wrap = _around_coroutine if is_coroutine(handler) else _around_function
    for layer in reversed(layers):
        handler = wrap(layer, handler)
    return handler


def _around_function(layer: Middleware, handler: Handler) -> Handler:
    def call(job: "Job") -> Any:
        with _Passage(layer(job)) as passage:
            if passage.goes_on:
                passage.result = handler(job)
        return passage.result

    return call


def _around_coroutine(layer: Middleware, handler: Handler) -> Handler:
    async def call(job: "Job") -> Any:
        with _Passage(layer(job)) as passage:
            if passage.goes_on:
                passage.result = await handler(job)
        return passage.result

    return call


class _Passage:
    """One job's way through one layer: up to its `yield` on entry, and to its end on exit."""

    def __init__(self, steps: Generator[None, Any, Any]) -> None:
        self._steps = steps
        self.result: Any = None

    def __enter__(self) -> "_Passage":
        self.goes_on = self._advance(None)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if self.goes_on and self._advance(error):
            self._steps.close()
            raise RuntimeError(f"middleware must yield once, but {self._steps!r} yielded again")
        return True  # The layer either dealt with the error or has raised it again.

    def _advance(self, error: BaseException | None) -> bool:
        """Says whether the layer yielded."""
        try:
            if error is None:
                self._steps.send(self.result)
            else:
                self._steps.throw(error)
        except StopIteration as end:
            if end.value is not None:
                self.result = end.value
            return False
        return True
