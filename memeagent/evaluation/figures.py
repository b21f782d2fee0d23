"""The figures of an evaluation's rows: for a judge's scores, and for verdicts against labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memeagent.datasets.inputs import load
from memeagent.evaluation.explanations import differences
from memeagent.evaluation.seen import Marks, report_apart, warn_of_seen
from memeagent.intervals import classification, classification_difference, summarise
from tracebuilder.runtime.errors import SetupError

Json = dict[str, Any]
Rows = Sequence[Mapping[str, Any]]


def judge_figures(rows: Rows, judge: str, *, paired: bool) -> Json:
    """Return one judge's means and, if `paired`, those of `against` and of the difference."""
    scores = [row["scores"].get(judge) for row in rows]
    if not paired:
        return summarise(scores)
    others = [row["against"]["scores"].get(judge) for row in rows]
    compared = {"against": summarise(others), "difference": summarise(differences(scores, others))}
    return summarise(scores) | compared


def add_seen(summary: Json, rows: Sequence[Json], marks: Marks) -> None:
    """Add the seen and the unseen memes' figures to each judge's in a summary of explanations."""
    seen = [_is_marked(row["image"], marks) for row in rows]
    warn_of_seen(seen)
    for report in (summary, *summary["other_judges"]):
        figures = partial(judge_figures, judge=report["judge"], paired="against" in report)
        report |= report_apart(rows, seen, figures)


def _is_marked(image: str | None, marks: Marks) -> bool:
    try:
        return image is not None and marks.has_picture(partial(load, Path(image)))
    except SetupError:  # The picture has gone since it was scored.
        return False


def verdict_figures(rows: Rows, *, paired: bool = False) -> Json:
    """Return accuracy and F1 and, if `paired`, those of `against` and of the difference."""
    scored = [row for row in rows if row["correct"] is not None]
    left_out = Counter(row["status"] for row in rows if row["correct"] is None)
    figures = {
        "n": len(rows),
        "unscored": len(rows) - len(scored),
        **classification(_tables(scored)),
        **{status: left_out[status] for status in ("undecided", "refused", "failed")},
        "unreadable": sum(1 for row in scored if row["label"] is None),
    }
    if paired:
        others = [row["against"] for row in rows]
        figures |= {
            "against": verdict_figures(others),
            "difference": verdict_difference(rows, others),
        }
    return figures


def verdict_difference(first: Rows, second: Rows) -> Json:
    """Return the first's figures less the second's, over the memes that were scored both times."""
    pairs = [
        pair for pair in zip(first, second, strict=True) if None not in (r["correct"] for r in pair)
    ]
    ours, theirs = (_tables([pair[side] for pair in pairs]) for side in (0, 1))
    size = {"n": len(first), "unscored": len(first) - len(pairs)}
    return size | classification_difference(ours, theirs)


def _tables(rows: Rows) -> NDArray[np.int64]:
    """Return each row's confusion table, in which an unreadable ruling is the wrong label."""
    tables = np.zeros((len(rows), 2, 2), dtype=np.int64)
    for table, row in zip(tables, rows, strict=True):
        expected = row["expected"]
        table[expected, expected if row["correct"] else 1 - expected] = 1
    return tables
