"""Reads jobs and writes their repairs. Values stay the bytes that came, so no digit is lost."""

import asyncio
from typing import Any

import msgspec
from msgspec import Raw

from machinery.console.frame import Visit
from machinery.core import json
from machinery.core.errors import Refused, Unavailable
from machinery_jobs import calls

_ANSWER_SECONDS = 5
_OBJECT = msgspec.json.Decoder(dict[str, Raw])


async def status(visit: Visit, key: int) -> dict[str, Any]:
    """The answer to `get`, with `variables`, `output` and `headers` left as JSON."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            answer = await visit.automaton.call(
                key, json.as_bytes(calls.Get()), even_if_failed=True
            )
    except TimeoutError:
        raise Unavailable("the job's processor has not answered") from None
    return {
        name: value if name in ("variables", "output", "headers") else msgspec.json.decode(value)
        for name, value in _OBJECT.decode(answer).items()
    }


async def tell(visit: Visit, key: int, call: calls.RunNow | calls.Cancel) -> None:
    answer = await visit.automaton.call(key, json.as_bytes(call))
    if problem := msgspec.json.decode(answer).get("error"):
        raise Refused(problem["message"])


def repair_argument(visit: Visit, variables: Raw | None = None) -> bytes:
    """What the form asks for. It names only those of the job's `variables` that were changed."""
    if not visit.has_jobs:
        return visit.text("argument").encode()
    argument: dict[str, object] = {}
    if (retries := visit.number("retries", 1, 2**31 - 1)) is not None:
        argument["retries"] = retries
    try:
        edited = json.decode(_OBJECT, visit.text("variables").strip().encode() or b"{}")
        old = json.decode(_OBJECT, bytes(variables)) if edited and variables else {}
        patch = {name: _compact(value) for name, value in edited.items()}
        patch = {
            name: it for name, it in patch.items() if name not in old or it != _compact(old[name])
        }
    except (Refused, msgspec.MsgspecError, RecursionError) as error:
        raise Refused(f"the variables must be a JSON object. {error}") from None
    return json.as_bytes(argument | {"variables": patch} if patch else argument)


def _compact(value: Raw) -> Raw:
    return Raw(msgspec.json.format(bytes(value), indent=-1))
