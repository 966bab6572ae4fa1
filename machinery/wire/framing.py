"""Cuts a byte stream into Thrift binary messages.

A message comes out only once it is whole and every length in it is within bounds. thriftpy2's
codec checks neither and would read stale memory, so it must see nothing but what passed here.
Each byte is scanned once, however slowly the bytes arrive.
"""

from collections.abc import Generator, Iterator
from struct import Struct
from typing import NamedTuple

from thriftpy2.thrift import TType

VERSION_1 = 0x8001
MAX_NAME_BYTES = 1024
MAX_DEPTH = 32

# Lengths are read unsigned, so a negative one is simply too long.
_length_at = Struct("!I").unpack_from
_sequence_at = Struct("!i").unpack_from
_STRING, _STRUCT, _MAP, _SET, _LIST = TType.STRING, TType.STRUCT, TType.MAP, TType.SET, TType.LIST
_WIDTHS = {TType.BOOL: 1, TType.I08: 1, TType.I16: 2, TType.I32: 4, TType.I64: 8, TType.DOUBLE: 8}


class Header(NamedTuple):
    name: str
    kind: int
    sequence: int


class Garbled(Exception):
    """The bytes are no Thrift message, and nothing behind them can be trusted."""


class TooLarge(Garbled):
    """The message is over the limit. Its header was read, so the sender can still be told."""

    def __init__(self, header: Header, limit: int) -> None:
        super().__init__(f"the message is larger than max_message_bytes ({limit})")
        self.header = header


class MessageReader:
    """Reads one connection. With `framed` left open, the first message decides."""

    def __init__(self, max_bytes: int, framed: bool | None = None) -> None:
        self.framed = framed
        self._max_bytes = max_bytes
        self._data = bytearray()
        self._needed = 1
        self._scanner = self._scan()

    @property
    def pending_bytes(self) -> int:
        return len(self._data)

    def feed(self, data: bytes) -> None:
        self._data += data

    def __iter__(self) -> Iterator[tuple[Header, bytes]]:
        """Takes out each whole message as its header and body. Raises `Garbled`."""
        while len(self._data) >= self._needed:
            found = next(self._scanner)
            if isinstance(found, int):
                self._needed = found
            else:
                self._needed = 1
                yield found

    def _scan(self) -> Iterator[int | tuple[Header, bytes]]:
        """Yields messages, and in between how long the buffer must be for it to go on."""
        data = self._data
        if self.framed is None:
            yield 5
            # Unframed starts with the version, or in the old format with a length and a letter.
            self.framed = data[0] != 0x80 and not data[4:5].isalnum()
        while True:
            start = 4 if self.framed else 0
            if len(data) < start:
                yield start
            limit = start + _length_at(data)[0] if self.framed else self._max_bytes
            header, body = yield from _header(data, start, limit)
            if limit > start + self._max_bytes:
                raise TooLarge(header, self._max_bytes)
            for end in _struct_needs(data, body):
                if end > limit:
                    if self.framed:
                        raise Garbled("a message runs past the end of its frame")
                    raise TooLarge(header, self._max_bytes)
                if end > len(data):
                    yield end
            if self.framed and end != limit:
                raise Garbled("a frame is longer than its message")
            with memoryview(data) as view:
                message = bytes(view[body:end])
            del data[:end]
            yield header, message


def _header(data: bytearray, at: int, limit: int) -> Generator[int, None, tuple[Header, int]]:
    if limit < at + 8:
        raise Garbled("a message has no room for its header")
    if len(data) < at + 8:
        yield at + 8
    first = _length_at(data, at)[0]
    strict = first >> 16 == VERSION_1
    name = at + 8 if strict else at + 4
    size = _length_at(data, name - 4)[0]
    if not 0 < size <= MAX_NAME_BYTES:
        raise Garbled("not the Thrift binary protocol")
    end = name + size + (4 if strict else 5)
    if limit < end:
        raise Garbled("a message has no room for its header")
    if len(data) < end:
        yield end
    kind = first & 0xFF if strict else data[name + size]
    text = data[name : name + size].decode(errors="replace")
    return Header(text, kind, _sequence_at(data, end - 4)[0]), end


def _struct_needs(data: bytearray, at: int) -> Iterator[int]:
    """Yields each length that `data` must reach for the scan to go on. The last is the end."""
    end = yield from _struct(data, at, MAX_DEPTH)
    yield end


def _struct(data: bytearray, at: int, depth: int) -> Generator[int, None, int]:
    if not depth:
        raise Garbled(f"values are nested more than {MAX_DEPTH} deep")
    while True:
        if len(data) <= at:
            yield at + 1
        kind = data[at]
        if not kind:
            return at + 1
        at += 3
        if kind == _STRING:
            if len(data) < at + 4:
                yield at + 4
            at += 4 + _length_at(data, at)[0]
        elif kind in _WIDTHS:
            at += _WIDTHS[kind]
        elif kind == _STRUCT:
            at = yield from _struct(data, at, depth - 1)
        else:
            at = yield from _container(data, at, kind, depth - 1)


def _container(data: bytearray, at: int, kind: int, depth: int) -> Generator[int, None, int]:
    if kind not in (_LIST, _SET, _MAP):
        raise Garbled(f"{kind} is no Thrift type")
    if depth <= 1:
        raise Garbled(f"values are nested more than {MAX_DEPTH} deep")
    start = at + (6 if kind == _MAP else 5)
    if len(data) < start:
        yield start
    kinds, count, at = data[at : start - 4], _length_at(data, start - 4)[0], start
    yield at + count  # no element is shorter than a byte
    for _ in range(count):
        for kind in kinds:
            if kind == _STRING:
                if len(data) < at + 4:
                    yield at + 4
                at += 4 + _length_at(data, at)[0]
            elif kind in _WIDTHS:
                at += _WIDTHS[kind]
            elif kind == _STRUCT:
                at = yield from _struct(data, at, depth - 1)
            else:
                at = yield from _container(data, at, kind, depth - 1)
    return at
