"""Choosing the few frames that stand for an animation or a video."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi"})
SHOWN = 4

# FFmpeg also opens playlists, which name other files and addresses. Only these reach it.
_CONTAINERS = re.compile(rb"(?s)....(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI ")
_HELD = 3
_MOST_COUNTED = 20_000
_UNWRITTEN = 1024
_CLOSING_SECONDS = 0.25
_CLOSING_FRAMES = 7
_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"sidx", b"styp")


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
    """Yield evenly spaced frames of a video, the last of them from just before its end.

    Raises:
        ValueError: The file is cut short.
    """
    import cv2

    if (stated := _stated_size(data)) > len(data):
        raise ValueError(f"it has only {len(data):,} of {stated:,} bytes")
    with TemporaryDirectory() as folder:
        (file := Path(folder, "video")).write_bytes(data)
        with _opened(file) as video:
            size = video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT)
            if size > max_pixels:
                raise Image.DecompressionBombError
            rate, frames = video.get(cv2.CAP_PROP_FPS), []
            for index in _spaced(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), rate):
                video.set(cv2.CAP_PROP_POS_FRAMES, index)
                frames.append(video.read()[1])
        # A browser's recording states no length, and a trimmed video states too many frames.
        if not frames or any(pixels is None for pixels in frames):
            if data.endswith(bytes(_UNWRITTEN)):  # A download reserves its room before it fills it.
                raise ValueError("its end is missing")
            frames = _by_counting(file, rate)
    for pixels in frames:
        yield Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def _spaced(count: int, rate: float) -> list[int]:
    """Return the indices of the frames to show. A video's very ends are often black."""
    first = count // (2 * SHOWN)
    last = count - 1 - min(int(rate * _CLOSING_SECONDS), _CLOSING_FRAMES, first)
    spaced = {first + round(step * (last - first) / (SHOWN - 1)) for step in range(SHOWN)}
    return sorted(spaced) if count > 0 else []


def _by_counting(file: Path, rate: float) -> list[Any]:
    """Return the frames to show, by decoding the whole video to count them and again to pick."""
    with _opened(file) as video:
        count = next((n for n in range(_MOST_COUNTED) if not video.grab()), None)
    if count is None:
        raise ValueError(f"it does not state its length, and has over {_MOST_COUNTED:,} frames")
    wanted = _spaced(count, rate)
    with _opened(file) as video:
        return [video.retrieve()[1] for n in range(count) if video.grab() and n in wanted]


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import cv2

    video = cv2.VideoCapture(str(file), cv2.CAP_FFMPEG)
    try:
        yield video
    finally:
        video.release()


def _stated_size(data: bytes) -> int:
    """Return how many bytes a video's container says that it has, or 0 if it does not say.

    A decoder reads a cut file as far as it goes, and reports nothing.
    """
    if data.startswith(b"RIFF"):
        size = int.from_bytes(data[4:8], "little")
        return 0 if size == 2**32 - 1 else size + 8
    if data.startswith(b"\x1a\x45\xdf\xa3"):  # Matroska and WebM: the size of the segment.
        at = data.find(b"\x18\x53\x80\x67") + 4
        width = 9 - int.from_bytes(data[at : at + 1]).bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(data[at : at + width]) & unknown
        return 0 if size == unknown else at + width + size
    at = 0
    while data[at + 4 : at + 8] in _BOXES:  # MP4 and QuickTime: one box after another.
        size = int.from_bytes(data[at : at + 4])
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if size < 8:  # The last box may run to the end of the file, wherever that is.
            break
        at += size
    return at
