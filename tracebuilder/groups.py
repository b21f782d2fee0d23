"""Rollout groups: the attempts at one example, and the trace built where all failed."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Claim, Trace, Verdict


class Attempt(Record):
    """A rollout and its verdict. Without a verdict it is unscored."""

    trace: Trace | None = None
    verdict: Verdict | None = None
    failure: str | None = None
    """Why it is unscored, or else why the agent's reply scored 0 without being judged."""

    @property
    def failure_kind(self) -> str | None:
        """The `kind` of the failure's error, such as `outage`."""
        return self.failure.partition(":")[0] if self.failure else None

    @property
    def total(self) -> float | None:
        return self.verdict.total if self.verdict and self.verdict.scores else None

    def passed(self, pass_mark: float) -> bool:
        return self.verdict is not None and self.verdict.total >= pass_mark


class Build(Attempt):
    """TraceBuilder's last draft for one example. Only what was verified may be learned from."""

    accepted: bool = False
    failed_role: str | None = None
    """The role whose call failed."""
    objections: tuple[tuple[str, ...], ...] = ()
    """What was wrong with each draft, in order."""
    verified: tuple[Claim, ...] = ()
    """The outside facts that the verifier passed, where the whole trace was not accepted."""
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
) -> tuple[Attempt, ...]:
    """Run rollouts 1 to `size` side by side, or with `early_stop` in turn until one is accepted."""
    numbers = range(1, size + 1)
    if not early_stop:
        return tuple(await gather(map(attempt, numbers)))
    attempts = []
    for number in numbers:
        attempts.append(await attempt(number))
        if attempts[-1].passed(pass_mark):
            break
    return tuple(attempts)


def all_failed(attempts: Sequence[Attempt], pass_mark: float) -> bool:
    """Whether every rollout was judged and fell short. An unscored one may have been right."""
    return bool(attempts) and all(a.total is not None and a.total < pass_mark for a in attempts)
