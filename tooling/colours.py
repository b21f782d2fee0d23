"""Colour histograms of a figure, as unit vectors."""

import numpy as np
from PIL import Image

from tooling.embedders.base import Vectors

# The part of OpenCV's 8-bit Lab space in which nearly all colours lie.
_LOW, _HIGH = np.array([0, 53, 43]), np.array([256, 213, 213])
_BLUR = 0.5
_EDGE = 10


def histogram(figure: Image.Image, bins: tuple[int, int, int]) -> Vectors:
    """Of an RGBA picture, with so many bins along lightness, green to red, and blue to yellow."""
    import cv2

    colours = np.asarray(figure.convert("RGB"))
    steps = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(axis=2)
    # Edges blend their two sides, and compression stains them.
    weights = np.asarray(figure.getchannel("A")) / (1 + (steps / _EDGE) ** 2)
    lab = cv2.cvtColor(colours, cv2.COLOR_RGB2LAB).reshape(-1, 3)
    places = ((lab - _LOW) / (_HIGH - _LOW) * bins).astype(int).clip(0, np.subtract(bins, 1))
    flat = np.ravel_multi_index(tuple(places.T), bins)
    counts = np.bincount(flat, weights.ravel(), np.prod(bins)).reshape(bins)
    for size in bins:
        blur = np.exp(-0.5 * (np.subtract.outer(range(size), range(size)) / _BLUR) ** 2)
        counts = np.tensordot(counts, blur, (0, 0))
    # Which colours a figure has outlasts a change of pose better than how much of each.
    vector = counts.ravel() ** 0.3
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12), np.float32)
