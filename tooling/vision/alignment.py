"""Laying a library picture over a meme, to see whether it is really there.

Keypoints propose where it lies, but they cannot decide, since two captions in one typeface share
dozens. So the pictures are aligned and compared patch by patch.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from boltons.cacheutils import LRU
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tooling.vision.boxes import Box
from tooling.vision.pictures import shrink

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

_MEME_PIXELS = 720 * 720
_KNOWN_SIDE = 400
_MIN_POINTS = 5
_PATCH = 12
_PATCHES_ALONG = 13
_MIN_CONTRAST = 2.5
_MIN_CORRELATION = 0.7
_MIN_PATCHES = 8
_MIN_CHROMA = 4
_MIN_HUE_CORRELATION = 0.3
_remembered = LRU(1024)


class Keypoints(NamedTuple):
    places: Floats
    descriptors: Bytes

    def mirrored(self, width: int) -> "Keypoints":
        """Return the keypoints of the mirror image, without looking for them again.

        A descriptor is a grid of four by four cells with eight directions each, turned to its
        point's own direction. Mirroring reverses the grid's rows and the directions.
        """
        cells = self.descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)]
        places = self.places * (-1, 1) + (width - 1, 0)
        return Keypoints(places.astype(np.float32), cells.reshape(-1, 128))


class Overlay(NamedTuple):
    """How well a library picture agrees with the part of a meme that it was laid over."""

    detail: float
    """The share of the library picture's detailed patches that the meme repeats."""
    core: float
    """The `detail` share without the top and bottom quarters, where captions and watermarks go."""
    colour: float
    """The share of all patches that have the same colour."""
    recoloured: bool
    """Whether the lines that agree are filled with other colours, as no filter or tint would."""
    box: Box


