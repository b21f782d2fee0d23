"""Telling a copy of a meme from another meme on the same template."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tooling.images import shrink
from tooling.panels import trim_margins

_VERSION = b"\x01"
_SIDE = 128
_HASH = slice(1, 9)
_MAX_HASH_DISTANCE = 16
_MAX_LOCAL_DIFFERENCE = 14


def fingerprint(picture: Image.Image) -> bytes:
    """A version byte, a 64-bit perceptual hash and a grey thumbnail: 16 kB in all."""
    grey = trim_margins(shrink(picture, 512)).convert("L")
    thumbnail = grey.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
    waves = np.cos(np.pi / _SIDE * np.outer(np.arange(8), np.arange(_SIDE) + 0.5))
    spectrum = waves @ np.asarray(thumbnail) @ waves.T
    return _VERSION + np.packbits(spectrum > np.median(spectrum)).tobytes() + thumbnail.tobytes()


def same_picture(a: bytes, b: bytes) -> bool:
    """Whether two fingerprints are of one meme, even re-encoded or resized."""
    if a == b:
        return True
    if (int.from_bytes(a[_HASH]) ^ int.from_bytes(b[_HASH])).bit_count() > _MAX_HASH_DISTANCE:
        return False
    apart = abs(_thumbnail(a) - _thumbnail(b)).reshape(16, 8, 16, 8).mean(axis=(1, 3))
    return bool(apart.max() < _MAX_LOCAL_DIFFERENCE)


def _thumbnail(mark: bytes) -> NDArray[np.float32]:
    return np.frombuffer(mark[_HASH.stop :], np.uint8).reshape(_SIDE, _SIDE).astype(np.float32)
