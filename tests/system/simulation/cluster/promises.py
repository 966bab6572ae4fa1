"""What nodes owe each other, which no machine's history would show."""

from machinery.store.postgres.schema import LEASE_MS
from tests.system.simulation.world import current_node

# The errors by which the SQL turns a commit down. Any other is a fault, such as an event id that
# two nodes have both used.
_REFUSALS = ("MC0", "53100")
_CONTESTED = ("names_pkey", "kept_keys_pkey")
# A node notices a jump of the clock only from a second on.
_UNNOTICED_JUMPS_MS = 1500


class Promises:
    def __init__(self, world):
        self._world = world
        self._renewed_at = {}

    def check_error(self, error):
        is_refusal = error.sqlstate.startswith(_REFUSALS)
        assert is_refusal or getattr(error, "constraint_name", None) in _CONTESTED, repr(error)

    def check_leases(self, renewer, leases):
        """After a heartbeat. A lease ends only if it has gone unrenewed for its whole length."""
        now = self._renewed_at[renewer] = self._world.loop.time()
        for ended in self._renewed_at.keys() - leases:
            silent_ms = 1000 * (now - self._renewed_at.pop(ended))
            self._world.seen["lease ended"] += 1
            self._world.log("lease ended", f"{ended:08x}")
            assert silent_ms >= LEASE_MS - _UNNOTICED_JUMPS_MS, (
                f"a lease was ended after {silent_ms:.0f} ms"
            )


class Claimed:
    """Wraps a processor that is not inline. While a claim lasts, no other node may ask it."""

    inline = False

    def __init__(self, world, processor):
        self._world, self._processor = world, processor
        self._deciding = {}

    async def step(self, memory, *arguments):
        world, node = self._world, current_node.get()
        # A snapshot hides which machine it is, and these faults can outlast a claim.
        is_timely = not {"frozen node", "clock forward"}.intersection(world.seen)
        machine = memory.bodies[0] if memory and memory.bodies and not memory.snapshot else object()
        other = self._deciding.setdefault(machine, node)
        assert other is node or other.store.dead or not is_timely, f"two nodes decide {machine}"
        try:
            return await self._processor.step(memory, *arguments)
        finally:
            self._deciding.pop(machine, None)
