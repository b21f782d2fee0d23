"""Scoring any agent once on each example, under each of several sets of guides."""

from collections.abc import Mapping, Sequence

from guides.format import Guides, to_files
from guides.run.attempts import Agent, attempt
from guides.run.folder import digest
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import Progress, in_order
from tracebuilder.runtime.errors import Refusal
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example, Judge

Pass = dict[str, Attempt]
"""An attempt for each example's id."""


async def make_passes(
    agent: Agent,
    judge: Judge,
    examples: Sequence[Example],
    sides: Sequence[tuple[Guides, Pass]],
    meter: Meter,
    stage: str,
    progress: Progress,
) -> None:
    """Fill each side's pass with attempts under its guides. What is done stays there after a stop.

    Equal guides share their attempts. The meter must be recording, and a later call repeats only
    what was left unscored.
    """
    journal = meter.journal
    assert journal
    distinct: Mapping[str, Guides] = {digest(to_files(guides)): guides for guides, _ in sides}
    done = 0
    to_repeat: list[str] = []

    async def score(item: tuple[str, Example]) -> None:
        nonlocal done
        name, example = item
        # The digest keeps a verdict from being replayed for a reference that has since changed.
        with scope(f"{name}/{digest(example.model_dump())}", example=example.id):
            tried = await attempt(agent, judge, example, distinct[name])
            if tried.total is None and tried.failure_kind != Refusal.kind:
                to_repeat.append(current_scope().path + ("judge" if tried.trace else ""))
        for guides, found in sides:
            if digest(to_files(guides)) == name:
                found[example.id] = tried
        progress(stage, done := done + 1, len(work))

    # One set of guides comes after the other, which spares a server's prefix cache.
    work = [(name, example) for name in distinct for example in examples]
    progress(stage, 0, len(work))
    try:
        async with in_order(score, work, limit=meter.slots.size) as finished:
            async for _ in finished:
                pass
    finally:
        journal.forget(to_repeat)
