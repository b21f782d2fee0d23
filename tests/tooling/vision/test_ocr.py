import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageDraw, ImageFont, features

from tests.tooling.drawing import page
from tooling.vision import ocr, tesseract
from tooling.vision.boxes import Box
from tracebuilder.runtime.errors import SetupError

needs_engine = pytest.mark.skipif(not ocr.available(), reason="needs the 'local' extra")


def in_reading_order(pieces, panels):
    return "\n".join(text for _, text in ocr.text_by_place(pieces, panels))


@pytest.mark.slow
def test_lines_are_read_in_order_silently_and_from_any_thread(capfd):
    # Unmarked on purpose: the guard on sockets then proves that nothing is downloaded.
    first = page((300, 300), [], words=[("second line", (20, 150)), ("first line", (20, 40))])
    pictures = [first, page((300, 300), [], "black", [("other meme", (20, 90))])]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ocr.read_words, pictures)) == ["first line\nsecond line", "other meme"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@needs_engine
def test_a_picture_without_words_gives_none():
    assert ocr.read_words(Image.new("RGB", (1, 1))) == ""


@pytest.mark.slow
@needs_engine
def test_the_engine_is_imported_with_its_telemetry_off(tmp_path):
    # A fake takes its place, so that not even a failure here reports to anyone.
    fake = "import os, sys; sys.exit(f\"off: {os.environ.get('ORT_DISABLE_TELEMETRY')}\")"
    (tmp_path / "onnxruntime.py").write_text(fake)
    program = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from PIL import Image
from tooling.vision import ocr
ocr.read_words(Image.new("RGB", (9, 9)))
"""
    unset = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    ended = subprocess.run([sys.executable, "-c", program], env=unset, capture_output=True)

    assert ended.stderr.splitlines()[-1] == b"off: 1"


def test_pieces_at_one_height_are_one_line():
    pieces = [
        (Box(60, 0, 99, 20), "two"),
        (Box(0, 30, 40, 50), "three"),
        (Box(0, 3, 40, 23), "one"),
    ]
    assert in_reading_order(pieces, []) == "one two\nthree"


def test_panels_side_by_side_are_read_one_after_the_other():
    places = {"title": (0, 0), "a": (0, 60), "b": (0, 90), "c": (110, 60), "footer": (0, 160)}
    pieces = [(Box(x, y, x + 80, y + 20), text) for text, (x, y) in reversed(places.items())]
    panels = [Box(0, 50, 100, 150), Box(100, 50, 200, 150)]
    assert in_reading_order(pieces, panels).split("\n") == list(places)


def test_a_missing_engine_names_the_extra(monkeypatch):
    monkeypatch.setattr("tooling.hub.find_spec", lambda name: None)
    assert not ocr.available()
    with pytest.raises(SetupError, match=r"pip install .*\[local\]"):
        ocr.read_words(Image.new("RGB", (64, 64)))


def font(name):
    try:
        return ImageFont.truetype(name, 56)
    except OSError:
        pytest.skip(f"needs the font {name}")


def caption(text, name="DejaVuSans.ttf"):
    picture = Image.new("RGB", (800, 300), "white")
    ImageDraw.Draw(picture).text((30, 110), text, "black", font(name))
    return picture


@pytest.mark.slow
@needs_engine
def test_upright_columns_are_read_from_right_to_left():
    columns, picture = (
        ["今天不想上班", "只想在家睡觉", "再说吧"],
        Image.new("RGB", (500, 520), "white"),
    )
    for n, column in enumerate(columns):
        place = (380 - 130 * n, 40)
        ImageDraw.Draw(picture).text(place, "\n".join(column), "black", font("wqy-microhei.ttc"))

    assert ocr.read_words(picture).split() == columns


@pytest.mark.slow
@needs_engine
@pytest.mark.parametrize(
    ("pack", "text", "name"),
    [
        ("rus", "чайник уже остыл", "DejaVuSans.ttf"),
        ("rus", "КОГДА НЕТ ВРЕМЕНИ", "DejaVuSans-Bold.ttf"),
        ("kor", "오늘도 집에 가고 싶다", "wqy-microhei.ttc"),
        ("ara", "القهوة باردة اليوم", "DejaVuSans.ttf"),
    ],
)
def test_other_scripts_are_read_by_tesseract(pack, text, name):
    if pack not in tesseract.installed_packs() or not features.check("raqm"):
        pytest.skip(f"needs Tesseract with {pack}, and Pillow with Raqm")
    assert ocr.read_words(caption(text, name)).replace(" ", "") == text.replace(" ", "")


@pytest.mark.slow
@needs_engine
def test_words_that_nothing_can_read_are_mentioned_once(monkeypatch, caplog):
    monkeypatch.setattr(tesseract, "installed_packs", list)
    for _ in range(2):
        ocr.read_words(caption("чайник уже остыл"))
    assert caplog.text.count("install Tesseract") == 1
