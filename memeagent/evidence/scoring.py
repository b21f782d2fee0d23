"""Accuracy and macro-F1 of grades."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memeagent.evidence.cases import Case
from memeagent.evidence.rankers import Ranked
from memeagent.intervals import interval


def score(
    cases: Sequence[Case], ranked: Sequence[Sequence[Ranked]], grades: Sequence[int]
) -> dict[str, Any]:
    """Unless both the data and the ranker have three `grades`, 1 and 2 both count as relevant.

    The intervals resample memes, since the sentences of one meme go right or wrong together.
    """
    top = 2 if len(grades) == 3 and {1, 2} <= {g for case in cases for g in case.grades} else 1
    counts = np.zeros((len(cases), top + 1, top + 1), dtype=np.int64)
    for table, case, results in zip(counts, cases, ranked, strict=True):
        for grade, result in zip(case.grades, results, strict=True):
            table[min(grade, top), min(result.grade, top)] += 1
    return {
        "n": int(counts.sum()),
        "memes": len(cases),
        "accuracy": round(_accuracy(counts), 3),
        "macro_f1": round(_macro_f1(counts), 3),
        "interval": {
            "accuracy": interval(list(counts), _accuracy),
            "macro_f1": interval(list(counts), _macro_f1),
        },
        "confusion": counts.sum(axis=0).tolist(),
    }


def _accuracy(counts: NDArray[np.int64]) -> float:
    return float(counts.sum(axis=0).trace() / counts.sum())


def _macro_f1(counts: NDArray[np.int64]) -> float:
    """Over the grades that are true of a sentence or given to one."""
    table = counts.sum(axis=0)
    sizes = table.sum(axis=0) + table.sum(axis=1)
    return float(np.mean(2 * table.diagonal()[sizes > 0] / sizes[sizes > 0]))
