"""Rollout groups: the attempts at one example, and the trace built where all failed."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from tracebuilder.runtime.concurrency import cancel, gather
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Claim, Trace, Verdict


class Attempt(Record):
    """A rollout and its verdict. Without a verdict it is unscored, and `failure` says why."""

    trace: Trace | None = None
    verdict: Verdict | None = None
    failure: str | None = None

    @property
    def total(self) -> float | None:
        return self.verdict.total if self.verdict and self.verdict.scores else None

    def passed(self, pass_mark: float) -> bool:
        return self.verdict is not None and self.verdict.total >= pass_mark


class Build(Attempt):
    """TraceBuilder's last draft for one example. Only what was verified may be learned from."""

    accepted: bool = False
    failed_role: str | None = None
    """Whose call the `failure` was."""
    objections: tuple[tuple[str, ...], ...] = ()
    """What was wrong with each draft, in order."""
    verified: tuple[Claim, ...] = ()
    """Of a trace that was not accepted, the outside facts that the verifier did pass."""
    unmet: tuple[str, ...] | None = None
    """What the reference needs and no observation holds. None unless the search ran to its end."""


class Group(Record):
    """The rollouts of one example under one set of guides."""

    example: str
    attempts: tuple[Attempt, ...]
    build: Build | None = None

    @property
    def unscored(self) -> bool:
        return any(attempt.verdict is None for attempt in self.attempts)


async def roll_out(
    attempt: Callable[[int], Coroutine[Any, Any, Attempt]],
    *,
    size: int,
    pass_mark: float,
    early_stop: bool,
    ahead: Callable[[], bool] = lambda: False,
) -> tuple[Attempt, ...]:
    """Run rollouts 1 to `size`, or with `early_stop` only up to the first accepted one.

    While `ahead` allows it, as many run at once as have failed, so fewer than half are in vain.
    Those after the first accepted one are dropped, so the result does not depend on timing.
    """
    if not early_stop:
        return tuple(await gather(attempt(number + 1) for number in range(size)))
    attempts = [await attempt(1)]
    started: dict[int, asyncio.Task[Attempt]] = {}

    def one_passed() -> bool:
        done = (task for task in started.values() if task.done() and not task.exception())
        return any(task.result().passed(pass_mark) for task in done)

    try:
        while (failed := len(attempts)) < size and not attempts[-1].passed(pass_mark):
            last = min(2 * failed, size) if ahead() and not one_passed() else failed + 1
            for number in range(len(started) + 2, last + 1):
                started[number] = asyncio.create_task(attempt(number))
            attempts.append(await started[failed + 1])
    finally:
        await cancel(started.values())
    return tuple(attempts)


def all_failed(attempts: Sequence[Attempt], pass_mark: float) -> bool:
    """Whether every rollout was judged and fell short. An unscored one may have been right."""
    return bool(attempts) and all(a.total is not None and a.total < pass_mark for a in attempts)
