"""When validation rollouts are made, on a simulated clock."""

import asyncio
import random
import selectors

import pytest

from guides.run.history import Epoch, History, Options
from guides.run.validation import Validator
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import gather, quietly
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.runtime.slots import Slots
from tracebuilder.traces import Example, Task, Verdict

EXAMPLES = [Example(task=Task(id=f"m{number}", content=[]), reference="") for number in range(40)]


class Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout):
        assert timeout is not None, "Every task waits for another."
        self.now += timeout
        return []


class Run:
    """An epoch's groups and its gate. `luck` draws the scores, and `timing` the latencies."""

    def __init__(self, gain, *, luck=0, timing=0, slots=32, ahead=True, groups=()):
        self.gain, self.luck, self.timing = gain, luck, random.Random(timing)
        self.slots, self.groups, self.clock = Slots(slots), groups, Clock()
        self.history, self.epoch = History(options=Options(), start={}), Epoch(number=1)
        self.validator = Validator(
            self.attempt, EXAMPLES, self.history, slots, quietly, lambda: ahead
        )
        self.calls = []
        loop = asyncio.SelectorEventLoop(self.clock)
        loop.time = lambda: self.clock.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self.run())

    async def call(self, times, what):
        for _ in range(times):
            async with self.slots.taken(current_scope().rank):
                self.calls.append((self.clock.now, what))
                await asyncio.sleep(self.timing.lognormvariate(0, 0.5))

    async def attempt(self, example, guides, number):
        await self.call(4, (guides, number))
        noise = random.Random(f"{self.luck} {current_scope().path} {number}").gauss(0, 2)
        return Attempt(verdict=Verdict(scores={"all": noise + self.gain * (guides == "new")}))

    async def group(self, calls):
        with scope("group", example="group"):
            await self.call(calls, "group")

    async def run(self):
        async with self.validator.scoring_start("old"), self.validator.expecting("old"):
            await gather(map(self.group, self.groups))
            self.decision = await self.validator.compare(
                self.epoch, "old", "new", noise_margin=True, sequential=True
            )
        assert len(asyncio.all_tasks()) == 1

    def times(self, what):
        return [at for at, made in self.calls if made == what]

    @property
    def outcome(self):
        return self.decision, self.history.model_dump_json(), self.epoch.model_dump_json()


@pytest.mark.parametrize("luck", range(12))
def test_timing_changes_neither_the_decision_nor_the_record(luck):
    in_turn = Run(0.5, luck=luck, slots=1, ahead=False)

    for timing, slots in enumerate((2, 32, 200)):
        run = Run(0.5, luck=luck, timing=timing, slots=slots, groups=[3, 20])
        assert run.outcome == in_turn.outcome


def test_the_starting_guides_give_way_to_groups_and_then_fill_the_slots_that_they_leave():
    run = Run(5, ahead=False, groups=[10] * 64 + [60])
    start, groups = run.times(("old", 1)), run.times("group")

    assert start[31] == 0 < groups[0]
    assert not [at for at in start if groups[50] < at < groups[400]]
    assert groups[400] < start[-1] < groups[-1]


def test_a_pass_that_may_not_be_needed_waits_for_those_that_are():
    run = Run(5, slots=4)

    assert run.decision.passes == 1 and not run.history.repeats
    assert len(run.times(("old", 2))) < 20 and not run.times(("new", 2))


def test_a_close_pass_does_not_wait_for_its_slowest_rollout():
    runs = [Run(0.5, luck=luck, timing=luck, groups=[30]) for luck in range(12)]
    close = [run for run in runs if run.decision.passes > 1]
    early = [run for run in close if run.times(("new", 2))[0] < run.times(("new", 1))[-1]]

    assert len(early) > len(close) / 2 >= 3


def test_running_ahead_drops_at_most_a_pass_on_each_side():
    for luck in range(12):
        run = Run(0.5, luck=luck, slots=200, groups=[30])

        assert max(made[1] for _, made in run.calls if made != "group") <= run.decision.passes + 1


def test_without_running_ahead_every_rollout_counts():
    run = Run(0.5, luck=1, ahead=False)

    assert len(run.calls) == 2 * run.decision.passes * len(EXAMPLES) * 4
