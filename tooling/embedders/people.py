"""Linear probes that tell a photograph of a person from drawings, animals and things.

A probe reads a vector that search has computed anyway. It says what kind of picture that is, and
knows nothing of who is in it. `benchmarks/fit_people.py` fits the probes.
"""

from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tooling.embedders.base import Vectors

Probe = Literal["siglip", "dinov2"]
"""`siglip` reads a figure that is cut out, and `dinov2` reads a whole picture or a panel."""

_LEAST_LOG_ODDS = -0.5
"""It is below 0 because naming a stranger does more harm than missing a drawing's look-alike."""


def are_people(vectors: Vectors, probe: Probe) -> NDArray[np.bool_]:
    """Return, for each unit vector, whether it is that of a photograph of a person."""
    weights = _weights(probe)
    return np.asarray(vectors @ weights[:-1] + weights[-1] >= _LEAST_LOG_ODDS)


@cache
def _weights(probe: Probe) -> Vectors:
    """Return the probe's weights, followed by its bias."""
    with files("tooling.embedders").joinpath("people.npz").open("rb") as file:
        return np.asarray(np.load(file)[probe])
