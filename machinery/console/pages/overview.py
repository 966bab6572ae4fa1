"""The first page: what needs attention, what is going on, and each group at a glance."""

from collections import Counter

from starlette.responses import Response

from machinery.console.activity import PERIODS
from machinery.console.charts import chart
from machinery.console.frame import Section, Visit
from machinery.core.checks import MAX_NAME_BYTES
from machinery.core.errors import Refused


async def overview(visit: Visit) -> Response:
    site = visit.site
    period = visit.text("period") if visit.text("period") in PERIODS else next(iter(PERIODS))
    seconds = PERIODS[period]
    bars = site.activity.bars(visit.namespace, seconds)
    summary = await site.summaries[visit.namespace].get()
    incidents = await site.incidents[visit.namespace].get()
    groups = visit.slice(summary.groups if summary else [])
    return visit.render(
        "overview.html",
        summary=summary,
        groups=groups,
        waits=await site.waits(groups.number, groups.rows) if visit.has_jobs else {},
        incidents=incidents,
        failed=incidents.by_group if incidents else Counter(),
        growth=await site.activity.growth(),
        periods=PERIODS,
        period=period,
        throughput=chart(bars, ["ended"], seconds, site.activity.began_at),
        failures=chart(bars, ["failed", "retried"], seconds, site.activity.began_at),
    )


async def pause(visit: Visit) -> Response:
    group, paused = visit.text("type"), visit.text("paused") == "yes"
    if len(group.encode()) > MAX_NAME_BYTES:
        raise Refused(f"the type is longer than {MAX_NAME_BYTES} bytes")
    await visit.automaton.change_rule(group, lambda rule: rule._replace(paused=paused))
    visit.site.changed(visit.namespace)
    return visit.redirect(visit.url("/search", type=group))


SECTION = Section("Overview", {"/": overview}, {"/pause": pause})
