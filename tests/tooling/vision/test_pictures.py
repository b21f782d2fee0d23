import base64
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps
from pillow_heif import register_heif_opener

from tests.tooling.drawing import page, saved, scene
from tooling.vision import pictures
from tooling.vision.panels import find_panels
from tooling.vision.pictures import data_uri, encode, find_pictures, fit, load_picture
from tracebuilder.runtime.errors import SetupError

register_heif_opener()

PHOTO = scene(1, (96, 64))
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP", "TIFF"]
FILES = {format: saved(PHOTO, format) for format in FORMATS}


def difference(a, b):
    assert a.size == b.size
    return abs(np.asarray(a.convert("RGB"), int) - np.asarray(b.convert("RGB"), int)).mean()


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def sticker(*inks):
    picture = Image.new("RGBA", (200, 120), (0, 0, 0, 0))
    for row, ink in enumerate(inks):
        ImageDraw.Draw(picture).text((10, 50 * row), "NOPE", ink, ImageFont.load_default(48))
    return picture


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_loads_whatever_the_file_is_called(format, tmp_path):
    path = tmp_path / "梗图.txt"
    path.write_bytes(FILES[format])
    picture = load_picture(path)
    assert picture.mode == "RGB"
    assert difference(picture, PHOTO) < 10


@pytest.mark.parametrize(
    ("mode", "format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("1", "PNG"), ("P", "PNG"), ("LA", "PNG"), ("L", "JPEG")],
)
def test_each_colour_mode_keeps_its_look(mode, format):
    original = PHOTO.convert(mode)
    assert difference(load_picture(saved(original, format)), original) < 10


@pytest.mark.parametrize(("format", "order"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_sixteen_bit_greys_are_scaled_not_clipped(format, order):
    grey = PHOTO.convert("L")
    deep = Image.fromarray((np.asarray(grey).astype(np.uint16) * 257).astype(order))
    assert difference(load_picture(saved(deep, format)), grey) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_a_phone_picture_is_turned_upright_once(format):
    sideways = PHOTO.transpose(Image.Transpose.ROTATE_90)
    picture = load_picture(saved(sideways, format, exif=turned(6)))
    assert difference(picture, PHOTO) < 10
    assert difference(ImageOps.exif_transpose(picture), PHOTO) < 10


def test_the_second_picture_of_a_phone_jpeg_is_not_a_frame():
    data = saved(PHOTO, "MPO", save_all=True, append_images=[scene(2, PHOTO.size)])
    assert difference(load_picture(data), PHOTO) < 10


@pytest.mark.parametrize("inks", [["black"], ["white"], ["yellow"], ["black", "white"]])
@pytest.mark.parametrize("route", [lambda p: load_picture(saved(p)), fit])
def test_lettering_on_transparency_stays_legible(inks, route):
    original = sticker(*inks)
    shades = np.asarray(route(original).convert("L"), int)
    lettering = shades[np.asarray(original.getchannel("A")) == 255]
    assert abs(lettering - shades[-1, -1]).min() > 100


def test_a_transparent_palette_colour_is_flattened_too():
    picture = Image.new("P", (60, 60), 0)
    picture.putpalette([0, 0, 0, 1, 1, 1])
    picture.paste(1, (20, 20, 40, 40))
    flat = load_picture(saved(picture, "GIF", transparency=0))
    assert (flat.getpixel((0, 0)), flat.getpixel((30, 30))) == ((255, 255, 255), (1, 1, 1))


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG", "AVIF"])
def test_an_animation_becomes_panels_from_its_first_frame_to_its_last(format):
    frames = [scene(seed, (128, 96)) for seed in range(7)]
    sheet = load_picture(saved(frames[0], format, save_all=True, append_images=frames[1:]))
    shown = [sheet.crop(box).resize((128, 96)) for box in find_panels(sheet)]
    assert [np.argmin([difference(s, f) for f in frames]) for s in shown] == [0, 2, 4, 6]


def test_an_animation_too_long_to_decode_shows_its_beginning(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_ANIMATION_PIXELS", 2 * 96 * 64)
    frames = [scene(seed, PHOTO.size) for seed in range(5)]
    sheet = load_picture(saved(frames[0], save_all=True, append_images=frames[1:]))
    assert difference(sheet.crop((0, sheet.height - 64, 96, sheet.height)), frames[1]) == 0


def test_a_very_long_screenshot_is_folded_between_its_lines_and_loses_nothing():
    long = page(
        (400, 9000), [], words=[("a line of the thread", (9, y)) for y in range(9, 8970, 37)]
    )
    folded = load_picture(saved(long))
    ink = np.asarray(folded.convert("L")) < 100
    assert 0.5 < folded.width / folded.height < 2
    assert ink.sum() == (np.asarray(long.convert("L")) < 100).sum()
    assert not ink[0].any()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (FILES["JPEG"][:-900], "cut short"),
        (FILES["PNG"][:-900], "cut short"),
    ],
    ids=["empty", "page", "postscript", "jpeg", "png"],
)
def test_a_bad_file_is_named_with_its_cause(content, cause, tmp_path):
    (tmp_path / "meme.jpg").write_bytes(content)
    with pytest.raises(SetupError, match=rf"meme\.jpg .*{cause}"):
        load_picture(tmp_path / "meme.jpg")


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.png", "not exist"), (".", "folder"), ("x" * 999, "Check the path")]
)
def test_a_bad_path_is_explained(name, cause, tmp_path):
    with pytest.raises(SetupError, match=cause):
        load_picture(tmp_path / name)


def test_too_many_bytes_are_refused(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(pictures.MAX_BYTES + 1)
    with pytest.raises(SetupError, match="50 MB"):
        load_picture(tmp_path / "huge.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9000, 12000, 60000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    header = b"IHDR" + struct.pack(">II", side, side) + FILES["PNG"][24:29]
    data = FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]
    with pytest.raises(SetupError, match=r"upload .*80 million pixels"):
        load_picture(data, "upload")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS), st.integers(0, 400), st.binary(max_size=8), st.booleans())
