"""Decoding the pictures that people have, and encoding them as model servers accept them."""

import base64
import io
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps, UnidentifiedImageError

from tooling.diskset import DiskSet
from tooling.vision.frames import VIDEO_SUFFIXES, is_video, telling_frames, video_frames
from tooling.vision.sheets import contact_sheet, fold
from tracebuilder.runtime.errors import SetupError

MAX_BYTES = 50_000_000
MAX_PIXELS = 80_000_000
MAX_ANIMATION_PIXELS = 300_000_000
"""How much of an animation is read. Reaching a frame means decoding every one before it."""
STILL_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".apng"}
    | {".tif", ".tiff", ".webp"}
)
PICTURE_SUFFIXES = STILL_SUFFIXES | VIDEO_SUFFIXES

# Pillow opens many more, and some of those (EPS) run another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP", "TIFF")
# The further frames of the other formats are previews, depth maps or pages.
_ANIMATED = ("PNG", "WEBP", "GIF", "AVIF")
_MIN_SIDE = 32
_MAX_ASPECT = 100
_BUDGET = 1024 * 1024
_ENOUGH_SIDE = 1280
_LARGE_PIXELS = 12_000_000
# One thread decodes them all, so that it alone ever holds a large picture whole.
_LARGE_DECODER = ThreadPoolExecutor(1, "large pictures")


def load_picture(
    source: Path | bytes,
    name: str | None = None,
    tell: Callable[[str], None] = lambda notice: None,
    enough: int | None = None,
) -> Image.Image:
    """Decode a picture by its content into upright, opaque RGB without metadata.

    An animation becomes a sheet of its frames, and a very tall picture is folded into columns.
    Both happen here, so that models, boxes and panel numbers all refer to the same pixels.
    `tell` hears of either, in a sentence, which a sheet also keeps as `info["notice"]`. A picture
    with at least four times the area of a square of side `enough` is reduced as it is decoded.
    Colour profiles are not applied.

    Raises:
        SetupError: The source is missing, too large, damaged or not a picture.
    """
    name = name or ("The picture" if isinstance(source, bytes) else str(source))
    data = source if isinstance(source, bytes) else read_file_bytes(source, name)
    if not data:
        raise SetupError(f"{name} is empty. Download or export it again.")
    if len(data) > MAX_BYTES:
        raise SetupError(
            f"{name} is over the limit of {MAX_BYTES // 10**6} MB. Save a smaller copy."
        )
    _register_heif()
    try:
        picture = fold(sheet := contact_sheet(frames := _decode(data, enough)))
    except Image.DecompressionBombError:
        raise SetupError(
            f"{name} is over the limit of {MAX_PIXELS // 10**6} million pixels. "
            "Save a smaller copy."
        ) from None
    except UnidentifiedImageError:
        raise SetupError(
            f"{name} is not a picture that can be read. "
            "Give a JPEG, PNG, WebP, GIF, AVIF, HEIC, BMP or TIFF file, or an MP4 or WebM video."
        ) from None
    except Exception as error:  # The decoders' errors share no base class.
        raise SetupError(
            f"{name} is damaged or cut short ({str(error).strip()}). Download or export it again."
        ) from error
    picture.info = {}
    if len(frames) > 1:
        seen = f"It is an animation, so it is read as a sheet of {len(frames)} of its frames."
        picture.info["notice"] = seen
        tell(seen)
    elif picture.size != sheet.size:
        tell("It is very tall, so it is read in columns, from left to right.")
    return picture


def fit(picture: Image.Image, max_pixels: int = _BUDGET) -> Image.Image:
    """Return the picture at the size at which `encode` sends it.

    It then has at most `max_pixels`, no side under 32, and no side over 100 times the other.

    Only a sliver is padded, to the right or below. Anything else keeps its proportions.
    """
    picture = _opaque(picture)
    max_pixels = max(max_pixels, _MIN_SIDE**2)
    short, long = sorted(picture.size)
    longest = min(max_pixels // _MIN_SIDE, math.isqrt(max_pixels // _MAX_ASPECT) * _MAX_ASPECT)
    growth = max(1.0, min(_MIN_SIDE / short, _MIN_SIDE * _MAX_ASPECT / long))
    scale = min(growth, math.sqrt(max_pixels / (short * long)), longest / long)
    # The small addend keeps 31.999... from becoming 31.
    width, height = (max(1, int(side * scale + 1e-6)) for side in picture.size)
    if (width, height) != picture.size:
        picture = picture.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=1.5)
    least = max(_MIN_SIDE, math.ceil(max(width, height) / _MAX_ASPECT))
    if min(width, height) >= least:
        return picture
    padded = Image.new("RGB", (max(width, least), max(height, least)), "gray")
    padded.paste(picture)
    return padded


def encode(picture: Image.Image, *, max_pixels: int = _BUDGET) -> bytes:
    """Return the picture as a JPEG that any server takes. The same pixels give the same bytes."""
    bare = fit(picture, max_pixels).copy()
    bare.info = {}
    buffer = io.BytesIO()
    # Colour subsampling smears small red lettering.
    bare.save(buffer, "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()


def data_uri(picture: Image.Image, *, max_pixels: int = _BUDGET) -> str:
    encoded = base64.b64encode(encode(picture, max_pixels=max_pixels))
    return f"data:image/jpeg;base64,{encoded.decode('ascii')}"


def enlarge(picture: Image.Image, factor: float) -> Image.Image:
    """Return the picture scaled up bicubically, by OpenCV, which is much faster than Pillow."""
    import cv2

    size = round(picture.width * factor), round(picture.height * factor)
    pixels = np.asarray(_opaque(picture))
    return Image.fromarray(cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC))


