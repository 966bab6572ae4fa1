"""What a schedule can be asked, and what it answers. To delete one, destroy its machine."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from machinery.kit import Call

# It leaves room for a prefix in a job's reference.
_MAX_NAME_CHARS = 200
_CENTURY_MS = 100 * 366 * 86_400_000


class Declaration(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The argument of `start`. The values of `job` stay the bytes that came."""

    name: Annotated[str, Meta(min_length=1, max_length=_MAX_NAME_CHARS)]
    cron: Annotated[str, Meta(max_length=500)] | None = None
    every_ms: Annotated[int, Meta(ge=10, le=_CENTURY_MS)] | None = None
    timezone: Annotated[str, Meta(max_length=100)] = "UTC"
    missed: Literal["latest", "all", "none"] = "latest"
    overlap: Literal["skip", "wait", "allow"] = "skip"
    job: dict[str, Raw]


class Get(Call, frozen=True):
    pass


class Declare(Call, frozen=True):
    """What `start` turns into if a schedule has the name."""

    schedule: Declaration


class Pause(Call, frozen=True):
    pass


class Resume(Call, frozen=True):
    pass


class RunNow(Call, frozen=True):
    pass


AnyCall = Get | Declare | Pause | Resume | RunNow


class Run(Struct):
    """One run, or the occurrences from `occurrence` to `until` that were skipped or missed."""

    occurrence: int
    state: str
    number: int | None = None
    key: int | None = None
    until: int | None = None
    manual: bool = False
    reason: str | None = None


class Status(Declaration, frozen=True, kw_only=True):
    """The answer to `get`. The runs are given nearest first."""

    state: str
    next_runs: list[int]
    last_runs: list[Run]
