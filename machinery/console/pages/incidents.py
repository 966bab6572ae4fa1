"""Failed machines by group and cause, and the repair of all that share one."""

from contextlib import suppress

from starlette.responses import Response

from machinery.console import jobs
from machinery.console.frame import Section, Visit
from machinery.console.repairs import Run
from machinery.core.errors import MachineNotFound, Refused

_SPREADS_MS = [minutes * 60_000 for minutes in (1, 5, 30, 120)]
_LONGEST_SPREAD_MS = 86_400_000


async def incidents(visit: Visit) -> Response:
    found = await visit.site.incidents[visit.namespace].get()
    causes = found.causes if found else []
    if group := visit.text("type"):
        causes = [it for it in causes if it.group == group]
    runs = [run for run in visit.site.repairs.runs if run.namespace == visit.namespace]
    return visit.render("incidents.html", incidents=found, causes=visit.slice(causes), runs=runs)


async def cause(visit: Visit, problem: str | None = None) -> Response:
    found = await visit.site.incidents[visit.namespace].get()
    group = found.by_cause.get((visit.text("type"), visit.text("cause"))) if found else None
    example = None
    if group:
        with suppress(MachineNotFound):
            example = await visit.automaton.describe(group.example)
    return visit.render(
        "cause.html",
        400 if problem else 200,
        incidents=found,
        group=group,
        example=example,
        spreads=_SPREADS_MS,
        problem=problem,
    )


async def repair_all(visit: Visit) -> Response:
    try:
        run = Run(
            visit.namespace,
            visit.text("type"),
            visit.text("cause"),
            jobs.repair_argument(visit),
            visit.number("spread_ms", 0, _LONGEST_SPREAD_MS) or 0,
            visit.now,
            visit.number("expected", 1) or 1,
        )
        visit.site.repairs.begin(visit.automaton, run)
    except Refused as refusal:
        return await cause(visit, str(refusal))
    return visit.redirect(visit.url("/incidents"))


async def stop_repair(visit: Visit) -> Response:
    visit.site.repairs.stop(visit.number("run") or 0)
    return visit.redirect(visit.url("/incidents"))


SECTION = Section(
    "Incidents",
    {"/incidents": incidents, "/incidents/cause": cause},
    {"/incidents/cause": repair_all, "/incidents/stop": stop_repair},
)
