"""How much an engine asks of the store at once."""

from tests.engine.rig import Rig, answers
from tests.engine.scripted import script


async def test_many_small_machines_do_not_lead_to_a_load_of_any_size(new_database):
    async with Rig(new_database()) as rig:
        ids = await rig.automaton.start([script()] * 2000)
        await rig.restart()
        sizes, load = [], rig.store.load

        async def measured(namespace, wanted):
            sizes.append(len(wanted))
            return await load(namespace, wanted)

        rig.store.load = measured
        await answers(*(rig.call(machine_id) for machine_id in ids))
        assert sum(sizes) == len(ids)
        assert max(sizes) == 256
