"""Turns one Thrift request into an operation of a namespace, and its result into a reply."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from thriftpy2.thrift import TMessageType

from machinery.core.errors import Broken, MachineNotFound, MachineryError, Refused
from machinery.engine.automaton import Automaton
from machinery.wire import codec
from machinery.wire.framing import Header
from machinery.wire.idl import extended, standard
from machinery.wire.replies import UnknownMethod, error_reply

log = logging.getLogger(__name__)

MAX_WAIT_MS = 60_000
_REPLY_OVERHEAD_BYTES = 64


class Invocation:
    """A decoded request. A malformed one is an invocation too, whose reply names the fault."""

    __slots__ = ("args", "automaton", "error", "header", "method", "result_type", "waits")

    def __init__(self, header: Header) -> None:
        self.header = header
        self.result_type: Any = None
        self.error: MachineryError | None = None
        # Whether it asks to be held back, and so takes no share of the server's work meanwhile.
        self.waits = False
        self.automaton: Automaton
        self.method: Callable[[Automaton, Any], Awaitable[Any]]
        self.args: Any

    async def reply(self, *, framed: bool) -> bytes:
        name, _, sequence = self.header
        try:
            if self.error:
                raise self.error
            value = await self.method(self.automaton, self.args)
            kind = TMessageType.REPLY
            body = self.result_type() if value is None else self.result_type(success=value)
        except MachineryError as error:
            self.error = error
            kind, body = error_reply(error, self.result_type)
        except Exception:
            log.exception("the method %r broke", name)
            kind, body = error_reply(Broken("the server has a fault; see its log"))
        return codec.encode(Header(name.rpartition(":")[2], kind, sequence), body, framed=framed)


class Service:
    def __init__(
        self,
        automata: Mapping[str, Automaton],
        default_namespace: str,
        max_message_bytes: int,
        max_starts: int,
    ) -> None:
        self.max_message_bytes = max_message_bytes
        self._automata = automata
        self._default_namespace = default_namespace
        self._max_starts = max_starts
        methods = {
            "start": self._start,
            "destroy": self._destroy,
            "repair": self._repair,
            "call": self._call,
            "getHistory": self._get_history,
            "startMany": self._start_many,
            "describe": self._describe,
            "consult": self._consult,
        }
        structs = extended.Machinery
        self._methods = {
            name: (method, getattr(structs, f"{name}_args"), getattr(structs, f"{name}_result"))
            for name, method in methods.items()
        }

    def decode(self, header: Header, body: bytes, namespace: str | None = None) -> Invocation:
        invocation = Invocation(header)
        prefix, _, name = header.name.rpartition(":")
        namespace = prefix or namespace or self._default_namespace
        try:
            if header.kind != TMessageType.CALL:
                raise Refused(f"expected a call, but got a message of type {header.kind}")
            if namespace not in self._automata:
                known = ", ".join(self._automata)
                raise Refused(f"unknown namespace {namespace!r}; this server has {known}")
            if name not in self._methods:
                raise UnknownMethod(f"unknown method {name!r} of Machinery's Thrift service")
            invocation.automaton = self._automata[namespace]
            invocation.method, args_type, invocation.result_type = self._methods[name]
            invocation.args = codec.decode(body, args_type)
            invocation.waits = name == "consult" and invocation.args.wait_ms > 0
        except Refused as error:
            invocation.error = error
        return invocation

    async def _start(self, automaton: Automaton, args: Any) -> Any:
        (machine_id,) = await automaton.start([args.a.arg])
        return standard.StartResult(str(machine_id))

    async def _start_many(self, automaton: Automaton, args: Any) -> Any:
        if (count := len(args.arguments)) > self._max_starts:
            raise Refused(f"{count} starts are more than max_batch_starts ({self._max_starts})")
        ids = await automaton.start(args.arguments)
        return extended.StartManyResult(list(map(str, ids)))

    async def _destroy(self, automaton: Automaton, args: Any) -> None:
        await automaton.destroy(await _machine_id(automaton, args.ref))

    async def _repair(self, automaton: Automaton, args: Any) -> None:
        await automaton.repair(
            await _machine_id(automaton, args.ref), args.a.arg if args.a else b""
        )

    async def _call(self, automaton: Automaton, args: Any) -> Any:
        return await automaton.call(await _machine_id(automaton, args.ref), args.c)

    async def _consult(self, automaton: Automaton, args: Any) -> Any:
        machine_id = await _machine_id(automaton, args.ref)
        if args.wait_ms > 0:
            await automaton.wait(machine_id, min(args.wait_ms, MAX_WAIT_MS) / 1000)
        return await automaton.call(machine_id, args.c, even_if_failed=True)

    async def _get_history(self, automaton: Automaton, args: Any) -> Any:
        after, limit = (args.range.after, args.range.limit) if args.range else (None, None)
        room = self.max_message_bytes - _REPLY_OVERHEAD_BYTES
        bodies = await automaton.history(await _machine_id(automaton, args.ref), after, limit, room)
        return [standard.Event(*event) for event in enumerate(bodies, start=(after or 0) + 1)]

    async def _describe(self, automaton: Automaton, args: Any) -> Any:
        record = await automaton.describe(await _machine_id(automaton, args.ref))
        label = record.label
        return extended.Description(
            id=str(record.id),
            last_event=record.last_event,
            label=standard.Label(label.group, label.state, label.rank, label.holder, label.ended),
            changed_at_ms=record.changed_at,
            timer_ms=record.timer,
            failure=record.failure,
        )


async def _machine_id(automaton: Automaton, reference: Any) -> int:
    text = reference.id
    if text is None:
        return await automaton.resolve(reference.tag)
    if not (text.isascii() and text.isdigit() and len(text) <= 18 and text[0] != "0"):
        raise MachineNotFound("no machine has this id")
    return int(text)
