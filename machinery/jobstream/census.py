"""Which workers are connected, on this node and on the others."""

import msgspec
from msgspec import Struct

from machinery.jobstream.dispatcher import Dispatcher


class Interest(Struct, frozen=True):
    job_type: str
    held: int
    max_active_jobs: int


class ConnectedWorker(Struct, frozen=True):
    node: str
    client_id: str
    stream: str
    extended: bool
    subscriptions: list[Interest]


_read = msgspec.msgpack.Decoder(list[ConnectedWorker]).decode


async def connected_workers(dispatcher: Dispatcher) -> list[ConnectedWorker]:
    """This node's as they are now, and the others' as of their own last call of this."""
    store = dispatcher.engine.store
    own = [
        ConnectedWorker(
            store.node,
            stream.client_id,
            stream.id,
            stream.outlived_by_locks,
            [
                Interest(name, it.held, it.cap)
                for name, it in stream.subscriptions.items()
                if it.cap
            ],
        )
        for stream in dispatcher.streams.values()
    ]
    if not store.shared:
        return own
    reports = await store.exchange_reports(msgspec.msgpack.encode(own))
    return [worker for node in sorted(reports) for worker in _read(reports[node])]
