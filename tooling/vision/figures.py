"""Finding the figures in a picture, without its lettering and its background.

A linear probe on DINOv2-small's patches says roughly where they are, and the colours inside and
outside that area give their outlines. `benchmarks/fit_foreground.py` fits the probe.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tooling.vision.boxes import Box
from tooling.vision.pictures import shrink

Floats = NDArray[np.float32]
Mask = NDArray[np.uint8]

MOST = 3

_WORKING_SIDE = 320
_FIGURE_SIDE = 448
_SHADES = 20
"""Bins along each of red, green and blue."""
_LEAST_SHARE = 0.15
"""A figure's area beside the largest one's. Smaller ones are props and sparks."""
_MOST_PANELS = 6


class Figure(NamedTuple):
    box: Box
    picture: Image.Image
    """What is in the box, with the outline as its alpha."""


def find_figures(
    picture: Image.Image,
    panels: Sequence[Box],
    embed_patches: Callable[[Sequence[Image.Image]], Floats],
) -> list[Figure]:
    """Return the most prominent figures. A picture that has none is returned as one figure.

    A panel gets a closer look unless it holds a figure already found, since the whole picture's
    patches are too coarse for a small panel, and run together where two panels touch.
    """
    whole = Box(0, 0, *picture.size)
    found = _within(picture, whole, embed_patches([picture])[0])
    missed = [
        panel
        for panel in sorted(panels, key=lambda box: -box.area)[:_MOST_PANELS]
        if all(figure.box.shared(panel) < 0.7 * figure.box.area for _, figure in found)
    ]
    for panel in missed:
        found += _within(picture, panel, embed_patches([picture.crop(panel)])[0])[:1]
    found.sort(key=lambda pair: -pair[0])
    figures = [figure for area, figure in found[:MOST] if area >= _LEAST_SHARE * found[0][0]]
    return figures or [Figure(whole, shrink(picture, _FIGURE_SIDE).convert("RGBA"))]


def _within(picture: Image.Image, region: Box, patches: Floats) -> list[tuple[float, Figure]]:
    """Return the expected area and the figure for each figure in the region, largest first."""
    import cv2

    small = shrink(picture.crop(region).convert("RGB"), _WORKING_SIDE)
    weights = foreground_probe()
    odds = cv2.resize(patches @ weights[:-1] + weights[-1], small.size)
    mask = _outlined(np.asarray(small), odds)
    _, labels = cv2.connectedComponents(mask)
    shares = np.bincount(labels.ravel(), (mask * _chance(odds)).ravel()) / mask.size
    return [
        (shares[label] * region.area, _cut_out(picture, region, labels == label))
        for label in np.argsort(-shares)[:MOST]
        if shares[label] >= max(0.002, _LEAST_SHARE * shares.max())
    ]


def _outlined(pixels: NDArray[np.uint8], odds: Floats) -> Mask:
    """Return the figures' mask, by weighing each pixel's colour against theirs and the ground's."""
    import cv2

    bins = np.ravel_multi_index(tuple(pixels.T.astype(int) * _SHADES // 256), (_SHADES,) * 3).T
    chance = _chance(odds)
    near = cv2.resize(cv2.GaussianBlur(cv2.resize(chance, (32, 32)), (0, 0), 2), odds.shape[::-1])
    for _ in range(3):
        inside = _shares(np.bincount(bins.ravel(), (chance**2).ravel(), _SHADES**3))
        around = (1 - chance) ** 2 * (near + 0.02)
        outside = _shares(np.bincount(bins.ravel(), around.ravel(), _SHADES**3))
        # On a plain ground, any other colour is likely an ear or a tail that the probe missed.
        if plain := (outside**2).sum() > 0.5:
            inside, outside = inside + 0.02, _shares(outside**2)
        evidence = np.log((inside + 1e-4) / (outside + 1e-4)).astype(np.float32).clip(-5, 6)
        prior = (odds * (0.7 if plain else 1) + 0.5).clip(max=3)
        chance = _chance(prior + cv2.GaussianBlur(evidence[bins], (0, 0), 0.8))
    brush = np.ones((3, 3))
    mask = cv2.morphologyEx((chance > 0.5).astype(np.uint8), cv2.MORPH_CLOSE, brush)
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = cv2.drawContours(mask, outlines, -1, [1], cv2.FILLED)
    return np.asarray(filled if plain else cv2.morphologyEx(filled, cv2.MORPH_OPEN, brush))


def _shares(counts: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(counts / max(counts.sum(), 1e-9))


def _chance(odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-odds)), np.float32)


def _cut_out(picture: Image.Image, region: Box, mask: NDArray[np.bool_]) -> Figure:
    alpha = Image.fromarray(mask).convert("L")
    tight = alpha.getbbox() or (0, 0, *alpha.size)
    scales = (region.width / alpha.width, region.height / alpha.height) * 2
    edges = zip(tight, scales, region[:2] * 2, strict=True)
    box = Box(*(start + round(edge * scale) for edge, scale, start in edges))
    cut = shrink(picture.crop(box).convert("RGB"), _FIGURE_SIDE)
    cut.putalpha(alpha.crop(tight).resize(cut.size, Image.Resampling.BILINEAR))
    return Figure(box, cut)


@cache
def foreground_probe() -> Floats:
    """Return weights and then a bias, which give the log odds that a patch shows a figure."""
    with files("tooling.vision").joinpath("foreground.npy").open("rb") as file:
        return np.asarray(np.load(file))
