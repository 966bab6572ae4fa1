"""What messages between machines say, and how they are stored.

A machine that another one started has a return address. Notices go to it in the very commit that
starts, ends, fails or destroys the machine.
"""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from machinery.core.steps import Notice, Send
from machinery.engine.machine import Machine
from machinery.store.records import GONE

# The namespace of the target, the sender, the target, whether it is for a failed one, the body.
Envelope = tuple[int, int, int | None, bool, bytes]


class Address(Struct, frozen=True):
    namespace: int
    machine_id: int
    name: str


class Letter(Struct, frozen=True, omit_defaults=True):
    """One of `start`, `call`, `repair` and `notice` is set."""

    start: bytes | None = None
    reply_to: Address | None = None
    call: bytes | None = None
    repair: bytes | None = None
    notice: Notice | None = None


encode = msgspec.msgpack.Encoder().encode
read_letter = msgspec.msgpack.Decoder(Letter).decode
read_address = msgspec.msgpack.Decoder(Address).decode


class Addresser(Struct, frozen=True):
    home: int
    namespaces: Mapping[str, int]

    def envelope(self, send: Send, sender: int) -> Envelope:
        if send.kind == "start":
            letter = Letter(start=send.body, reply_to=Address(self.home, sender, send.name))
        else:
            letter = Letter(call=send.body) if send.kind == "call" else Letter(repair=send.body)
        namespace = self.home if send.namespace is None else self.namespaces[send.namespace]
        target = None if send.kind == "start" else send.machine_id
        return namespace, sender, target, send.kind == "repair", encode(letter)


def notify(to: Address, notice: Notice) -> Envelope:
    body = encode(Letter(notice=notice))
    return to.namespace, notice.machine_id or 0, to.machine_id, False, body


def notices(machine: Machine, parent: bytes, last_event: bytes) -> Iterator[Envelope]:
    """What the machine's staged steps mean to the one that started it."""
    to, state = read_address(parent), machine.label.state
    is_new = machine.stored_label is GONE
    if is_new:
        yield notify(to, Notice(to.name, "started", machine.id, state))
    if machine.label is GONE:
        yield notify(to, Notice(to.name, "destroyed", machine.id))
    elif machine.failure is not None:
        if machine.failure != machine.stored_failure:
            yield notify(to, Notice(to.name, "failed", machine.id, state, machine.failure))
    elif machine.label.ended and (is_new or not machine.stored_label.ended):
        yield notify(to, Notice(to.name, "ended", machine.id, state, event=last_event))
