"""Which rollouts a group makes, and who gets the next free slot."""

import asyncio

import pytest

from tracebuilder.groups import Attempt, roll_out
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.slots import Slots
from tracebuilder.traces import Trace, Verdict


@pytest.mark.parametrize(
    ("accepted", "early_stop", "made"), [(1, True, 1), (3, True, 3), (9, True, 8), (1, False, 8)]
)
async def test_every_rollout_that_is_begun_is_in_its_group(accepted, early_stop, made):
    begun = []

    async def attempt(number):
        begun.append(number)
        await asyncio.sleep(0)
        verdict = Verdict(scores={"score": number == accepted})
        return Attempt(trace=Trace(answer=str(number)), verdict=verdict)

    group = await roll_out(attempt, size=8, pass_mark=1, early_stop=early_stop)

    assert [int(one.trace.answer) for one in group] == begun == [*range(1, made + 1)]


async def test_the_oldest_example_gets_the_next_slot_and_background_work_the_last():
    slots, served = Slots(1), []

    async def work(name, pauses, in_background=False):
        with scope(name, example=name, in_background=in_background):
            for _ in range(pauses):
                await asyncio.sleep(0)
            async with slots.taken():
                served.append(name)

    async with slots.taken():
        waiting = asyncio.ensure_future(
            gather([work("background", 0, True), work("older", 5), work("newer", 1)])
        )
        for _ in range(10):
            await asyncio.sleep(0)
    await waiting

    assert served == ["older", "newer", "background"]
