"""The validation gate: is a candidate really better, or only lucky?"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from tracebuilder.runtime.records import Record

FEWEST_TO_TEST = 20
MARGIN = 1.3
"""Standard errors by which a candidate must lead: a one-sided paired t-test at about 10%."""
BOUNDS = ((-0.2, 2.2), (0.4, 2.0), (0.9, 1.8), (1.4, 1.4))
"""After each pass of a sequential test, the leads at which a candidate has lost and has won.

They are in standard errors, and keep under 10% of useless candidates: see `benchmarks/gate.py`.
"""
TWO_PASSES = ((0.2, 1.9), (1.4, 1.4))
"""The same for a test that may make only two passes."""

Bounds = Sequence[tuple[float, float]]
Scores = Mapping[str, float | None]
"""Each example's mean score by its id, or None where it is unscored."""


class Decision(Record):
    """The gate's decision on a candidate, with the evidence for it."""

    keep: bool
    reason: str
    pairs: int
    gain: float | None = None
    tested: bool = False
    passes: int = 1
    """How many times each example was rolled out under the candidate."""
    close: bool = False
    """Whether another pass could still decide it either way."""
    harmful: bool = False
    """Whether the candidate is worse by more than noise could explain."""


def paired(current: Scores, candidate: Scores) -> list[tuple[float, float]]:
    pairs = ((old, candidate.get(name)) for name, old in current.items())
    return [(old, new) for old, new in pairs if old is not None and new is not None]


def decide(
    current: Scores,
    candidate: Scores,
    *,
    noise_margin: bool = True,
    passes: int | None = None,
    bounds: Bounds = BOUNDS,
) -> Decision:
    """Compare two sets of guides on the examples that were scored under both.

    `passes` is the number of passes made so far in a sequential test. Without it, the comparison
    is made only once.
    """
    gains = [new - old for old, new in paired(current, candidate)]
    pairs, scored = len(gains), sum(total is not None for total in current.values())
    # Guides that derail the agent on the hard examples would look good on the rest.
    if not pairs or 4 * pairs < 3 * scored:
        reason = f"only {pairs} of {scored} examples could be scored under the candidate"
        return Decision(keep=False, reason=reason, pairs=pairs, passes=passes or 1)
    gain = fmean(gains)
    tested = noise_margin and pairs >= FEWEST_TO_TEST
    error = stdev(gains) / math.sqrt(pairs) if tested else 0.0
    leads = bounds[passes - 1] if passes else (MARGIN, MARGIN)
    lost, won = (lead * error + 1e-9 for lead in leads)
    if tested:
        remark = f"noise alone could give {won:+.2f}"
    elif noise_margin:
        remark = f"untested against noise, which takes {FEWEST_TO_TEST} examples"
    else:
        remark = "untested against noise"
    repeats = f", {passes} rollouts each" if passes and passes > 1 else ""
    return Decision(
        keep=gain > won,
        reason=f"{gain:+.2f} points on {pairs} paired examples{repeats}; {remark}",
        pairs=pairs,
        gain=gain,
        tested=tested,
        passes=passes or 1,
        close=lost < gain <= won,
        harmful=tested and gain < -MARGIN * error,
    )
