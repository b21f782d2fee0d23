from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.tooling.drawing import page
from tooling.vision import ocr
from tooling.vision.boxes import Box
from tracebuilder.runtime.errors import SetupError

needs_engine = pytest.mark.skipif(not ocr.available(), reason="needs the 'local' extra")


@needs_engine
def in_reading_order(pieces, panels):
    return "\n".join(text for _, text in ocr._by_place(pieces, panels))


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
