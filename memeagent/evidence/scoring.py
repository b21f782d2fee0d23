"""Accuracy and macro-F1 of grades."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from memeagent.evidence.cases import Case
from memeagent.evidence.rankers import Ranked
from memeagent.scoring.intervals import classification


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
    figures = classification(counts)
    return {
        "n": int(counts.sum()),
        "memes": len(cases),
        **figures["scores"],
        "interval": figures["interval"],
        "confusion": counts.sum(axis=0).tolist(),
    }
