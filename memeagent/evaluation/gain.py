"""A run's test: its starting and its learned guides, scored on examples that chose nothing."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from guides.run.folder import digest
from guides.run.history import History
from memeagent.intervals import against_noise, interval
from tracebuilder.groups import Attempt
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.records import read_record
from tracebuilder.traces import Example

FORMAT = 1
FILE = "test.json"


class Gain(BaseModel):
    """The test examples, with an attempt at each before and after learning."""

    format: int = FORMAT
    learned: str
    """A digest of the run's best guides. The test says nothing about any others."""
    examples: list[Example]
    seen: int = 0
    """How many more examples were given, and left out because they had been learned from."""
    before: dict[str, Attempt] = {}
    after: dict[str, Attempt] = {}

    @property
    def pairs(self) -> list[tuple[float, float]]:
        """The two scores of each example that was scored both times."""
        totals = (
            [side.get(example.id, Attempt()).total for side in (self.before, self.after)]
            for example in self.examples
        )
        return [(old, new) for old, new in totals if old is not None and new is not None]

    @property
    def failure(self) -> str | None:
        """Why the first unscored attempt is unscored."""
        attempts = [*self.before.values(), *self.after.values()]
        return next((one.failure for one in attempts if one.total is None), None)

    def summary(self) -> dict[str, Any]:
        """Return the `test` of a run's summary."""
        pairs = self.pairs
        gains = [new - old for old, new in pairs]
        columns = {"before": [p[0] for p in pairs], "after": [p[1] for p in pairs], "gain": gains}
        return {
            "n": len(pairs),
            **{name: round(fmean(own), 3) if own else None for name, own in columns.items()},
            "interval": list(interval(gains)) if gains else None,
            "unscored": len(self.examples) - len(pairs),
            "seen": self.seen,
        }

    def save(self, run: Path) -> None:
        write_atomically(run / FILE, self.model_dump_json())


def learned_digest(history: History) -> str:
    return digest(history.versions[-1])


def read_gain(run: Path, history: History) -> Gain | None:
    """Return the run's test, if it has one and that is of the guides that are best now."""
    if not (run / FILE).exists():
        return None
    gain = read_record(run / FILE, Gain, FORMAT, "adapt --test")
    return gain if gain.learned == learned_digest(history) else None


def conclusion(history: History, test: Mapping[str, Any] | None) -> str:
    """Return a sentence or two that say whether a run helped, by its test if it has one."""
    if not test or not test["n"] or history.versions[-1] == history.start:
        return history.conclusion()
    return (
        f"On test data that chose nothing, the learned guides score {test['gain']:+.2f} of "
        f"{history.options.full_marks:g} against the starting ones. "
        f"{against_noise(test['interval'], test['n'])}"
    )
