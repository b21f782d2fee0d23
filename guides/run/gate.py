"""The validation gate: is a candidate really better, or only lucky?"""

import math
from collections.abc import Mapping
from statistics import fmean, stdev

from tracebuilder.runtime.records import Record

FEWEST_TO_TEST = 20
MARGIN = 1.3
"""Standard errors by which a candidate must lead: a one-sided paired t-test at about 10%."""

Scores = Mapping[str, float | None]
"""Totals by example. None is unscored."""


class Decision(Record):
    keep: bool
    reason: str
    pairs: int
    gain: float | None = None
    tested: bool = False


def decide(current: Scores, candidate: Scores, *, noise_margin: bool = True) -> Decision:
    """Compare two sets of guides on the examples that were scored under both."""
    scored = {name: total for name, total in current.items() if total is not None}
    gains = [new - old for name, old in scored.items() if (new := candidate.get(name)) is not None]
    pairs = len(gains)
    # Guides that derail the agent on the hard examples would look good on the rest.
    if not pairs or 4 * pairs < 3 * len(scored):
        reason = f"only {pairs} of {len(scored)} examples could be scored under the candidate"
        return Decision(keep=False, reason=reason, pairs=pairs)
    gain = fmean(gains)
    tested = noise_margin and pairs >= FEWEST_TO_TEST
    needed = MARGIN * stdev(gains) / math.sqrt(pairs) if tested else 0.0
    if tested:
        remark = f"noise alone could give {needed:+.2f}"
    elif noise_margin:
        remark = f"untested against noise, which takes {FEWEST_TO_TEST}"
    else:
        remark = "untested against noise"
    return Decision(
        keep=gain > needed + 1e-9,
        reason=f"{gain:+.2f} points on {pairs} paired examples; {remark}",
        pairs=pairs,
        gain=gain,
        tested=tested,
    )
