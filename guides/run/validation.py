"""Passes over the validation examples. A pass is one rollout of each."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count

from guides.format import Guides
from guides.run.gate import Bounds, Decision, decide
from guides.run.history import Epoch, History, Validation, totals
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import Progress, cancel, gather, in_order
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example


@dataclass
class Validator:
    """Scores guides on the validation examples, and compares a candidate with the best so far."""

    attempt: Callable[[Example, Guides, int], Awaitable[Attempt]]
    examples: Sequence[Example]
    history: History
    concurrency: int
    progress: Progress
    _scoring_start: "asyncio.Task[None] | None" = None

    async def validate(
        self,
        guides: Guides,
        stage: str,
        number: int = 1,
        on_attempt: Callable[[Attempt], None] = lambda attempt: None,
    ) -> Validation:
        """Roll out each example once. `number` counts the pass, and `stage` labels its progress."""
        found: Validation = {}

        async def one(example: Example) -> str:
            with scope(example.id, example=example.id):
                found[example.id] = await self.attempt(example, guides, number)
            self.progress(stage, len(found), len(self.examples))
            on_attempt(found[example.id])
            return example.id

        self.progress(stage, 0, len(self.examples))
        with scope("validation"):
            async with in_order(one, self.examples, limit=2 * self.concurrency) as ids:
                return {id: found[id] async for id in ids}

    @asynccontextmanager
    async def scoring_start(self, guides: Guides) -> AsyncIterator["asyncio.Task[None]"]:
        """Score the starting guides in the background, in the slots that learning leaves free.

        The block begins once one example has been answered and judged, or all have failed. It is
        given the task that fills `history.baseline`.
        """
        may_begin = asyncio.Event()

        def note(attempt: Attempt) -> None:
            if not attempt.failure:
                may_begin.set()

        async def score() -> None:
            with scope("start", in_background=True):
                stage = "Starting guides: validation"
                self.history.baseline = await self.validate(guides, stage, on_attempt=note)

        task = self._scoring_start = asyncio.create_task(score())
        task.add_done_callback(lambda _: may_begin.set())
        try:
            await may_begin.wait()
            yield task
        finally:
            await cancel([task])

    async def baseline(self) -> Validation:
        """Return the first pass under the starting guides, once it has ended."""
        if self._scoring_start:
            await asyncio.shield(self._scoring_start)
        return self.history.baseline

    async def compare(
        self,
        epoch: Epoch,
        best: Guides,
        candidate: Guides,
        *,
        noise_margin: bool,
        bounds: Bounds | None,
    ) -> Decision:
        """Make passes under both sets of guides until the result is clear, and record them.

        Without `bounds` there is one pass.
        """
        stage = f"Epoch {epoch.number}: validation"
        _, repeats = self.history.best_passes
        tried: list[Validation] = []

        async def repeat_best(number: int) -> Validation:
            with scope("the best so far"):
                return await self.validate(best, f"{stage} of the best, pass {number}", number)

        for number in count(1):
            name = f"{stage}, pass {number}" if number > 1 else stage
            passes = [self.validate(candidate, name, number)]
            if len(repeats) + 1 < number:  # Otherwise an earlier epoch has made this pass.
                passes.append(repeat_best(number))
            new, *of_best = await gather(passes)
            tried.append(new)
            repeats += of_best  # This list is the history's own, so later epochs reuse the pass.
            epoch.validation, epoch.repeats = tried[0], tried[1:]
            await self.baseline()
            first, _ = self.history.best_passes
            decision = decide(
                totals(first, *repeats),
                totals(*tried),
                noise_margin=noise_margin,
                passes=number if bounds else None,
                bounds=bounds or (),
            )
            if not decision.close:
                break
        return decision
