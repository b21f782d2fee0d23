"""How each version of an epoch's candidate did on the batches that ran under it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, pstdev

from guides.format import Guides


@dataclass
class Trial:
    """One version of the guides, with the scores of the rollouts that ran under it."""

    guides: Guides
    batch: int
    """The first batch that ran under these guides. They hold the edits of all batches before it."""
    points: list[float] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return fmean(self.points)


@dataclass
class Trials:
    """The trials of one epoch, oldest first."""

    made: list[Trial] = field(default_factory=list)

    def add(self, guides: Guides, batch: int, points: Iterable[float | None]) -> None:
        if scored := [one for one in points if one is not None]:
            if not self.made or self.made[-1].guides != guides:
                self.made.append(Trial(guides, batch))
            self.made[-1].points += scored

    def choice(self) -> Trial | None:
        """Return the latest trial whose mean is within one standard error of the best mean.

        The best trial is not simply taken, because it may have had easy examples.
        """
        if not self.made:
            return None
        best = max(self.made, key=lambda trial: trial.mean)
        error = pstdev(best.points) / math.sqrt(len(best.points))
        return next(trial for trial in reversed(self.made) if trial.mean >= best.mean - error)
