"""The operations of one namespace, one coroutine each."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from machinery.core.errors import EventNotFound, MachineNotFound, Refused
from machinery.core.steps import Call, Repair, Timeout
from machinery.engine.engine import Engine, Watcher
from machinery.engine.machine import Destroy, Machine, Request
from machinery.engine.timers import Timers
from machinery.store.interface import Record

# What a reply spends on each event beside its body.
_EVENT_OVERHEAD_BYTES = 19
_HISTORY_PAGE = 2000


class Automaton(Watcher):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.timers = Timers(engine)
        self._store = engine.store
        self._awaited: dict[int, set[asyncio.Event]] = {}
        engine.watchers.append(self)

    async def start(self, arguments: Sequence[bytes]) -> Sequence[int]:
        return await self.engine.start(arguments)

    async def call(self, machine_id: int, body: object, *, even_if_failed: bool = False) -> Any:
        return await self._step(machine_id, Call(body, even_if_failed))

    async def repair(self, machine_id: int, argument: bytes) -> None:
        await self._step(machine_id, Repair(argument))

    async def destroy(self, machine_id: int) -> None:
        await self._step(machine_id, Destroy())

    async def resolve(self, tag: str) -> int:
        machine_id = await self._store.resolve(self.engine.namespace, tag)
        if machine_id is None:
            raise MachineNotFound("no machine has this tag")
        return machine_id

    async def describe(self, machine_id: int) -> Record:
        record = await self._store.describe(self.engine.namespace, machine_id)
        if record is None:
            raise MachineNotFound(f"no machine has the id {machine_id}")
        return record

    async def history(
        self, machine_id: int, after: int | None, limit: int | None, max_bytes: int
    ) -> list[bytes]:
        """The bodies of the events behind `after`. Refuses to return more than `max_bytes`."""
        if limit is not None and limit < 0:
            raise Refused(f"limit must not be negative, but is {limit}")
        last = (await self.describe(machine_id)).last_event
        if after is not None and not 1 <= after <= last:
            raise EventNotFound(f"machine {machine_id} has no event {after}")
        at = after or 0
        if limit is not None:
            last = min(last, at + limit)
        bodies: list[bytes] = []
        room = max_bytes
        while at < last:
            if bodies:
                await asyncio.sleep(0)
            end = min(last, at + _HISTORY_PAGE)
            page = await self._store.events(self.engine.namespace, machine_id, at, end, room)
            if not page:
                raise MachineNotFound(f"machine {machine_id} has been destroyed")
            room -= sum(map(len, page)) + _EVENT_OVERHEAD_BYTES * len(page)
            if room < 0:
                raise Refused(
                    "the history is larger than max_message_bytes;"
                    " read it in pages with range.after and range.limit"
                )
            bodies += page
            at += len(page)
        return bodies

    async def wait(self, machine_id: int, seconds: float) -> None:
        """Returns once the machine has ended or failed, and after `seconds` at the latest."""
        over = asyncio.Event()
        waiters = self._awaited.setdefault(machine_id, set())
        waiters.add(over)
        try:
            if not _is_over(await self.describe(machine_id)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await over.wait()
        finally:
            waiters.remove(over)
            if not waiters:
                del self._awaited[machine_id]

    def settled(self, machines: list[Machine]) -> None:
        if self._awaited:
            for machine in machines:
                if machine.id in self._awaited and _is_over(machine):
                    for over in self._awaited[machine.id]:
                        over.set()

    async def _step(self, machine_id: int, stimulus: Call | Repair | Timeout | Destroy) -> Any:
        answered = asyncio.get_running_loop().create_future()
        request = Request(machine_id, stimulus, _answer, answered)
        self.engine.submit(request)
        await answered
        if request.error:
            raise request.error
        return request.response


def _answer(request: Request) -> None:
    answered = cast("asyncio.Future[None]", request.context)
    if not answered.done():
        answered.set_result(None)


def _is_over(record: Record) -> bool:
    return record.label.ended or record.failure is not None
