"""Fit the linear probes that tell photographs of people from other pictures.

They see only the pictures that `people.json` lists under `validation`, and no game's art.

Run: python -m benchmarks.fit_people
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import data
from benchmarks.picture_search import MEMEINTENT as SPLITS
from tooling.embedders import people, picture_embedder
from tooling.library.likeness import figure_encoder
from tooling.vision.panels import find_panels
from tooling.vision.pictures import load_picture

PENALTY = 2e-4

Example = tuple[NDArray[np.float32], bool, float]
"""A vector, whether it is a person's, and its weight."""


def labelled(split: str, label: str, source: str) -> list[dict[str, Any]]:
    """Return the rows of one data set that are model-labelled as `people` or as `others`."""
    labels = json.loads(Path(__file__).with_name("people.json").read_text(encoding="utf-8"))
    tables = ["entries"] if source == "library" else SPLITS[split]
    rows = [row for table in tables for row in data.rows(f"{source}/{table}")]
    return [row for row in rows if row["id"] in labels[split][label][source]]


def fit(examples: list[Example]) -> NDArray[np.float32]:
    """Return a logistic regression's weights and then its bias, found by Newton's method."""
    vectors, truth, weights = map(np.array, zip(*examples, strict=True))
    inputs = np.column_stack([vectors, np.ones(len(vectors))])
    weights = weights / weights.sum()
    penalty = np.diag([PENALTY] * vectors.shape[1] + [0])
    probe = np.zeros(inputs.shape[1])
    for _ in range(12):
        chance = 1 / (1 + np.exp(-inputs @ probe))
        slope = inputs.T @ (weights * (chance - truth)) + penalty @ probe
        curvature = (inputs.T * weights * chance * (1 - chance)) @ inputs + penalty
        probe -= np.linalg.solve(curvature, slope)
    return probe.astype(np.float32)


def main() -> None:
    encoder, dinov2 = figure_encoder(), picture_embedder("dinov2")
    figures: list[Example] = []
    wholes: list[Example] = []
    # There are half as many others as people.
    for label, weight in (("people", 1.0), ("others", 2.0)):
        for source in ("library", "memeintent", "multioff"):
            for row in labelled("validation", label, source):
                picture, person = load_picture(row["image"]), label == "people"
                wholes.append((dinov2.embed_pictures([picture])[0], person, weight))
                largest, *smaller = encoder.describe(encoder.find(picture, find_panels(picture)))
                figures.append((largest.looks, person, weight))
                # The label is the picture's, and a smaller figure in it may be only a prop.
                figures += [(one.looks, person, weight / 2) for one in smaller]
    np.savez(Path(people.__file__).with_name("people.npz"), siglip=fit(figures), dinov2=fit(wholes))
    print(f"Fitted on {len(figures)} figures of {len(wholes)} pictures.")


if __name__ == "__main__":
    main()
