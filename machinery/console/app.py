"""Routes requests to the console's pages, and turns whatever goes wrong into a page too."""

import asyncio
import zlib
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from machinery.console.frame import Section, View, Visit, templates
from machinery.console.pages import SECTIONS
from machinery.console.site import Site
from machinery.core.errors import (
    EventNotFound,
    MachineFailed,
    MachineNotFound,
    MachineryError,
    OutcomeUnknown,
    Refused,
    Unavailable,
)

_PROBLEMS: list[tuple[type | tuple[type, ...], int, str]] = [
    ((MachineNotFound, EventNotFound), 404, "Not found"),
    (Refused, 400, "That was refused"),
    (MachineFailed, 409, "The machine is failed"),
    (Unavailable, 503, "Not available now"),
    (OutcomeUnknown, 504, "That may or may not have happened"),
    (MachineryError, 500, "Something is broken"),
]
_WARM_UP_SECONDS = 5
_STATIC = files("machinery.console") / "static"
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Console:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._sections = [it for it in SECTIONS if it.namespace in (None, *site.automata)]

    def routes(self) -> list[Route]:
        routes = [_static(file.name, file.read_bytes()) for file in _STATIC.iterdir()]
        for section in self._sections:
            for method, views in ("GET", section.pages), ("POST", section.actions):
                routes += [self._route(path, method, section, views[path]) for path in views]
        return routes

    async def run(self) -> None:
        """Samples until it is cancelled, and then ends whatever pages have begun."""
        try:
            await asyncio.gather(self._site.activity.run(), _compile_templates())
        finally:
            await self._site.close()

    def _route(self, path: str, method: str, section: Section, view: View) -> Route:
        async def answer(request: Request) -> Response:
            site = self._site
            visit = Visit(site, request, self._sections, section, site.default_namespace)
            try:
                if method == "POST":
                    await visit.read_form()
                if (namespace := visit.text("namespace") or visit.namespace) not in site.automata:
                    raise MachineNotFound(f"there is no namespace {namespace}")
                visit.namespace = namespace
                return await view(visit)
            except MachineryError as error:
                status, title = next(it[1:] for it in _PROBLEMS if isinstance(error, it[0]))
                return visit.render("problem.html", status, title=title, reason=str(error))

        return Route(path, answer, methods=[method])


def _static(name: str, content: bytes) -> Route:
    headers = {"etag": f'"{zlib.crc32(content):x}"', "cache-control": "no-cache"}

    async def answer(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(None, 304, headers)
        return Response(content, 200, headers, _MEDIA_TYPES[name.rpartition(".")[2]])

    return Route(f"/static/{name}", answer)


async def _compile_templates() -> None:
    """Spares the first visitor the wait, but not while the node is busy starting."""
    await asyncio.sleep(_WARM_UP_SECONDS)
    for name in templates.list_templates():
        templates.get_template(name)
        await asyncio.sleep(0.1)
