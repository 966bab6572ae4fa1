"""A slow step holds up its own machine, and no other."""

import asyncio

import pytest

from machinery.core.steps import Timeout
from tests.engine.rig import Rig, answers, until

MIB = 2**20


@pytest.fixture
def inline():
    return False


@pytest.mark.parametrize("sizes", [[17], [6, 6, 6], [17, 17]], ids=str)
async def test_large_machines_with_slow_calls_let_others_load(rig, sizes):
    large = [await rig.start("x" * size * MIB) for size in sizes]
    small = await rig.start("small")
    await rig.restart()
    rig.processor.gates["slow"] = go_on = asyncio.Event()
    slow = [asyncio.create_task(rig.call(machine, name="slow")) for machine in large]
    await until(lambda: len(rig.engine._stepper.slow_steps) == len(large))
    assert await rig.call(small, "more") == b"small"
    assert await rig.call(await rig.start("new")) == b"new"
    go_on.set()
    assert [len(response) for response in await answers(*slow)] == [n * MIB for n in sizes]


async def test_large_machines_are_not_loaded_while_the_processor_has_no_turn_free(new_database):
    async with Rig(new_database(), inline=False, cache_bytes=0) as rig:
        machines = [await rig.start("x" * MIB) for _ in range(80)]
        rig.processor.gates["slow"] = go_on = asyncio.Event()
        slow = asyncio.gather(*(rig.call(machine, name="slow") for machine in machines))
        stepper = rig.engine._stepper
        await until(
            lambda: stepper.slow_steps and not stepper._is_working and not stepper._may_load()
        )
        assert 32 <= len(stepper.slow_steps) <= 48
        go_on.set()
        assert len(await slow) == 80


async def test_a_timeout_tells_of_the_slow_step_that_it_waited_for(rig):
    machine, began = await rig.start(), rig.now
    signals, decide = [], rig.processor.step

    async def step(memory, stimulus, *arguments):
        if isinstance(stimulus, Timeout):
            signals.append(stimulus)
        else:
            rig.now += 5000
        return await decide(memory, stimulus, *arguments)

    rig.processor.step = step
    await rig.restart()
    await rig.call(machine, timer=began + 2000)
    await rig.fire_timers()
    assert [signal.unavailable_ms(since=began) for signal in signals] == [4750]
