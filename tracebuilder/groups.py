"""Rollout groups: the attempts at one example, and the trace built where all failed."""

from collections.abc import Awaitable, Callable, Sequence

from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Claim, Trace, Verdict


class Attempt(Record):
    """A rollout and its verdict. Without a verdict it is unscored, and `failure` says why."""

    trace: Trace | None = None
    verdict: Verdict | None = None
    failure: str | None = None

    @property
    def total(self) -> float | None:
        return self.verdict.total if self.verdict else None

    def passed(self, pass_mark: float) -> bool:
        return self.verdict is not None and self.verdict.total >= pass_mark


class Build(Attempt):
    """TraceBuilder's last draft for one example. Only what was verified may be learned from."""

    accepted: bool = False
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


async def roll_out(
    attempt: Callable[[int], Awaitable[Attempt]], *, size: int, pass_mark: float, early_stop: bool
) -> tuple[Attempt, ...]:
    """Run rollouts 1 to `size`, or with `early_stop` only up to the first accepted one."""
    numbers = range(1, size + 1)
    if not early_stop:
        return tuple(await gather(attempt(number) for number in numbers))
    attempts: list[Attempt] = []
    for number in numbers:
        attempts.append(await attempt(number))
        if attempts[-1].passed(pass_mark):
            break
    return tuple(attempts)


def all_failed(attempts: Sequence[Attempt], pass_mark: float) -> bool:
    """Whether every rollout was judged and fell short. An unscored one may have been right."""
    return bool(attempts) and all(a.total is not None and a.total < pass_mark for a in attempts)
