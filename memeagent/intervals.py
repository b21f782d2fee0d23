"""Bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Measure = Callable[[NDArray[np.int64]], float]

_RESAMPLES = 2000
_FEWEST = 10
"""With fewer examples than this, resampling them understates the noise."""


def interval(
    values: Sequence[Any], statistic: Callable[[NDArray[Any]], Any] = np.mean
) -> tuple[float, float]:
    """Return the 95% percentile interval of a statistic over resampled rows, with a fixed seed."""
    rows, generator = np.asarray(values), np.random.default_rng(0)
    found = [
        statistic(rows[generator.integers(len(rows), size=len(rows))]) for _ in range(_RESAMPLES)
    ]
    low, high = np.percentile(found, [2.5, 97.5])
    return round(float(low), 3), round(float(high), 3)


def against_noise(bounds: Sequence[float], n: int) -> str:
    """Return a sentence on whether a paired difference with this interval may be noise."""
    if bounds[0] <= 0 <= bounds[1]:
        return "The 95% interval includes zero, so this may be noise."
    if n < _FEWEST:
        return f"The 95% interval excludes zero, but cannot be trusted under {_FEWEST} examples."
    return "The 95% interval excludes zero."


def summarise(rows: Sequence[dict[str, float] | None]) -> dict[str, Any]:
    """Return the mean and interval of each score. Unscored rows (`None`) count only in `n`."""
    scored = [row for row in rows if row is not None]
    names = dict.fromkeys(name for row in scored for name in row)
    columns = {name: [row[name] for row in scored if name in row] for name in names}
    return {
        "n": len(rows),
        "unscored": len(rows) - len(scored),
        "scores": {name: round(float(np.mean(column)), 3) for name, column in columns.items()},
        "interval": {name: interval(column) for name, column in columns.items()},
    }


def classification(tables: NDArray[np.int64]) -> dict[str, Any]:
    """Return accuracy and macro-F1 with their intervals.

    `tables` has a confusion table for each meme, with true classes as rows and given ones as
    columns.
    """
    return _measured(tables, {"accuracy": _accuracy, "macro_f1": _macro_f1})


def classification_difference(
    first: NDArray[np.int64], second: NDArray[np.int64]
) -> dict[str, Any]:
    """Return the first's accuracy and macro-F1 less the second's, resampling the memes in pairs."""

    def difference(measure: _Measure) -> _Measure:
        return lambda pairs: measure(pairs[:, 0]) - measure(pairs[:, 1])

    measures = {"accuracy": difference(_accuracy), "macro_f1": difference(_macro_f1)}
    return _measured(np.stack([first, second], axis=1), measures)


def _measured(rows: NDArray[np.int64], measures: dict[str, _Measure]) -> dict[str, Any]:
    measures = measures if len(rows) else {}
    return {
        "scores": {name: round(measure(rows), 3) for name, measure in measures.items()},
        "interval": {name: interval(list(rows), measure) for name, measure in measures.items()},
    }


def _accuracy(tables: NDArray[np.int64]) -> float:
    return float(tables.sum(axis=0).trace() / tables.sum())


def _macro_f1(tables: NDArray[np.int64]) -> float:
    """Return the mean F1 of the classes that are true of some item or were given to one."""
    table = tables.sum(axis=0)
    sizes = table.sum(axis=0) + table.sum(axis=1)
    return float(np.mean(2 * table.diagonal()[sizes > 0] / sizes[sizes > 0]))
