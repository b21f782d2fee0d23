import asyncio
import random

import pytest

from tracebuilder.groups import Attempt, roll_out
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.slots import Slots
from tracebuilder.traces import Trace, Verdict


class Groups:
    """Rollouts whose fates are fixed, and whose lengths are drawn anew for each seed."""

    def __init__(self, fates, slots, seed=0, replayed=False):
        self.fates, self.slots, self.chance = fates, Slots(slots), random.Random(seed)
        self.replayed, self.begun, self.running, self.most = replayed, 0, 0, 0

    async def attempt(self, group, number):
        self.begun += 1
        if self.replayed:
            await asyncio.sleep(0)
        else:
            await self.call()
        verdict = Verdict(scores={"score": self.fates[group][number - 1]})
        return Attempt(trace=Trace(answer=f"{group} {number}"), verdict=verdict)

    async def call(self):
        async with self.slots.taken(0):
            self.running += 1
            self.most = max(self.most, self.running)
            try:
                for _ in range(self.chance.randrange(10, 40)):
                    await asyncio.sleep(0)
            finally:
                self.running -= 1

    def group(self, number, ahead):
        return roll_out(
            lambda rollout: self.attempt(number, rollout),
            size=len(self.fates[number]),
            pass_mark=1,
            early_stop=True,
            ahead=lambda: ahead and self.slots.used,
        )

    def run(self, ahead=True):
        async def every():
            found = await gather(self.group(number, ahead) for number in range(len(self.fates)))
            assert (self.running, len(asyncio.all_tasks())) == (0, 1)
            return found

        return asyncio.run(every())


@pytest.mark.parametrize("seed", range(20))
def test_running_ahead_gives_the_groups_that_running_in_turn_gives(seed):
    chance = random.Random(seed)
    fates = [[int(chance.random() < 0.3) for _ in range(8)] for _ in range(6)]

    assert Groups(fates, 8, seed).run() == Groups(fates, 8).run(ahead=False)


def test_a_hard_group_runs_several_rollouts_at_once():
    groups = Groups([[0] * 16], 4)

    assert len(groups.run()[0]) == 16
    assert (groups.most, groups.begun) == (4, 16)


@pytest.mark.parametrize("accepted", range(1, 17))
def test_fewer_than_half_of_the_rollouts_are_in_vain_however_many_slots_are_idle(accepted):
    groups = Groups([[number == accepted for number in range(1, 17)]], 64)

    assert len(groups.run()[0]) == accepted
    assert groups.begun < 2 * accepted


@pytest.mark.parametrize(
    ("groups", "begun"),
    [
        (lambda: Groups([[1] * 8], 4), 1),
        (lambda: Groups([[0, 1, *[0] * 6]], 4), 2),
        (lambda: Groups([[0, 0, 1, *[0] * 5]], 4, replayed=True), 3),
    ],
    ids=["an easy meme", "a single failure", "a replay"],
)
def test_nothing_is_started_ahead_for(groups, begun):
    (groups := groups()).run()

    assert groups.begun == begun
