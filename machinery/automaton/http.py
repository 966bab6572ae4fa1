"""Serves the Automaton over HTTP: one POST holds one unframed message."""

from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from machinery.automaton import woody
from machinery.automaton.invocation import Invocation
from machinery.automaton.service import AutomatonService
from machinery.core.errors import OutcomeUnknown, Refused, Unavailable
from machinery.wire.framing import Garbled, Header, MessageReader, TooLarge

_ERROR_CLASSES: dict[type, tuple[int, str]] = {
    Unavailable: (503, woody.UNAVAILABLE),
    OutcomeUnknown: (504, woody.UNKNOWN),
}


def thrift_routes(service: AutomatonService) -> list[Route]:
    async def serve(request: Request) -> Response:
        # A page of another site cannot send this type without asking first, and is told no.
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type != woody.CONTENT_TYPE:
            return PlainTextResponse(f"Content-Type must be {woody.CONTENT_TYPE}\n", 415)
        try:
            header, body = await _message(request, service.max_message_bytes)
            invocation = service.decode(header, body, request.path_params.get("namespace"))
        except TooLarge as error:
            invocation = Invocation(error.header, error=Refused(str(error)))
        except Garbled as error:
            headers = woody.write(error_class=woody.UNEXPECTED, error_reason=str(error))
            return PlainTextResponse(f"{error}\n", 400, headers)
        trace = woody.read(request.headers, "trace-id"), woody.read(request.headers, "span-id")
        token = woody.caller.set(trace)
        try:
            reply = await invocation.reply(framed=False)
        finally:
            woody.caller.reset(token)
        return Response(reply, *_status_and_headers(request, invocation), woody.CONTENT_TYPE)

    paths = ("/v1/automaton", "/v1/automaton/{namespace}")
    return [Route(path, serve, methods=["POST"]) for path in paths]


async def _message(request: Request, max_bytes: int) -> tuple[Header, bytes]:
    reader = MessageReader(max_bytes, framed=False)
    message = None
    with suppress(ClientDisconnect):
        async for chunk in request.stream():
            reader.feed(chunk)
            message = message or next(iter(reader), None)
            if message and reader.pending_bytes:
                raise Garbled("the body holds more than one Thrift message")
        if message:
            return message
    raise Garbled("the body is not a whole Thrift message")


def _status_and_headers(request: Request, invocation: Invocation) -> tuple[int, dict[str, str]]:
    error = invocation.error
    if error is None:
        return 200, {}
    if not invocation.undeclared:
        return 200, woody.write(error_class=woody.BUSINESS_ERROR, error_reason=type(error).__name__)
    if not any(name.startswith(woody.PREFIXES) for name in request.headers):
        return 200, {}
    status, error_class = next(
        (answer for kind, answer in _ERROR_CLASSES.items() if isinstance(error, kind)),
        (500, woody.UNEXPECTED),
    )
    return status, woody.write(error_class=error_class, error_reason=str(error))
