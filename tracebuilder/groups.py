"""Rollout groups."""

from collections.abc import Awaitable, Callable, Sequence

from tracebuilder.concurrency import gather
from tracebuilder.records import Attempt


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
