"""Racing several wordings of one lesson on the same examples, to keep only one that wins.

Two heats rank the wordings cheaply, against rollouts that are already made. Those rollouts were
picked because they failed, so almost anything beats them. The final therefore rolls out both the
leader and the present guides afresh, mostly on examples that the curator has not read.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev

from guides.format import Guides, by_file
from guides.optimizers.failures import Case
from guides.optimizers.rollouts import Rollouts
from guides.run.history import Edit, Worth
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import gather
from tracebuilder.traces import Example

FAILURES_IN_HEAT = 4
PASSES_IN_HEAT = 2
FAILURES_IN_FINAL = 3
_FEWEST_IN_FINAL = 8
_MARGIN = 0.5
"""The standard errors by which the leader must win. The gate, which comes later, asks for more."""
_FRESH_SAMPLES = 100
"""Samples from this number on belong to finals, and so to no group."""


def most_rollouts(wordings: int, unseen: int) -> int:
    """Return the most rollouts that a race takes, if its final has so many unseen examples."""
    heats = wordings * FAILURES_IN_HEAT + (wordings // 2 + 1) * PASSES_IN_HEAT
    return heats + 2 * max(_FEWEST_IN_FINAL, FAILURES_IN_FINAL + unseen)


@dataclass(frozen=True)
class Pair:
    """An example's scored rollouts without a wording and with it."""

    example: Example
    before: Attempt
    after: Attempt

    @property
    def gain(self) -> float:
        return (self.after.total or 0) - (self.before.total or 0)


def _scored(pairs: Iterable[Pair]) -> list[Pair]:
    return [pair for pair in pairs if None not in (pair.before.total, pair.after.total)]


@dataclass
class Entrant:
    """One wording, with the guides that it would make."""

    edit: Edit
    guides: Guides
    replays: bool
    """Whether it touches only the last turn, so that replaying that turn can rank it."""
    pairs: list[Pair] = field(default_factory=list)
    """Its rollouts in the heats, or in the final once it has run there."""

    @property
    def gains(self) -> list[float]:
        return [pair.gain for pair in self.pairs]

    @property
    def worst(self) -> Pair | None:
        """The pair that shows best why it lost: a pass that it broke, or a failure that stayed."""
        return min(self.pairs, key=lambda pair: (pair.gain, pair.after.total), default=None)

    @property
    def standing(self) -> tuple[float, int]:
        """What orders the entrants, best first. Of two that gain alike, the shorter leads."""
        return -sum(self.gains), sum(guide.size for guide in by_file(self.guides).values())

    def lose(self, detail: str) -> None:
        self.edit.fate, self.edit.detail = "race", detail


@dataclass(frozen=True)
class Race:
    rollouts: Rollouts
    guides: Guides
    """The guides to beat."""
    failures: Sequence[Case]
    """The failures that the lesson is for, those that it cites first."""
    passes: Sequence[Case]
    """Earlier passes, which a wording must not break."""
    unseen: Sequence[Example]
    """The next batch. Its rollouts under the guides that win the final become its groups."""
    number: int

    async def winner(self, entrants: Sequence[Entrant]) -> Entrant | None:
        """Return the wording that beat the present guides, if any did. The others get a fate."""
        alive = await self._heat(entrants, self.failures[:FAILURES_IN_HEAT], len(entrants) // 2 + 1)
        if len(alive) > 1:
            alive = await self._heat(alive, self.passes[-PASSES_IN_HEAT:], 1)
        return alive[0] if alive and await self._wins_final(alive[0]) else None

    async def _heat(
        self, entrants: Sequence[Entrant], cases: Sequence[Case], places: int
    ) -> list[Entrant]:
        """Return the best entrants that have gained anything so far, or could not be scored."""

        async def pair(entrant: Entrant, case: Case) -> Pair:
            before = case.failure or case.success
            assert before and before.trace
            steps = before.trace.steps if entrant.replays else ()
            after = await self.rollouts.replay(case.example, entrant.guides, steps)
            return Pair(case.example, before, after)

        async def run(entrant: Entrant) -> None:
            entrant.pairs += _scored(await gather(pair(entrant, case) for case in cases))

        await gather(map(run, entrants))
        ranked = sorted(entrants, key=lambda entrant: entrant.standing)
        alive = [one for one in ranked[:places] if sum(one.gains) > 0 or not one.gains]
        for entrant in (one for one in ranked if one not in alive):
            if sum(entrant.gains) > 0:
                entrant.lose(
                    f"in a heat it made {_described(entrant.gains)}, and another wording led"
                )
            else:
                entrant.lose(f"it gained nothing in a heat: {_described(entrant.gains)}")
        return alive

    async def _wins_final(self, leader: Entrant) -> bool:
        seen = [case.example for case in self.failures[:FAILURES_IN_FINAL]]
        others = [case.example for case in (*self.passes[::-1], *self.failures[len(seen) :])]
        seen += others[: max(0, _FEWEST_IN_FINAL - len(seen) - len(self.unseen))]
        samples = [(example, _FRESH_SAMPLES + self.number) for example in seen]
        samples += [(example, 1) for example in self.unseen]

        async def made(guides: Guides) -> list[Attempt]:
            return await gather(self.rollouts.full(one, guides, number) for one, number in samples)

        before, after = await gather(map(made, (self.guides, leader.guides)))
        leader.pairs = _scored(map(Pair, (example for example, _ in samples), before, after))
        gains = leader.gains
        if gains:
            leader.edit.worth = Worth(gain=round(fmean(gains), 3), examples=len(gains))
        # Guides that derail the agent on the hard examples would look good on the rest.
        is_scored = 4 * len(gains) >= 3 * sum(one.total is not None for one in before)
        if gains and is_scored and fmean(gains) > _MARGIN * pstdev(gains) / math.sqrt(len(gains)):
            return True
        leader.lose(f"it did not beat the guides without it: {_described(gains)}")
        return False


def _described(gains: Sequence[float]) -> str:
    return f"{fmean(gains):+.2f} points on {len(gains)} examples" if gains else "nothing was scored"