def shrink(picture: Image.Image, long_side: int) -> Image.Image:
    """The picture with neither side over `long_side`. A smaller one is returned as it is."""
    scale = long_side / max(picture.size)
    if scale >= 1:
        return picture
    width, height = (max(1, round(side * scale)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def reduce(picture: Image.Image) -> tuple[Image.Image, int]:
    """Return a large picture divided by a whole number, which is quick, and that number.

    What is left has all the detail that searching and finding panels can use.
    """
    factor = max(1, max(picture.size) // _ENOUGH_SIDE)
    return (_opaque(picture).reduce(factor) if factor > 1 else picture), factor


def find_pictures(folder: Path) -> Iterator[Path]:
    """The files with a picture's suffix in and below `folder`, sorted, without hidden ones."""
    with closing(DiskSet(_picture_names(folder))) as names:
        for name in names:
            yield Path(folder, *name.split("\0"))


def _picture_names(folder: Path) -> Iterator[str]:
    """Yield each picture's relative path with NUL between its parts, so that it sorts by part."""
    waiting = [""]
    while waiting:
        above = waiting.pop()
        with suppress(OSError), os.scandir(Path(folder, *above.split("\0"))) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{above}{entry.name}\0")
                elif Path(entry.name).suffix.lower() in PICTURE_SUFFIXES:
                    yield above + entry.name


def read_file_bytes(path: Path, name: str) -> bytes:
    if os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises on a name that is too long)
        raise SetupError(f"{name} is a folder. Give a picture file.")
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise SetupError(f"{name} does not exist. Check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(f"{name} cannot be read ({cause}). Check the path and access.") from None


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _decode(data: bytes, enough: int | None) -> list[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        if not is_video(data):
            raise
        if not (frames := _distinct(video_frames(data, MAX_PIXELS))):
            raise ValueError("no frame of the video can be decoded") from None
        return frames
    with closing(opened):
        if opened.width * opened.height > _LARGE_PIXELS:
            return _LARGE_DECODER.submit(_frames, opened, data, enough).result()
        return _frames(opened, data, enough)


def _frames(opened: Image.Image, data: bytes, enough: int | None) -> list[Image.Image]:
    """The one frame of a still, or a few different frames of an animation."""
    first = _current_frame(opened, enough)
    count = getattr(opened, "n_frames", 1) if opened.format in _ANIMATED else 1
    count = min(count, MAX_ANIMATION_PIXELS // (opened.width * opened.height))
    if count < 2:
        return [first]

    # A second reader, because an animated PNG cannot be rewound from its middle.
    with Image.open(io.BytesIO(data), formats=_FORMATS) as timed:
        durations = [_at(timed, index).info.get("duration") or 0 for index in range(count)]
    frames = _distinct(_current_frame(_at(opened, n), enough) for n in telling_frames(durations))
    return frames if len(frames) > 1 else [first]


def _at(animation: Image.Image, index: int) -> Image.Image:
    animation.seek(index)
    animation.load()
    return animation


def _distinct(frames: Iterable[Image.Image]) -> list[Image.Image]:
    small = (shrink(frame, 1024) for frame in frames)
    return list({frame.tobytes(): frame for frame in small}.values())


def _current_frame(opened: Image.Image, enough: int | None) -> Image.Image:
    def factor() -> int:
        return max(1, math.isqrt(opened.width * opened.height) // enough) if enough else 1

    if opened.width * opened.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if factor() > 1:  # Only JPEG can be decoded at a smaller size.
        opened.draft(None, (-(-opened.width // factor()), -(-opened.height // factor())))
    opened.load()
    frame = opened.reduce(factor()) if factor() > 1 and opened.mode in ("RGB", "RGBA") else opened
    try:
        upright = ImageOps.exif_transpose(frame)
    except Exception:  # Broken metadata is no reason to refuse sound pixels.
        upright = frame.copy()
    return _opaque(upright)


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit(picture)
    if not picture.has_transparency_data:
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    picture = picture.convert("RGBA")
    shade = _background(picture)
    flat = Image.new("RGB", picture.size, (shade, shade, shade))
    flat.paste(picture, mask=picture)
    return flat


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Scale deep greys down. Pillow's own conversion clips them to white."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32), posinf=0, neginf=0)
    white = 65535 if picture.mode.startswith("I;16") else float(values.max()) or 1
    grey = Image.fromarray((values / white * 255).clip(0, 255).round().astype(np.uint8))
    if (clear := picture.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear).convert("L"))
    return grey


def _background(picture: Image.Image) -> int:
    """Return the shade to put behind a transparent picture.

    It is white, black or grey: whichever hides least of the outline of what is drawn.
    """
    small = shrink(picture, 1024)
    alpha = small.getchannel("A")
    on_outline = np.asarray(alpha.filter(ImageFilter.MinFilter(3))) < 250
    weights = np.asarray(alpha)[on_outline].astype(np.float64)
    shades = np.asarray(small.convert("L"))[on_outline].astype(np.int16)
    hidden = {shade: weights[abs(shades - shade) < 64].sum() for shade in (255, 0, 128)}
    tolerated = min(hidden.values()) + 0.02 * weights.sum()
    return next(shade for shade, amount in hidden.items() if amount <= tolerated)
