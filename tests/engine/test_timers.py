"""Timers under a clock that the test moves."""

import asyncio

from tests.engine.rig import APPLY_UNSEEN, LOSE, REFUSE, Rig, answers, until
from tests.engine.scripted import Script, script

HOUR = 3_600_000


async def test_a_timer_fires_at_its_millisecond_and_only_once(rig):
    deadline = rig.now + 1001
    machine = await rig.start(timer=deadline)
    for rig.now in (deadline - 1000, deadline - 1, deadline, deadline + 1, deadline + HOUR):
        await answers(rig.fire_timers(), rig.fire_timers())
    assert rig.processor.timeouts == [deadline]
    assert await rig.history(machine) == ["timeout"]


async def test_each_step_replaces_the_timer(rig):
    cleared, moved = await rig.start(timer=rig.now + 10), await rig.start(timer=rig.now + 10)
    await rig.call(cleared)
    await rig.call(moved, timer=rig.now + 20)
    rig.now += 10
    await rig.fire_timers()
    assert rig.processor.timeouts == []
    rig.now += 10
    await rig.fire_timers()
    assert (await rig.history(cleared), await rig.history(moved)) == ([], ["timeout"])


async def test_a_timer_that_is_moved_while_it_is_due_does_not_fire_early(rig):
    machine = await rig.start(timer=rig.now)
    rig.store.gate.clear()
    moving = asyncio.create_task(rig.call(machine, timer=rig.now + 10))
    await until(lambda: rig.store.holding)
    await rig.automaton.timers.fire_due()
    rig.store.gate.set()
    await answers(moving, rig.fire_timers())
    assert rig.processor.timeouts == []


async def test_failed_and_destroyed_machines_get_no_timeout(rig):
    await rig.start(timer=rig.now, failure="gave up")
    await rig.automaton.destroy(await rig.start(timer=rig.now))
    witness = await rig.start(timer=rig.now)
    await rig.fire_timers()
    assert (len(rig.processor.timeouts), await rig.history(witness)) == (1, ["timeout"])


async def test_a_timer_survives_a_restart_and_does_not_fire_again_after_the_next(rig):
    machine = await rig.start(timer=rig.now + 10)
    for _ in range(2):
        await rig.restart()
        rig.now += 10
        await rig.fire_timers()
    assert await rig.history(machine) == ["timeout"]


async def test_a_timeout_takes_effect_once_whatever_its_commits_meet(rig):
    machine = await rig.start(timer=rig.now)
    rig.store.faults.extend([REFUSE, LOSE, APPLY_UNSEEN])
    await rig.fire_timers()
    assert len(rig.store.struck) == 3
    assert await rig.call(machine) == b"timeout"


async def test_a_timeout_is_retried_until_the_processor_is_back(rig):
    machine = await rig.start(timer=rig.now)
    rig.processor.on_timeout = Script(raises="unavailable")
    rig.run_timers()
    await until(lambda: len(rig.processor.timeouts) >= 2)
    assert await rig.failure(machine) is None
    rig.processor.on_timeout = Script(events=("back",))
    await until(lambda: len(rig.store.commits) == 2)
    assert await rig.history(machine) == ["back"]


async def test_a_timeout_that_breaks_fails_the_machine_and_is_not_repeated(rig):
    machine = await rig.start(timer=rig.now)
    rig.processor.on_timeout = Script("the timeout", raises="broken")
    await rig.fire_timers()
    assert "the timeout broke" in await rig.failure(machine)
    assert len(rig.processor.timeouts) == 1


async def test_more_timers_than_fire_at_once_all_fire_unprompted(new_database):
    async with Rig(new_database()) as rig:
        rig.run_timers()
        await rig.automaton.start([script(timer=rig.now)] * 2500)
        await until(lambda: sum(len(changes.events) for changes in rig.store.commits) == 2500)
        assert len(rig.processor.timeouts) == 2500


async def test_timers_go_on_after_the_clock_steps_back(new_database):
    async with Rig(new_database()) as rig:
        old_deadline = rig.now + 10
        await rig.start(timer=old_deadline)
        rig.run_timers()
        await rig.start()
        rig.now -= HOUR
        await rig.start(timer=rig.now)
        await until(lambda: rig.processor.timeouts)
        rig.now = old_deadline
        await until(lambda: len(rig.processor.timeouts) == 2)
        assert rig.processor.timeouts == [old_deadline - 10 - HOUR, old_deadline]


async def test_timers_go_on_if_the_clock_steps_back_while_they_are_read(new_database):
    async with Rig(new_database()) as rig:
        read = rig.store.timers

        async def read_slowly(*arguments):
            del rig.store.timers
            rig.now -= HOUR
            return await read(*arguments)

        await rig.start(timer=rig.now + 2000)
        rig.store.timers = read_slowly
        rig.run_timers()
        await until(lambda: "timers" not in vars(rig.store))
        await asyncio.sleep(0)
        rig.now += HOUR + 2000
        await until(lambda: rig.processor.timeouts)
