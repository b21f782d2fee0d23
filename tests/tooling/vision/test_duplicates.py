import json
from itertools import combinations

import pytest
from PIL import Image, ImageOps

from tests.tooling.drawing import captioned, compressed, page, scene
from tooling.vision.duplicates import fingerprint, same_picture
from tooling.vision.pictures import load_picture
from tracebuilder.runtime.errors import SetupError

TEMPLATE = scene(7, (480, 360))
MEME = captioned(TEMPLATE, "ONE DOES NOT SIMPLY", "SHIP ON FRIDAY")


def same(a, b):
    a, b = fingerprint(a), fingerprint(b)
    assert same_picture(a, b) == same_picture(b, a)
    return same_picture(a, b)


@pytest.mark.parametrize(
    "copy",
    [
        MEME,
        MEME.resize((240, 180)),
        MEME.resize((1440, 1080)),
        MEME.crop((6, 0, 480, 356)),
        ImageOps.expand(MEME, 30, "white"),
    ],
    ids=["compressed", "smaller", "larger", "trimmed", "framed"],
)
def test_a_copy_is_the_same_picture(copy):
    assert same(MEME, compressed(copy))


@pytest.mark.parametrize(
    "other",
    [
        TEMPLATE,
        captioned(TEMPLATE, "ONE DOES NOT SIMPLY", "SHIP ON MONDAY"),
        page((480, 400), [(MEME, (0, 40))], words=[("my boss:", (9, 9))]),
        scene(8, (480, 360)),
    ],
    ids=["blank template", "one word changed", "caption bar added", "unrelated"],
)
def test_another_meme_is_not(other):
    assert not same(MEME, other)


def test_plain_pictures_differ_by_shade():
    assert not same(Image.new("RGB", (1, 1), "white"), Image.new("RGB", (50, 50), "black"))


def test_a_newer_fingerprint_is_refused():
    with pytest.raises(SetupError, match="newer"):
        same_picture(fingerprint(MEME), b"\x02" + bytes(99))


def test_real_memes_match_their_copies_and_not_each_other(data):
    lines = (data / "templates/validation.jsonl").read_text(encoding="utf-8").splitlines()
    memes = [load_picture(data / "templates" / json.loads(line)["image"]) for line in lines]
    marks = [fingerprint(meme) for meme in memes]
    copies = [fingerprint(compressed(ImageOps.scale(meme, 0.7))) for meme in memes]
    assert all(map(same_picture, marks, copies))
    assert not any(same_picture(a, b) for a, b in combinations(marks, 2))
