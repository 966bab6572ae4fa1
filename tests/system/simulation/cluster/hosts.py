"""The nodes on one database, and what restarts them. It has the methods of `Host`."""

import asyncio
from contextvars import Context
from types import SimpleNamespace
from unittest.mock import patch

from machinery.core.errors import Unavailable
from machinery.engine import claims, slow_steps
from machinery.store.postgres import lease
from tests.system.simulation.cluster.promises import Claimed, Promises
from tests.system.simulation.cluster.wire import SimulatedStore
from tests.system.simulation.node import ALL_NAMESPACES, Host, Node
from tests.system.simulation.world import current_node

FAULTS = ("unconfirmed commit, late", "lost notification", "frozen node")
# Past a reservation, a claim and a lease.
_FREEZES_S = (0.3, 2.5, 4, 13)


class Cluster(Host):
    def __init__(self, world, ledger, database):
        super().__init__(world, ledger)
        self.world, self.ledger = world, ledger
        self.promises = Promises(world)
        self._database = database
        for name, processor in self._processors.items():
            if not processor.inline:
                self._processors[name] = Claimed(world, processor)
        database.begin(world)
        for name, number in ALL_NAMESPACES.items():
            database.script(f"INSERT INTO namespaces (name, id) VALUES ('{name}', {number})")

    def open(self):
        world = self.world
        # The hosts' own clocks are of no use, so the nodes must read the database's.
        times = SimpleNamespace(
            monotonic=world.loop.time,
            monotonic_ns=lambda: int(world.loop.time() * 1e9),
            time_ns=lambda: 0,
        )
        world.patches.enter_context(patch.object(lease, "time", times))
        numbers = SimpleNamespace(randbits=world.random.getrandbits)
        world.patches.enter_context(patch.object(lease, "secrets", numbers))
        world.patches.enter_context(patch.object(claims, "random", world.random))
        # A step without a caller gets an empty context, but must still count as its node's work.
        of_node = patch.object(slow_steps, "Context", lambda: current_node.get().context.copy())
        world.patches.enter_context(of_node)
        for _ in range(world.random.choice([2, 2, 3])):
            self.boot()

    def boot(self):
        Context().run(self.world.spawn, self._boot(), {})

    async def _boot(self):
        store = SimulatedStore(self)
        while True:
            try:
                await store._lease.heartbeat()
                break
            except Unavailable:
                await asyncio.sleep(0.2)
        self._add(Node(self.world, store, self._processors, self._cache_bytes))

    def make_trouble(self):
        super().make_trouble()
        if self.nodes and self.world.strikes("frozen node", 0.08):
            choice = self.world.random.choice
            self.world.loop.freeze(choice(self.nodes), choice(_FREEZES_S))

    def execute(self, store, sql, arguments):
        database = self._database
        rows = database.wait(database.fetch(sql, *arguments))
        if "machinery.heartbeat(" in sql:
            leases = database.wait(database.fetch("SELECT id FROM nodes"))
            self.promises.check_leases(store._lease.number, {row[0] for row in leases})
        return rows

    async def inspect(self, look):
        """`look` cannot run in a task of the world, since it waits for the real database."""
        done, database = self.world.loop.create_future(), self._database
        self.world.loop.call_soon(lambda: done.set_result(database.wait(look(database.read_only))))
        return await done
