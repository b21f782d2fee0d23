"""`--test`: choosing the examples that no learning may use, and scoring a finished run on them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from guides.format import from_files
from guides.run.attempts import Agent
from guides.run.folder import digest, journal_of, locked, read_history, write_history
from guides.run.loop import Learned
from memeagent.evaluation.gain import Gain, learned_digest
from memeagent.evaluation.passes import make_passes
from tracebuilder.runtime.concurrency import Progress
from tracebuilder.runtime.errors import BudgetReached, RoleFailed, SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example, Judge

SHARE = "the share held out for the test"
"""The name of the fact that a resumed run must keep, since the share is taken from its data."""
ALL_SEEN = (
    "The guides are learned from every test example, so the test could not be fair. "
    "Give other data, or a share such as --test 30%."
)


@dataclass(frozen=True)
class Share:
    """A part of the data, which is held out for the test."""

    percent: float

    def __str__(self) -> str:
        return f"{self.percent:g}%"

    def of(self, ids: Sequence[str]) -> set[str]:
        """Return this share of the ids, and at least one. A hash picks them, whatever the order."""
        count = max(1, round(self.percent / 100 * len(ids)))
        if len(ids) - count < 2:
            raise SetupError(
                f"Holding out {self} of {len(ids)} for the test leaves too few examples to learn "
                "from. Add examples, or give a smaller share."
            )
        return set(sorted(ids, key=digest)[-count:])


@dataclass(frozen=True)
class TestSet:
    """The examples to score at a run's end, and who answers and judges them."""

    examples: Sequence[Example]
    agent: Agent
    judge: Judge
    seen: int
    """How many more were given, and left out because they are learned from."""


def share_in(test: object) -> Share | None:
    """Return the share that `test` names, or None if it is anything else, such as a path."""
    if not isinstance(test, str | os.PathLike | int | float):
        return None
    number = re.fullmatch(r"\s*(-?\d*[.,]?\d+)\s*([%％]?)\s*", str(test))
    if not number or (not number[2] and Path(str(test)).exists()):
        return None
    percent = float(number[1].replace(",", "."))
    if not number[2] or not 0 < percent < 100:
        raise SetupError(f"test is {test}. Give a data set, or a share under 100% such as 30%.")
    return Share(percent)


async def score_test(learned: Learned, test: TestSet, meter: Meter, progress: Progress) -> None:
    """Score the run's starting and learned guides, and add that to its folder and its summary.

    The calls go into the run's journal and count against its caps. A run that a cap has stopped is
    not tested, because its guides are not yet final.
    """
    run = learned.run
    with locked(run), journal_of(run) as journal, meter.recording(journal):
        history = read_history(run)
        gain = Gain(learned=learned_digest(history), examples=list(test.examples), seen=test.seen)
        if history.stopped:
            learned.summary["test"] = gain.summary()
            return
        sides = [(from_files(history.start), gain.before), (learned.guides, gain.after)]
        try:
            # Beside logs, the models of a test are no part of the run's facts, and may change.
            with scope(f"test/{digest([test.agent.description, test.judge.name])}"):
                await make_passes(
                    test.agent, test.judge, test.examples, sides, meter, "Test", progress
                )
        except BudgetReached as cap:
            history.stopped = str(cap)
        except RoleFailed as error:
            history.stopped = str(error)
            raise
        finally:
            history.usage = dict(sorted(meter.budget.by_role.items()))
            write_history(run, history)
            gain.save(run)
    learned.summary.update(history.summary(), test=gain.summary())
