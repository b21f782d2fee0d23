"""Passes over the validation examples, timed to use the slots that learning leaves idle.

Timing decides when a rollout is made, and never whether it counts.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from guides.format import Guides
from guides.run.gate import Decision, decide
from guides.run.history import Epoch, History, Validation, totals
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import Progress, cancel, gather, in_order
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.runtime.slots import Need, Priority
from tracebuilder.traces import Example

_BEST = "the best so far"
"""The scope of further passes under the best guides."""


class Pass:
    """A rollout of each example. It runs from the moment that it is made."""

    def __init__(
        self,
        attempt: Callable[[Example], Awaitable[Attempt]],
        examples: Sequence[Example],
        limit: int,
        need: Need,
    ) -> None:
        self.so_far: Validation = {}
        self.priority = Priority(need)
        self.on_result: Callable[[], None] = lambda: None

        async def one(example: Example) -> str:
            with scope(example.id, example=example.id):
                self.so_far[example.id] = await attempt(example)
            self.on_result()
            return example.id

        async def every() -> Validation:
            with scope("validation"), self.priority.applied():
                async with in_order(one, examples, limit=limit) as names:
                    return {name: self.so_far[name] async for name in names}

        self.task = asyncio.create_task(every())


@dataclass
class Validator:
    attempt: Callable[[Example, Guides, int], Awaitable[Attempt]]
    examples: Sequence[Example]
    history: History
    concurrency: int
    progress: Progress
    runs_ahead: Callable[[], bool]
    """Whether a pass may begin before it is known to be needed."""
    _baseline: "asyncio.Task[None] | None" = None
    _begun: dict[tuple[str, int], Pass] = field(default_factory=dict)
    """The gate's passes, by scope and number."""

    async def validate(self, guides: Guides, stage: str) -> Validation:
        return await self._finish(self._pass(guides, 1), stage)

    @asynccontextmanager
    async def scoring_start(self, guides: Guides) -> AsyncIterator["asyncio.Task[None]"]:
        """Enter once an example is scored, or all have failed. The rest get the idle slots.

        The task that it gives ends when `history.baseline` is there.
        """
        works = asyncio.Event()

        def note() -> None:
            if next(reversed(start.so_far.values())).total is not None:
                works.set()

        async def finish() -> None:
            self.history.baseline = await self._finish(start, "Starting guides: validation", note)

        with scope("start"):
            start = self._pass(guides, 1)
        self._baseline = asyncio.create_task(finish())
        self._baseline.add_done_callback(lambda _: works.set())
        try:
            await works.wait()
            start.priority.need = Need.LATER
            yield self._baseline
        finally:
            await cancel([start.task, self._baseline])

    async def baseline(self) -> Validation:
        if self._baseline:
            await asyncio.shield(self._baseline)
        return self.history.baseline

    @asynccontextmanager
    async def expecting(self, best: Guides) -> AsyncIterator[None]:
        """Most gates need a second pass under the best guides, and it waits for no edit."""
        if self.runs_ahead() and not self.history.best[1]:
            with scope(_BEST):
                self._begin(best, 2, Need.PERHAPS)
        try:
            yield
        finally:
            await self._drop()

    async def compare(
        self, epoch: Epoch, best: Guides, candidate: Guides, *, noise_margin: bool, sequential: bool
    ) -> Decision:
        """Make passes until the result is clear. The next begins early if this one looks close."""
        stage, repeats = f"Epoch {epoch.number}: validation", self.history.best[1]
        tried: list[Validation] = []

        def decision(number: int, old: Sequence[Validation], new: Sequence[Validation]) -> Decision:
            return decide(
                totals(self.history.best[0], *repeats, *old),
                totals(*tried, *new),
                noise_margin=noise_margin,
                passes=number if sequential else None,
            )

        def begin(number: int, need: Need) -> list[Pass]:
            passes = [self._begin(candidate, number, need)]
            if len(repeats) + 1 < number:  # Otherwise an earlier epoch has made this pass.
                with scope(_BEST):
                    passes.append(self._begin(best, number, need))
            return passes

        def look_ahead(number: int, passes: Sequence[Pass]) -> None:
            new, *old = (one.so_far for one in passes)
            unfinished = sum(len(self.examples) - len(one.so_far) for one in passes)
            idle = 0 < unfinished < self.concurrency and self.runs_ahead()
            if idle and decision(number, old, [new]).close:
                begin(number + 1, Need.PERHAPS)

        try:
            for number in count(1):
                passes, suffix = begin(number, Need.NOW), f", pass {number}" * (number > 1)
                # In this context, since a result arrives in the scope of its own pass.
                look = partial(copy_context().run, look_ahead, number, passes)
                new, *old = await gather(
                    self._finish(one, stage + whose + suffix, look)
                    for one, whose in zip(passes, ("", " of the best"), strict=False)
                )
                tried.append(new)
                repeats += old
                epoch.validation, epoch.repeats = tried[0], tried[1:]
                await self.baseline()
                if not (found := decision(number, (), ())).close:
                    break
        finally:
            await self._drop()
        return found

    def _pass(self, guides: Guides, number: int, need: Need = Need.NOW) -> Pass:
        def attempt(example: Example) -> Awaitable[Attempt]:
            return self.attempt(example, guides, number)

        return Pass(attempt, self.examples, 2 * self.concurrency, need)

    def _begin(self, guides: Guides, number: int, need: Need) -> Pass:
        """The pass that has begun in this scope, or else a new one."""
        if (key := (current_scope().path, number)) not in self._begun:
            self._begun[key] = self._pass(guides, number, need)
        self._begun[key].priority.need = need
        return self._begun[key]

    async def _finish(
        self, running: Pass, stage: str, then: Callable[[], None] = lambda: None
    ) -> Validation:
        def show() -> None:
            self.progress(stage, len(running.so_far), len(self.examples))

        def on_result() -> None:
            show()
            then()

        show()
        running.on_result = on_result
        return await running.task

    async def _drop(self) -> None:
        begun, self._begun = self._begun, {}
        await cancel(one.task for one in begun.values())
