"""Tags, and who fails when two steps set the same one."""

import asyncio

import pytest

from machinery.core.errors import MachineFailed, MachineNotFound
from tests.engine.rig import Rig, answers, until
from tests.engine.scripted import script


async def test_tags_accumulate_until_the_machine_is_destroyed(rig):
    machine = await rig.start(tag="one")
    await answers(rig.call(machine, tag="two"), rig.call(machine, tag="three"), rig.call(machine))
    for tag in ("one", "two", "three"):
        assert await rig.automaton.resolve(tag) == machine
    await rig.automaton.destroy(machine)
    with pytest.raises(MachineNotFound):
        await rig.automaton.resolve("two")
    heir = await rig.start(tag="one")
    assert (await rig.automaton.resolve("one"), await rig.failure(heir)) == (heir, None)


async def test_a_machine_that_sets_its_own_tag_again_fails(rig):
    machine = await rig.start("one", tag="mine")
    with pytest.raises(MachineFailed, match="'mine'") as raised:
        await rig.call(machine, "two", tag="mine", timer=rig.now)
    assert raised.value.response == b"one"
    assert await rig.history(machine) == ["one", "two"]
    assert (await rig.automaton.describe(machine)).timer is None


@pytest.mark.parametrize("cached", [True, False], ids=["owner cached", "owner only stored"])
async def test_a_start_with_a_taken_tag_returns_its_id_and_fails_both(rig, cached):
    owner = await rig.start("owner", tag="one", timer=rig.now + 10)
    if not cached:
        await rig.restart()
    rival = await rig.start("rival", tag="one")
    assert f"machine {rival}" in await rig.failure(owner)
    assert f"machine {owner}" in await rig.failure(rival)
    assert (await rig.automaton.describe(owner)).timer is None
    assert await rig.automaton.resolve("one") == owner
    await rig.repair(owner, "mended")
    assert await rig.call(owner) == b"owner mended"
    assert await rig.history(rival) == ["rival"]


async def test_of_machines_started_together_the_first_keeps_the_tag(rig):
    machines = await rig.automaton.start([script(tag=tag) for tag in ("same", "other", "same")])
    assert [bool(await rig.failure(machine)) for machine in machines] == [True, False, True]
    assert await rig.automaton.resolve("same") == machines[0]


async def test_the_calls_behind_a_conflict_find_a_failed_machine(rig):
    await rig.start(tag="taken")
    machine = await rig.start()
    before, at, behind, repair, last = await answers(
        rig.call(machine, "before"),
        rig.call(machine, "at", tag="taken"),
        rig.call(machine, "behind"),
        rig.repair(machine, "mended"),
        rig.call(machine),
    )
    assert (before, at.response, behind.response) == (b"", b"before", None)
    assert (repair, last) == (None, b"before at mended")


async def test_a_tag_that_a_failed_machine_never_got_to_set_is_free(rig):
    await rig.start(tag="taken")
    loser, bystander = await rig.start(), await rig.start()
    conflict, too_late, answer = await answers(
        rig.call(loser, tag="taken"), rig.call(loser, tag="free"), rig.call(bystander, tag="free")
    )
    assert (type(conflict), type(too_late), answer) == (MachineFailed, MachineFailed, b"")
    assert await rig.automaton.resolve("free") == bystander


async def test_an_owner_that_fails_in_the_middle_of_a_step_does_not_store_that_step(new_database):
    async with Rig(new_database(), inline=False) as rig:
        owner = await rig.start("one", tag="taken")
        gate = rig.processor.gates["slow"] = asyncio.Event()
        slow = asyncio.create_task(rig.call(owner, "two", name="slow"))
        await rig.start(tag="taken")
        gate.set()
        with pytest.raises(MachineFailed):
            await slow
        await rig.repair(owner)
        assert await rig.call(owner) == b"one"


async def test_a_step_that_a_conflict_has_overtaken_is_not_taken_again_when_it_ends(new_database):
    class Gate(asyncio.Event):
        reached = False

        async def wait(self):
            self.reached = True
            await super().wait()

    async with Rig(new_database(), inline=False) as rig:
        owner = await rig.start("one", tag="taken")
        gate = rig.processor.gates["slow"] = Gate()
        slow = asyncio.create_task(rig.call(owner, "two", name="slow"))
        await until(lambda: gate.reached)
        await rig.start(tag="taken")
        with pytest.raises(MachineFailed):
            await slow
        await rig.repair(owner)
        gate.set()
        await until(lambda: rig.engine.idle)
        loads = rig.processor.loads
        assert await rig.call(owner) == b"one"
        assert rig.processor.loads == loads, "the forgotten copy has pushed out the current one"
