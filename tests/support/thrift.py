"""A stock thriftpy2 client of the Automaton, with shorthands for jobs."""

import json
from contextlib import closing

from thriftpy2.protocol import TBinaryProtocolFactory, TMultiplexedProtocolFactory
from thriftpy2.rpc import make_client
from thriftpy2.transport import TBufferedTransportFactory, TFramedTransportFactory

from machinery.wire.idl import extended, standard
from tests.support.waiting import PATIENCE_SECONDS, eventually


def connect(address, *, framed=False, namespace=None):
    host, _, port = address.rpartition(":")
    protocol = TBinaryProtocolFactory()
    return make_client(
        extended.Machinery,
        host,
        int(port),
        proto_factory=TMultiplexedProtocolFactory(protocol, namespace) if namespace else protocol,
        trans_factory=TFramedTransportFactory() if framed else TBufferedTransportFactory(),
        timeout=PATIENCE_SECONDS * 1000,
    )


def ref(key):
    return standard.Reference(id=str(key))


def as_json(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


class Jobs:
    """Opens a connection for each request, so it works across restarts and threads."""

    def __init__(self, server):
        self.server = server

    def request(self, method, *arguments):
        with closing(connect(self.server.thrift)) as client:
            return getattr(client, method)(*arguments)

    def start(self, job_type, variables=None, **fields):
        argument = {"type": job_type, "variables": variables, **fields}
        return int(self.request("start", standard.Args(as_json(argument))).id)

    def start_many(self, job_type, count, **fields):
        """Job n has the variables {"n": n}."""
        jobs = [as_json({"type": job_type, "variables": {"n": n}, **fields}) for n in range(count)]
        return [int(key) for key in self.request("startMany", jobs).ids]

    def call(self, key, name, **fields):
        return json.loads(self.request("call", ref(key), as_json({"call": name, **fields})))

    def get(self, key):
        """Works on an incident too."""
        return json.loads(self.request("consult", ref(key), b'{"call": "get"}'))

    def repair(self, key, **fields):
        self.request("repair", ref(key), standard.Args(as_json(fields) if fields else b""))

    def destroy(self, key):
        self.request("destroy", ref(key))

    def history(self, key):
        events = self.request("getHistory", ref(key), standard.HistoryRange())
        return [json.loads(event.body) for event in events]

    def kinds(self, key):
        return [event["event"] for event in self.history(key)]

    def wait_for(self, key, state):
        return eventually(lambda: (job := self.get(key))["state"] == state and job)
