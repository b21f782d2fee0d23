"""Rollout groups: the attempts at one example, and the trace built where all failed."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal

from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Claim, Step, Trace, Verdict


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
    followed: Attempt | None = None
    """What the agent itself answered from the built steps, without the reference."""

    @property
    def route(self) -> Sequence[Step] | None:
        """The steps that may be learned from: all, or those up to the last verified fact."""
        if not self.trace or not (self.accepted or self.verified):
            return None
        last = None if self.accepted else max(claim.observation or 0 for claim in self.verified)
        return self.trace.steps[:last]


Cause = Literal["not found", "not used", "not available"]
"""What became of the evidence that a failed rollout needed."""


class Diagnosis(Record):
    """Why a group's first failed rollout failed."""

    cause: Cause
    reason: str = ""
    quotes: tuple[str, ...] = ()
    """The evidence, as the agent's own results or the builder's have it."""
    also_not_used: bool = False
    """Whether the agent failed again when it was given the evidence that it had not found."""
    failure: str | None = None
    """Why the model could not be asked. The cause is then only the default."""


class Group(Record):
    """The rollouts of one example under one set of guides."""

    example: str
    attempts: tuple[Attempt, ...]
    diagnosis: Diagnosis | None = None
    build: Build | None = None

    @property
    def cause(self) -> Cause | None:
        return self.diagnosis.cause if self.diagnosis else None

    def failure(self, pass_mark: float) -> Attempt | None:
        """Return its first rollout that was judged and did not pass."""
        judged = (one for one in self.attempts if one.verdict and one.trace)
        return next((one for one in judged if not one.passed(pass_mark)), None)

    def success(self, pass_mark: float) -> Attempt | None:
        return next((one for one in self.attempts if one.passed(pass_mark)), None)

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