def test_a_damaged_file_gives_a_picture_or_bad_input(format, place, junk, cut):
    data = FILES[format][:place] + junk + (b"" if cut else FILES[format][place + len(junk) :])
    try:
        assert load_picture(data, "upload").mode == "RGB"
    except SetupError as error:
        assert str(error).startswith("upload ")


@given(st.integers(1, 40), st.integers(1, 40), st.randoms(use_true_random=False))
def test_a_lossless_file_loads_pixel_for_pixel(width, height, rng):
    noise = np.random.default_rng(rng.getrandbits(32)).integers(
        0, 256, (height, width, 3), np.uint8
    )
    assert (np.asarray(load_picture(saved(Image.fromarray(noise)))) == noise).all()


@given(st.integers(1, 9000), st.integers(1, 200), st.booleans(), st.integers(32 * 32, 1024 * 1024))
@example(280, 18, False, 1024 * 1024)
@example(70_000, 1, True, 1024 * 1024)
def test_whatever_is_sent_is_a_jpeg_that_servers_accept(long, short, upright, budget):
    picture = Image.new("RGB", (short, long) if upright else (long, short), "red")
    sent = Image.open(io.BytesIO(encode(picture, max_pixels=budget)))
    assert sent.format == "JPEG"
    assert sent.size == fit(picture, budget).size
    assert sent.width * sent.height <= budget
    assert 32 <= min(sent.size) >= max(sent.size) / 100


def test_a_thin_caption_is_enlarged_in_proportion_and_an_ordinary_picture_left_alone():
    assert fit(Image.new("RGB", (280, 18))).size == (497, 32)
    assert fit(PHOTO).tobytes() == PHOTO.tobytes()


def test_what_is_sent_depends_on_the_pixels_alone():
    tagged = Image.open(io.BytesIO(saved(PHOTO, exif=turned(1))))
    tagged.info["comment"] = b"taken at home"
    kind, _, content = data_uri(tagged).partition(",")
    assert kind == "data:image/jpeg;base64"
    assert base64.b64decode(content) == encode(PHOTO)


def test_pictures_are_found_in_order_without_hidden_ones(tmp_path):
    folder = tmp_path / ".memes"
    for name in ["b.JPG", "a/c.heic", "a/notes.txt", "._b.JPG", ".cache/d.png", "e.png/f.gif"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    found = [path.relative_to(folder).as_posix() for path in find_pictures(folder)]
    assert found == ["a/c.heic", "b.JPG", "e.png/f.gif"]
