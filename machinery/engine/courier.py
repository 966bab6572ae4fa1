"""Carries out the messages that machines have sent to this namespace.

A message is deleted in the commit of the step that it causes, so it takes effect exactly once. Of
those from one machine to another, only the oldest is ever under way, so they keep their order. A
message to a failed machine stays in the store until the machine is repaired.
"""

import asyncio
from collections import deque
from contextlib import suppress

from machinery.core.errors import (
    Broken,
    MachineFailed,
    MachineNotFound,
    MachineryError,
    Refused,
    Unavailable,
)
from machinery.core.steps import Call, Notice, Repair
from machinery.engine import letters
from machinery.engine.engine import Engine
from machinery.engine.machine import Machine
from machinery.engine.workbench import Watcher
from machinery.store.news import News
from machinery.store.records import Message

_MAX_HELD = 1024
_MAX_HELD_BYTES = 32 * 1024 * 1024
_RETRY_SECONDS = 0.5


class Courier(Watcher):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._held: dict[int, int] = {}  # the size of each message in memory, by its id
        self._routes: dict[tuple[int, int], deque[Message]] = {}
        # Routes that ended while the store was being read, whose messages may be out of date.
        self._ended: set[tuple[int, int]] = set()
        self._look = asyncio.Event()
        self._look.set()
        self._looking = False
        engine.watchers.append(self)

    @property
    def idle(self) -> bool:
        return not (self._held or self._looking or self._look.is_set())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._look.wait()
                self._look.clear()
                self._looking = True
                for message in await self._read():
                    # Starts have no order, so each is a route of its own.
                    route = (message.sender, message.target or -message.id)
                    if route in self._ended:
                        continue
                    self._held[message.id] = len(message.body)
                    if route not in self._routes:
                        self._routes[route] = deque()
                        tasks.create_task(self._travel(route))
                    self._routes[route].append(message)
                self._looking = False

    def heard(self, news: News) -> None:
        if news.messages:
            self._look.set()

    def settled(self, machines: list[Machine]) -> None:
        if any([m.stored_failure is not None and m.failure is None for m in machines]):  # noqa: C419
            self._look.set()

    async def _read(self) -> list[Message]:
        engine, room = self._engine, _MAX_HELD - len(self._held)
        self._ended.clear()
        if not room or sum(self._held.values()) > _MAX_HELD_BYTES:
            return []
        try:
            return await engine.store.messages(engine.namespace, list(self._held), room)
        except Unavailable:
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._look.set)
            return []

    async def _travel(self, route: tuple[int, int]) -> None:
        line = self._routes[route]
        with suppress(_Later):
            while line:
                await self._deliver(line[0])
                del self._held[line.popleft().id]
                self._look.set()
        for message in line:
            del self._held[message.id]
        del self._routes[route]
        self._ended.add(route)
        self._look.set()

    async def _deliver(self, message: Message) -> None:
        letter = letters.read_letter(message.body)
        try:
            if message.target is None:
                await self._start(message.id, letter)
                return
            stimulus = letter.notice or (
                Call(letter.call) if letter.call is not None else Repair(letter.repair or b"")
            )
            request = await self._engine.perform(message.target, stimulus, message.id)
            if request.taken:
                return
            hopeless = isinstance(stimulus, Repair) and isinstance(request.error, MachineFailed)
            if hopeless or isinstance(request.error, MachineNotFound):
                await self._engine.discard(message.id)
            elif isinstance(request.error, MachineFailed):
                raise _Later
            elif request.error:
                raise request.error
        except MachineryError:
            # Whether it is still due, only the store can say.
            await asyncio.sleep(_RETRY_SECONDS)
            raise _Later from None

    async def _start(self, message_id: int, letter: letters.Letter) -> None:
        to = letter.reply_to
        assert to
        try:
            started = await self._engine.start(
                [letter.start or b""], message_id, letters.encode(to)
            )
        except (Refused, Broken) as error:
            notice = Notice(to.name, "refused", reason=str(error))
        else:
            if not started.existed:
                return
            notice = Notice(to.name, "refused", started[0], reason="a machine has its key already")
        await self._engine.discard(message_id, [letters.notify(to, notice)])


class _Later(Exception):
    """The message stays in the store, and with it those behind it."""
