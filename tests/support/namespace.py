"""Shorthands for the machines of any namespace, over a stock thriftpy2 client."""

import json
from contextlib import closing

from machinery.wire.idl import standard
from tests.support.thrift import as_json, connect, ref
from tests.support.waiting import eventually


def by_tag(tag):
    return standard.Reference(tag=tag)


class Namespace:
    """Opens a connection for each request. A machine is given by its id, or `by_tag`."""

    def __init__(self, server, name):
        self.server = server
        self.name = name

    def request(self, method, *arguments):
        with closing(connect(self.server.thrift, namespace=self.name)) as client:
            return getattr(client, method)(*arguments)

    def start(self, **fields):
        return self.request("start", standard.Args(as_json(fields))).id

    def start_many(self, arguments):
        return self.request("startMany", list(map(as_json, arguments))).ids

    def call(self, machine, **fields):
        return json.loads(self._about(machine, "call", as_json(fields)))

    def repair(self, machine, **fields):
        self._about(machine, "repair", standard.Args(as_json(fields)))

    def destroy(self, machine):
        self._about(machine, "destroy")

    def describe(self, machine):
        return self._about(machine, "describe")

    def history(self, machine):
        events = self._about(machine, "getHistory", standard.HistoryRange())
        assert [event.id for event in events] == list(range(1, len(events) + 1))
        return [json.loads(event.body) for event in events]

    def wait_for_events(self, machine, count):
        eventually(lambda: self.describe(machine).last_event >= count)
        return self.history(machine)

    def wait_for_failure(self, machine):
        return eventually(lambda: self.describe(machine).failure)

    def _about(self, machine, method, *arguments):
        reference = machine if isinstance(machine, standard.Reference) else ref(machine)
        return self.request(method, reference, *arguments)
