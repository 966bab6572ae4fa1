"""The HTTP listener."""

import asyncio
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from machinery.access.door import Door
from machinery.access.http import Gatekeeper
from machinery.server.origins import SameOrigin


def health_routes(problem: Callable[[], str | None]) -> list[Route]:
    async def healthz(_: Request) -> PlainTextResponse:
        text = problem()
        return PlainTextResponse(f"{text}\n", 503) if text else PlainTextResponse("ready\n")

    async def livez(_: Request) -> PlainTextResponse:
        return PlainTextResponse("running\n")

    return [Route("/healthz", healthz), Route("/livez", livez)]


class HttpServer(uvicorn.Server):
    def __init__(
        self, routes: list[Route], door: Door, grace_seconds: int, allowed_hosts: Iterable[str]
    ) -> None:
        super().__init__(
            uvicorn.Config(
                SameOrigin(Gatekeeper(Starlette(routes=routes), door), allowed_hosts),
                ssl_certfile=door.tls.certificate if door.tls else None,
                ssl_keyfile=door.tls.key if door.tls else None,
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="error",
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=grace_seconds,
            )
        )

    def start(self, listener: socket.socket) -> None:
        self._serving = asyncio.create_task(self.serve([listener]))

    async def stop(self) -> None:
        self.should_exit = True
        await self._serving

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the node decides when to stop
