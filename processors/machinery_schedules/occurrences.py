"""When a schedule is due. An occurrence is an instant, in Unix milliseconds.

An expression for every hour follows real time, through both passes of a repeated hour. Any other
names times on the wall: one that comes twice is due the first time, and one that a change of the
clocks leaves out is due at that change.
"""

import difflib
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from machinery.kit import Refused
from machinery_schedules.calls import Declaration

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def check(declared: Declaration, now: int) -> None:
    if (declared.cron is None) == (declared.every_ms is None):
        raise Refused("give either `cron` or `every_ms`")
    _check_zone(declared.timezone)
    try:
        if after(declared, now, now) is None:
            raise Refused(f"cron: {declared.cron!r} is never due")
    except CronSimError as error:
        raise Refused(
            f"cron: {str(error).lower()} in {declared.cron!r}; the fields are minute, hour,"
            " day-of-month, month and day-of-week, with an optional second in front"
        ) from None


def timing(declared: Declaration) -> object:
    """Equal for two declarations whose occurrences are the same."""
    return declared.every_ms or (declared.cron, declared.timezone)


def after(declared: Declaration, time: int, anchor: int) -> int | None:
    """The first occurrence behind `time`. An interval counts from `anchor`."""
    if every := declared.every_ms:
        return time + every - (time - anchor) % every
    return next(_by_cron(declared, time), None)


def latest(declared: Declaration, due: int, time: int) -> int:
    """The last occurrence from `due` up to `time`. It bisects, so a long gap costs little."""
    found, probe = due, due  # the first probe settles the usual case, in which nothing was missed
    while found < time:
        following = after(declared, probe, due)
        if following is not None and following <= time:
            found = following
        else:
            time = probe
        probe = (found + time) // 2
    return found


def upcoming(declared: Declaration, due: int, count: int) -> list[int]:
    if every := declared.every_ms:
        return list(range(due, due + count * every, every))
    return [due, *islice(_by_cron(declared, due), count - 1)]


def _by_cron(declared: Declaration, time: int) -> Iterator[int]:
    expression, zone = declared.cron or "", ZoneInfo(declared.timezone)
    expression = _NICKNAMES.get(expression, expression)
    start = datetime.fromtimestamp(time // 1000, zone)
    matches = CronSim(expression, start.replace(tzinfo=None))
    if len(matches.hours) == 24:
        # With a field for seconds, cronsim applies none of its own rules for changing clocks.
        matches = CronSim(" ".join(matches.parts), start)
    for match in matches:
        instant = int((match if match.tzinfo else _on_the_wall(match, zone)).timestamp()) * 1000
        if instant > time:
            yield (time := instant)


def _on_the_wall(wall: datetime, zone: ZoneInfo) -> datetime:
    while datetime.fromtimestamp(wall.replace(tzinfo=zone).timestamp(), zone).time() != wall.time():
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return wall.replace(tzinfo=zone, fold=0)


def _check_zone(name: str) -> None:
    try:
        if name != "localtime":  # it could mean something else on each node
            ZoneInfo(name)
            return
    except (KeyError, ValueError, OSError, TypeError):
        pass
    near = difflib.get_close_matches(name, available_timezones() - {"localtime"}, n=1)
    hint = f"did you mean {near[0]}?" if near else "give a name such as Europe/Berlin"
    raise Refused(f"timezone: {name!r} is unknown; {hint}")