class Canvas:
    """A meme, prepared once for having many pictures laid over it."""

    def __init__(self, meme: Image.Image) -> None:
        scale = (_MEME_PIXELS / (meme.width * meme.height)) ** 0.5
        small = shrink(meme, round(scale * max(meme.size))).convert("RGB")
        self._size = meme.size
        self._pixels = np.asarray(small)
        places, descriptors = _keypoints(small, 4000)
        self._places, self._vectors = places, _unit(descriptors)

    def overlays(self, known: Image.Image) -> Iterator[Overlay]:
        """Yield the overlay of `known` and then of its mirror image, where there is one."""
        known = shrink(known, _KNOWN_SIDE).convert("RGB")
        points = _known_keypoints(known)
        if laid := self._overlay(known, points):
            yield laid
        if laid := self._overlay(ImageOps.mirror(known), points.mirrored(known.width)):
            yield laid

    def _overlay(self, known: Image.Image, points: Keypoints) -> Overlay | None:
        import cv2

        source, target = self._pairs(points)
        if len(source) < _MIN_POINTS:
            return None
        found = []
        # Few points pin down a scale and a shift, but memes also stretch their templates.
        for estimate in (cv2.estimateAffinePartial2D, cv2.estimateAffine2D):
            matrix, inliers = estimate(source, target, ransacReprojThreshold=4, maxIters=1000)
            if matrix is not None and inliers.sum() >= _MIN_POINTS and _plausible(matrix, known):
                found.append(self._compare(known, matrix))
        return max(filter(None, found), default=None)

    def _pairs(self, known: Keypoints) -> tuple[Floats, Floats]:
        """The places of keypoints that are each other's clear best match."""
        if not len(known.places) or not len(self._places):
            return known.places[:0], self._places[:0]
        similarity = _unit(known.descriptors) @ self._vectors.T
        rows, columns = np.arange(len(similarity)), similarity.argmax(axis=1)
        first = similarity[rows, columns]
        mutual = first >= similarity.max(axis=0)[columns]
        similarity[rows, columns] = 0
        clear = 1 - first < 0.85**2 * (1 - similarity.max(axis=1))
        return known.places[mutual & clear], self._places[columns[mutual & clear]]

    def _compare(self, known: Image.Image, matrix: NDArray[np.float64]) -> Overlay | None:
        import cv2

        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(self._pixels, matrix, known.size, flags=flags)
        (ours, our_colours), (theirs, their_colours) = map(_patches, (np.asarray(known), warped))
        contrast = ours.std(axis=2)
        correlation = (ours * theirs).mean(axis=2) / (contrast * theirs.std(axis=2) + 1e-3)
        detailed = contrast > _MIN_CONTRAST
        agreeing = detailed & (correlation > _MIN_CORRELATION)
        if agreeing.sum() < _MIN_PATCHES:
            return None
        core = slice(len(ours) // 4, len(ours) - len(ours) // 4)
        return Overlay(
            detail=float(agreeing.sum() / detailed.sum()),
            core=float(agreeing[core].sum() / max(detailed[core].sum(), 1)),
            colour=_agreement(our_colours, their_colours),
            recoloured=_recoloured(our_colours[agreeing], their_colours[agreeing]),
            box=self._outline(known, matrix),
        )

    def _outline(self, known: Image.Image, matrix: NDArray[np.float64]) -> Box:
        corners = np.array([[x, y, 1] for x in (0, known.width) for y in (0, known.height)])
        placed = (corners @ matrix.T / self._pixels.shape[1::-1]).clip(0, 1) * self._size
        return Box(*map(int, (*np.floor(placed.min(axis=0)), *np.ceil(placed.max(axis=0)))))


def same_colours(known: Image.Image, part: Image.Image) -> float:
    """The share of patches that have the same colour when one is stretched over the other."""
    size = (_PATCHES_ALONG, _PATCHES_ALONG)
    small = (one.convert("RGB").resize(size, Image.Resampling.BOX) for one in (known, part))
    return _agreement(*(np.asarray(one, np.float32) for one in small))


def _agreement(ours: Floats, theirs: Floats) -> float:
    return float((abs(ours - theirs).max(axis=2) < 40).mean())


def _recoloured(ours: Floats, theirs: Floats) -> bool:
    """Whether both have colours, and they vary from patch to patch in unrelated ways."""
    chromas = [colours - colours.mean(axis=1, keepdims=True) for colours in (ours, theirs)]
    # A tint moves every patch the same way, so centring undoes it.
    first, second = (chroma - chroma.mean(axis=0) for chroma in chromas)
    if min(first.std(), second.std()) < _MIN_CHROMA:
        return False
    return bool((first * second).mean() < _MIN_HUE_CORRELATION * first.std() * second.std())


def _known_keypoints(known: Image.Image) -> Keypoints:
    # Keyed by the pixels, since an id may name another picture in another library.
    key = hashlib.sha256(f"{known.size}".encode() + known.tobytes()).digest()
    found: Keypoints = _remembered.get(key) or _remembered.setdefault(key, _keypoints(known, 500))
    return found


def _keypoints(picture: Image.Image, most: int) -> Keypoints:
    import cv2

    sift = cv2.SIFT.create(most, contrastThreshold=0.02)
    found, descriptors = sift.detectAndCompute(np.asarray(picture.convert("L")), None)
    if not found:
        return Keypoints(np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8))
    places = np.array([point.pt for point in found], np.float32)
    # OpenCV promises no order, and RANSAC's result depends on it.
    order = np.lexsort(([point.angle for point in found], *places.T))
    return Keypoints(places[order], descriptors[order].astype(np.uint8))


def _unit(descriptors: Bytes) -> Floats:
    """Return SIFT descriptors as RootSIFT unit vectors, which compare better than raw ones."""
    values = descriptors.astype(np.float32)
    return np.asarray(np.sqrt(values / values.sum(axis=1, keepdims=True).clip(1)), np.float32)


def _plausible(matrix: NDArray[np.float64], known: Image.Image) -> bool:
    """Whether the picture stays recognisable: not squashed flat, tiny or hugely enlarged."""
    if not np.isfinite(matrix).all():
        return False
    most, least = np.linalg.svd(matrix[:, :2], compute_uv=False)
    return bool(most < 2.2 * least and least * max(known.size) > 48 and most < 16)


def _patches(pixels: Bytes) -> tuple[Floats, Floats]:
    """Cut a picture into a grid, and return each patch's fine detail and its mean colour."""
    import cv2

    sides = pixels.shape[:2]
    rows, columns = (max(1, round(side / max(sides) * _PATCHES_ALONG)) for side in sides)
    small = cv2.resize(pixels, (columns * _PATCH, rows * _PATCH), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # Smooth shading is left out, because unrelated pictures often share it.
    detail = cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 3)
    grid = detail.reshape(rows, _PATCH, columns, _PATCH).swapaxes(1, 2).reshape(rows, columns, -1)
    colours = small.reshape(rows, _PATCH, columns, _PATCH, 3).mean(axis=(1, 3), dtype=np.float32)
    return grid - grid.mean(axis=2, keepdims=True), colours
