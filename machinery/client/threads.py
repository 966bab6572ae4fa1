"""Carries the requests of any number of threads over one connection, with no thread of its own.

Each caller writes its own request. One waiting caller at a time reads for all, and hands that duty
on when it leaves, so a lone call never waits for another thread.

A forked child opens its own connection, and neither uses nor shuts down its parent's.
"""

import os
import select
import socket
import ssl
import threading
import weakref
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from machinery.client.conversation import CONNECT_TIMEOUT_S, Conversation, Endpoint
from machinery.client.requests import Request

# More than a TLS record, so that no read leaves decrypted bytes behind which poll cannot see.
_READ_BYTES = 65_536
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_LONGEST_POLL_S = 3600  # poll takes 32 bits of milliseconds


class ThreadTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # By process id rather than by a fork hook, since some servers fork without running those.
        self._lines: dict[int, _Line] = {}
        self._closed = False

    def perform(self, step: Request | float) -> Any:
        """Answers a request, or pauses for that many seconds."""
        if not isinstance(step, Request):
            return sleep(step)
        line = self._lines.get(os.getpid()) or self._own_line()
        connection = line.current
        if connection is None or not connection.conversation.takes_more():
            if not line.connecting.acquire(timeout=_left(step.deadline)):
                return self._endpoint.unreachable("timed out")
            try:
                connection = self._connect(line, connection, step.deadline)
            except (OSError, UnicodeError) as error:
                return self._endpoint.unreachable(error)
            finally:
                line.connecting.release()
        return connection.ask(step)

    def close(self) -> None:
        self._closed = True
        for connection in self._own_line().connections:
            connection.close()

    def _own_line(self) -> "_Line":
        pid = os.getpid()
        for inherited in self._lines.keys() - {pid}:
            self._lines.pop(inherited, None)
        return self._lines.setdefault(pid, _Line())

    def _connect(self, line: "_Line", old: "_Connection | None", deadline: float) -> "_Connection":
        if line.current is not old and line.current and not line.current.conversation.retired:
            return line.current  # another thread was quicker
        if old is not None:
            old.retire()
        if self._closed:
            raise RuntimeError("the client is closed")
        connection = _Connection(self._endpoint, deadline)
        line.connections = [*(each for each in line.connections if each.is_open), connection]
        if self._closed:  # meanwhile, and too early to have seen this connection
            connection.close()
        connection.greet(deadline)
        line.current = connection
        return connection


class _Line:
    """The connections of one process. All but the current one only await their last replies."""

    def __init__(self) -> None:
        self.connecting = threading.Lock()
        self.current: _Connection | None = None
        self.connections: list[_Connection] = []


class _Caller:
    answered = False
    answer: Any = None
    parked: threading.Condition | None = None

    def done(self) -> bool:
        return self.answered

    def set_result(self, answer: Any, /) -> None:
        self.answer, self.answered = answer, True
        if self.parked is not None:
            self.parked.notify()


class _Connection:
    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        timeout_s = min(max(_left(deadline), 0.001), CONNECT_TIMEOUT_S)
        self._socket = socket.create_connection((endpoint.host, endpoint.port), timeout_s)
        if endpoint.tls:
            self._socket = endpoint.tls.wrap_socket(self._socket, server_hostname=endpoint.host)
        self._release_socket = weakref.finalize(self, self._socket.close)
        self._release_socket.atexit = False  # an application's own exit hooks may still submit
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable.register(self._socket, select.POLLOUT)
        self._writing = threading.Lock()
        # Guards what follows, and is never held while waiting for the network.
        self._lock = threading.Lock()
        self.conversation = Conversation(endpoint)
        self._callers = 0
        self._reading = False
        self._followers: set[threading.Condition] = set()

    @property
    def is_open(self) -> bool:
        return self._release_socket.alive

    def greet(self, deadline: float) -> None:
        conversation = self.conversation
        with self._lock:
            self._callers += 1
        try:
            self._send(conversation.greeting(), deadline)
            while not (conversation.greeted or conversation.retired):
                if not self._readable.poll(_left(deadline) * 1000):
                    raise TimeoutError("it accepts connections but does not answer")
                with self._lock:
                    self._receive()
        finally:
            with self._lock:
                if not conversation.greeted:
                    conversation.retire("does not answer")
                self._leave()

    def ask(self, request: Request) -> Any:
        caller = _Caller()
        with self._lock:
            self._callers += 1
        try:
            if not self._write(request, caller):
                return self.conversation.not_sent()
            self._await(caller, request.deadline)
            return caller.answer
        finally:
            with self._lock:
                if not caller.answered:
                    self.conversation.withdraw(caller)
                self._leave()

    def retire(self) -> None:
        with self._lock:
            self.conversation.retire("was quiet for too long")
            self._release_if_unused()

    def close(self) -> None:
        with self._lock:
            self.conversation.retire("is no longer needed")
            self.conversation.end("the client was closed")
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # wakes the callers that poll
            self._release_if_unused()

    def _leave(self) -> None:
        self._callers -= 1
        if self._followers and not self._reading:
            next(iter(self._followers)).notify()
        self._release_if_unused()

    def _release_if_unused(self) -> None:
        if self.conversation.retired and not self._callers:
            self._release_socket()

    def _write(self, request: Request, caller: _Caller) -> bool:
        """Whether the whole request went out. The server ignores a part of one."""
        if not self._writing.acquire(timeout=_left(request.deadline)):
            return False
        sent = False
        try:
            with self._lock:
                if not (self._reading or self.conversation.retired) and self._readable.poll(0):
                    self._receive()  # finds out that the connection ended while nobody listened
                if self.conversation.retired:
                    return False
                frame = self.conversation.frame(request, caller)
            self._send(frame, request.deadline)
            sent = True
        except OSError:
            pass
        finally:
            if not sent:
                with self._lock:
                    self.conversation.withdraw(caller)
            self._writing.release()
        return sent

    def _send(self, frame: bytes, deadline: float) -> None:
        rest = memoryview(frame)
        while rest:
            try:
                with self._lock:  # TLS cannot read and write at once
                    rest = rest[self._socket.send(rest) :]
            except _NOT_READY:
                if not self._writable.poll(_left(deadline) * 1000):
                    raise TimeoutError from None

    def _await(self, caller: _Caller, deadline: float) -> None:
        leading = False
        try:
            with self._lock:
                while self._reading and not caller.answered:
                    self._follow(caller, deadline)
                if caller.answered:
                    return
                leading = self._reading = True
            while not caller.answered:
                readable = self._readable.poll(_left(deadline) * 1000)
                with self._lock:
                    if readable:
                        self._receive()
                    if not caller.answered and (now := monotonic()) >= deadline:
                        self.conversation.expire(now)
        finally:
            if leading:
                self._reading = False

    def _follow(self, caller: _Caller, deadline: float) -> None:
        parked = caller.parked = threading.Condition(self._lock)
        self._followers.add(parked)
        try:
            if not parked.wait(_left(deadline)):
                self.conversation.expire(monotonic())
        finally:
            self._followers.remove(parked)

    def _receive(self) -> None:
        try:
            if data := self._socket.recv(_READ_BYTES):
                self.conversation.receive(data)
            else:
                self.conversation.end("the server closed it")
        except _NOT_READY:
            pass
        except OSError as error:
            self.conversation.end(error)
        except BaseException:  # such as Ctrl-C, which may have lost a part of a reply
            self.conversation.end("a read was interrupted")
            raise


def _left(deadline: float) -> float:
    return min(max(deadline - monotonic(), 0), _LONGEST_POLL_S)
