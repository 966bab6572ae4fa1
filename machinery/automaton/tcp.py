"""Serves Thrift over TCP, to framed and buffered clients alike.

A connection's requests run side by side. Replies go out as they are ready, except that those with
the same sequence id keep the order of their requests: many clients send 0 every time and rely on
it. A client that sends too much or reads too little is no longer read, and slows only itself.
"""

import asyncio
import logging
import socket
from collections import deque
from collections.abc import Callable
from typing import Protocol, cast

from machinery.automaton.invocation import Invocation
from machinery.core.errors import Refused
from machinery.wire.framing import Garbled, Header, MessageReader, TooLarge

log = logging.getLogger(__name__)

_MAX_RUNNING = 256
_MAX_WAITING = 50_000
_FLUSH_BYTES = 65_536
# How long an oversized message may go on arriving, so that its sender gets to read the refusal.
_LINGER_SECONDS = 5


class Service(Protocol):
    max_message_bytes: int

    def decode(self, header: Header, body: bytes) -> Invocation: ...


class ThriftServer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._connections: set[_Connection] = set()

    async def start(self, listener: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self._service, self._connections.add, self._connections.discard),
            sock=listener,
            backlog=1024,
        )

    async def stop(self, grace_seconds: float) -> None:
        """Takes no more requests, and answers those that are running."""
        self._server.close()
        if running := [task for each in list(self._connections) for task in each.stop()]:
            await asyncio.wait(running, timeout=grace_seconds)
        for connection in list(self._connections):
            connection.close()


class _Connection(asyncio.Protocol):
    def __init__(
        self,
        service: Service,
        opened: Callable[["_Connection"], None],
        closed: Callable[["_Connection"], None],
    ) -> None:
        self._service = service
        self._opened, self._closed = opened, closed
        self._loop = asyncio.get_running_loop()
        self._reader = MessageReader(service.max_message_bytes)
        self._running: set[asyncio.Task[None]] = set()
        self._waiting: set[asyncio.Task[None]] = set()
        self._running_bytes = 0
        self._turns: dict[int, deque[list[bytes]]] = {}
        self._output: list[bytes] = []
        self._output_bytes = 0
        self._writable = asyncio.Event()
        self._writable.set()
        self._paused = False
        self._input_ended = False
        self._discarding = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._opened(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._closed(self)
        self._discarding = True
        for task in self._running | self._waiting:
            task.cancel()

    def data_received(self, data: bytes) -> None:
        if not self._discarding:
            self._reader.feed(data)
            self._take_requests()

    def eof_received(self) -> bool:
        self._input_ended = True
        self._flush()
        return True

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        self._loop.call_soon(self._flush)

    def stop(self) -> set[asyncio.Task[None]]:
        self._discarding = True
        return self._running

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _has_room(self) -> bool:
        return (
            len(self._running) < _MAX_RUNNING
            and len(self._waiting) < _MAX_WAITING
            and self._running_bytes < self._service.max_message_bytes
            and self._writable.is_set()
        )

    def _take_requests(self) -> None:
        room = self._has_room()
        try:
            for header, body in self._reader if room else ():
                self._begin(self._service.decode(header, body), len(body))
                if not (room := self._has_room()):
                    break
        except Garbled as error:
            self._give_up(error)
            room = True
        if room == self._paused and not self._input_ended:
            (self._transport.resume_reading if room else self._transport.pause_reading)()
        self._paused = not room

    def _begin(self, invocation: Invocation, size: int) -> None:
        sequence = invocation.header.sequence
        turn: list[bytes] = []
        self._turns.setdefault(sequence, deque()).append(turn)
        self._running_bytes += size
        task = self._loop.create_task(self._answer(invocation, sequence, turn, size))
        (self._waiting if invocation.waits else self._running).add(task)

    async def _answer(
        self, invocation: Invocation, sequence: int, turn: list[bytes], size: int
    ) -> None:
        if not self._writable.is_set():
            await self._writable.wait()
        turn.append(await invocation.reply(framed=bool(self._reader.framed)))
        (self._waiting if invocation.waits else self._running).discard(asyncio.current_task())
        self._running_bytes -= size
        turns = self._turns[sequence]
        while turns and turns[0]:
            self._send(turns.popleft()[0])
        if not turns:
            del self._turns[sequence]

    def _send(self, reply: bytes) -> None:
        """Gathers the replies of one commit into one write."""
        if not self._output:
            self._loop.call_soon(self._flush)
        self._output.append(reply)
        self._output_bytes += len(reply)
        if self._output_bytes > _FLUSH_BYTES:
            self._write()

    def _write(self) -> None:
        output, self._output, self._output_bytes = self._output, [], 0
        if output and not self._transport.is_closing():
            self._transport.write(b"".join(output))

    def _flush(self) -> None:
        self._write()
        if self._paused and not self._discarding:
            self._take_requests()
        if self._input_ended and not self._running and not self._waiting and not self._paused:
            self._transport.close()

    def _give_up(self, error: Garbled) -> None:
        peer = self._transport.get_extra_info("peername")
        log.warning("closing the Thrift connection from %s: %s", peer and peer[0], error)
        self._discarding = True
        if isinstance(error, TooLarge):
            self._begin(Invocation(error.header, error=Refused(str(error))), 0)
            self._loop.call_later(_LINGER_SECONDS, self._transport.close)
        else:
            self._input_ended = True
            for task in self._waiting:
                task.cancel()
            self._waiting.clear()
            self._loop.call_soon(self._flush)
