"""Racing several wordings of one lesson on the same examples, to keep only one that wins.

Two heats rank the wordings cheaply, against rollouts that are already made. Those rollouts were
picked because they failed, so almost anything beats them. The final therefore rolls out both the
leader and the present guides afresh, mostly on examples that the curator has not read.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev

from guides.format import Guides, by_file
from guides.optimizers.failures import Case
from guides.optimizers.rollouts import Rollouts
from guides.run.gate import paired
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


@dataclass
class Entrant:
    """One wording, with the guides that it would make."""

    edit: Edit
    guides: Guides
    replays: bool
    """Whether it touches only the last turn, so that replaying that turn can rank it."""
    gains: list[float] = field(default_factory=list)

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

        async def gain(entrant: Entrant, case: Case) -> float | None:
            before = case.failure or case.success
            assert before and before.trace
            steps = before.trace.steps if entrant.replays else ()
            after = await self.rollouts.replay(case.example, entrant.guides, steps)
            is_scored = before.total is not None and after.total is not None
            return (after.total or 0) - (before.total or 0) if is_scored else None

        async def run(entrant: Entrant) -> None:
            gains = await gather(gain(entrant, case) for case in cases)
            entrant.gains += [one for one in gains if one is not None]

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

        async def scores(guides: Guides) -> dict[str, float | None]:
            made: list[Attempt] = await gather(
                self.rollouts.full(example, guides, number) for example, number in samples
            )
            return {one.id: got.total for (one, _), got in zip(samples, made, strict=True)}

        before, after = await gather(map(scores, (self.guides, leader.guides)))
        gains = [new - old for old, new in paired(before, after)]
        if gains:
            leader.edit.worth = Worth(gain=round(fmean(gains), 3), examples=len(gains))
        # Guides that derail the agent on the hard examples would look good on the rest.
        is_scored = 4 * len(gains) >= 3 * sum(total is not None for total in before.values())
        if gains and is_scored and fmean(gains) > _MARGIN * pstdev(gains) / math.sqrt(len(gains)):
            return True
        leader.lose(f"it did not beat the guides without it: {_described(gains)}")
        return False


def _described(gains: Sequence[float]) -> str:
    return f"{fmean(gains):+.2f} points on {len(gains)} examples" if gains else "nothing was scored"
