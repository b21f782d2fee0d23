"""Telling a copy of a meme from another meme on the same template.

A perceptual hash alone cannot: it is built to overlook a change as small as a caption. So it
only rules pairs out, and the few that remain are aligned and searched for a place that differs.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tooling.vision.panels import trim_margins
from tooling.vision.pictures import shrink
from tracebuilder.runtime.errors import SetupError

_VERSION = 1
_SIDE = 128
_HASH_BYTES = 8
_VIEW_BYTES = _HASH_BYTES + _SIDE * _SIDE
_MAX_HASH_DISTANCE = 14
_MAX_LOCAL_DIFFERENCE = 6
_MAX_TRIM = 0.04


def fingerprint(picture: Image.Image) -> bytes:
    """Return the 33 kB that `same_picture` compares.

    They are a version byte, and then a hash and a thumbnail, both with and without the margins.
    """
    picture = shrink(picture, 768).convert("L")
    # Trimming sees through an added frame, but where a dark photograph ends is uncertain.
    return bytes([_VERSION]) + _view(picture) + _view(trim_margins(picture))


def same_picture(a: bytes, b: bytes) -> bool:
    """Whether two fingerprints are of one meme: re-encoded, resized, framed or slightly trimmed.

    Raises:
        SetupError: A fingerprint was stored by a newer version.
    """
    if a[0] > _VERSION or b[0] > _VERSION:
        raise SetupError("A stored picture fingerprint is from a newer memeagent. Upgrade it.")
    if a == b:
        return True
    for start in range(1, min(len(a), len(b)), _VIEW_BYTES):
        middle, end = start + _HASH_BYTES, start + _VIEW_BYTES
        differing = int.from_bytes(a[start:middle]) ^ int.from_bytes(b[start:middle])
        if differing.bit_count() <= _MAX_HASH_DISTANCE:
            # Aligning has a direction, and sorting makes the answer the same either way round.
            thumbnails = map(_thumbnail, sorted([a[middle:end], b[middle:end]]))
            if _worst_difference(*thumbnails) < _MAX_LOCAL_DIFFERENCE:
                return True
    return False


def _view(picture: Image.Image) -> bytes:
    thumbnail = picture.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
    waves = np.cos(np.pi / _SIDE * np.outer(np.arange(8), np.arange(_SIDE) + 0.5))
    spectrum = (waves @ np.asarray(thumbnail) @ waves.T).round()
    return np.packbits(spectrum > np.median(spectrum)).tobytes() + thumbnail.tobytes()


def _thumbnail(pixels: bytes) -> NDArray[np.float32]:
    return np.frombuffer(pixels, np.uint8).reshape(_SIDE, _SIDE).astype(np.float32)


def _worst_difference(a: NDArray[np.float32], b: NDArray[np.float32]) -> float:
    """The mean difference in shade over the word-sized spot where it is greatest."""
    import cv2

    warp = np.eye(2, 3, dtype=np.float32)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-4)
    try:
        _, warp = cv2.findTransformECC(a, b, warp, cv2.MOTION_AFFINE, stop, None, 5)
    except cv2.error:  # Raised when the two have nothing in common to align by.
        return np.inf
    corners = np.array([[0, _SIDE, 0, _SIDE], [0, 0, _SIDE, _SIDE], [1, 1, 1, 1]])
    if abs(warp @ corners - corners[:2]).max() > _MAX_TRIM * _SIDE:
        return np.inf
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(b, warp, a.shape, flags=flags, borderValue=np.nan)
    # What only one of the two shows is NaN, and counts as equal.
    apart = np.nan_to_num(cv2.GaussianBlur((a - aligned)[2:-2, 2:-2], (5, 5), 0.9))
    return float(cv2.blur(abs(apart), (8, 4)).max())
