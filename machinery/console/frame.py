"""What every page is made of: its section, and the visit that it answers.

Templates escape all text, and `url` escapes what goes into an address.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from machinery.console import formats
from machinery.console.site import Site
from machinery.core.errors import Refused
from machinery.engine.automaton import Automaton
from machinery.store.records import MAX_INTEGER

T = TypeVar("T")
View = Callable[["Visit"], Awaitable[Response]]

PAGE_ROWS = 50
_MAX_FORM_BYTES = 1024 * 1024
_MAX_FORM_FIELDS = 20

templates = Environment(
    loader=PackageLoader("machinery.console"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(formats.FILTERS)


class Section(NamedTuple):
    """The first of `pages` is the one in the navigation. Only `actions` may change anything."""

    # None keeps it out of the navigation.
    title: str | None
    pages: Mapping[str, View]
    actions: Mapping[str, View] = {}
    # The namespace that it is about, whichever the visitor has chosen. Hidden if there is none.
    namespace: str | None = None

    @property
    def path(self) -> str:
        return next(iter(self.pages))


@dataclass
class Slice(Generic[T]):
    """One page of a list. `number` counts from 1."""

    rows: Sequence[T]
    number: int
    pages: int


@dataclass
class Visit:
    site: Site
    request: Request
    sections: Sequence[Section]
    section: Section
    # The namespace that the navigation keeps.
    namespace: str
    form: dict[str, str] = field(default_factory=dict)

    @property
    def automaton(self) -> Automaton:
        return self.site.automata[self.section.namespace or self.namespace]

    @property
    def has_jobs(self) -> bool:
        return self.namespace == self.site.jobs

    @property
    def now(self) -> int:
        return self.automaton.engine.clock()

    def text(self, name: str, default: str = "") -> str:
        """A part of the path, a field of the form or a parameter of the query."""
        for source in (self.request.path_params, self.form, self.request.query_params):
            if name in source:
                return str(source[name])
        return default

    def number(self, name: str, least: int = 0, most: int = MAX_INTEGER) -> int | None:
        if not (text := self.text(name).strip()):
            return None
        if (number := formats.whole(text)) is None or not least <= number <= most:
            raise Refused(f"{name} must be a whole number from {least} to {most}")
        return number

    def slice(self, rows: Sequence[T]) -> Slice[T]:
        pages = max(1, -(-len(rows) // PAGE_ROWS))
        number = min(self.number("page", 1) or 1, pages)
        return Slice(rows[(number - 1) * PAGE_ROWS : number * PAGE_ROWS], number, pages)

    async def read_form(self) -> None:
        body = b""
        try:
            async for chunk in self.request.stream():
                if len(body := body + chunk) > _MAX_FORM_BYTES:
                    raise Refused(f"the form is larger than {formats.size(_MAX_FORM_BYTES)}")
            fields = parse_qsl(
                body.decode(), True, errors="strict", max_num_fields=_MAX_FORM_FIELDS
            )
        except (ValueError, ClientDisconnect):
            raise Refused("the form cannot be read") from None
        self.form = dict(fields)

    def url(self, path: str, /, **query: object) -> str:
        """An address in the visitor's namespace. Parameters that are None are left out."""
        query = {"namespace": self.namespace} | query
        if query["namespace"] == self.site.default_namespace or path.startswith("/machines/"):
            del query["namespace"]
        pairs = {name: value for name, value in query.items() if value is not None}
        return quote(path) + (f"?{urlencode(pairs)}" if pairs else "")

    def here(self, **changes: object) -> str:
        """This page's address with some parameters changed."""
        return self.url(self.request.scope["path"], **{**self.request.query_params, **changes})

    def machine_url(self, machine_id: int, namespace: str | None = None) -> str:
        return f"/machines/{quote(namespace or self.namespace, safe='')}/{machine_id}"

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        page = templates.get_template(template).render(
            visit=self,
            url=self.url,
            now=self.now,
            has_jobs=self.has_jobs,
            noun="job" if self.has_jobs else "machine",
            kind="type" if self.has_jobs else "group",
            **values,
        )
        return HTMLResponse(page.encode(errors="replace"), status, {"cache-control": "no-store"})

    def redirect(self, address: str) -> Response:
        return RedirectResponse(address, 303)
