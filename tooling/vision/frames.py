"""Choosing the few frames that stand for an animation or a video."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from PIL import Image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi"})
SHOWN = 4

# FFmpeg also opens playlists, which name other files and addresses. Only these reach it.
_CONTAINERS = re.compile(rb"(?s)....(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI ")
_HELD = 3
_MOST_COUNTED = 3000


def telling_frames(durations: Sequence[float]) -> list[int]:
    """Return the indices of the frames that stand for an animation, in order.

    Frames that are held much longer than the rest are chosen first, since they are meant to be
    read. Evenly spaced frames fill the remaining places.
    """
    usual, last = median(durations), len(durations) - 1
    held = [index for index, time in enumerate(durations) if time > _HELD * usual]
    held.sort(key=lambda index: -durations[index])
    even = [round(step * last / (SHOWN - 1)) for step in (SHOWN - 1, *range(SHOWN - 1))]
    return sorted([*dict.fromkeys([*held, *even])][:SHOWN])


def is_video(data: bytes) -> bool:
    return bool(_CONTAINERS.match(data))


def video_frames(data: bytes, max_pixels: int) -> Iterator[Image.Image]:
    """Yield the middle frame of each quarter of a video, since its ends are often black."""
    import cv2

    with TemporaryDirectory() as folder:
        (file := Path(folder, "video")).write_bytes(data)
        video = cv2.VideoCapture(str(file), cv2.CAP_FFMPEG)
        try:
            size = video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT)
            if size > max_pixels:
                raise Image.DecompressionBombError
            # A browser's recording does not state its length.
            if (count := video.get(cv2.CAP_PROP_FRAME_COUNT)) < 1:
                count = next((n for n in range(_MOST_COUNTED) if not video.grab()), _MOST_COUNTED)
            for index in sorted({int((part + 0.5) * count / SHOWN) for part in range(SHOWN)}):
                video.set(cv2.CAP_PROP_POS_FRAMES, index)
                found, pixels = video.read()
                if found:
                    yield Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
        finally:
            video.release()
