"""The marks by which guides know the examples that they were learned from."""

import io
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from guides.format import Guides, load_guides
from memeagent.evaluation.seen import Marks
from tooling.vision.pictures import load_picture
from tracebuilder.traces import Task

ROOT = Path(__file__).parents[3]
MEMES = sorted((ROOT / "examples" / "memes").glob("*.png"))


def resized_jpeg(path):
    picture, buffer = load_picture(path), io.BytesIO()
    picture.resize((picture.width * 2 // 3, picture.height * 2 // 3)).save(buffer, "JPEG")
    return Image.open(buffer)


def question(text):
    return Task(id="a", content=[{"type": "text", "text": text}])


@pytest.mark.parametrize("path", MEMES, ids=lambda path: path.stem)
def test_a_copy_is_known_and_another_meme_on_its_template_is_not(path):
    marks = Marks.of_pictures([load_picture(path)])

    assert marks.has_picture(partial(resized_jpeg, path))
    assert [one for one in MEMES if marks.has_picture(partial(load_picture, one))] == [path]


def test_stored_marks_keep_their_meaning():
    picture = "9ff954d923bc1df4b7643a156a16daf46109c7759efdd27ebbcb335d03f5dbb3"
    stored = {"pictures": [picture], "questions": ["13fb"]}
    marks = Marks.of_guides(Guides(about={"learned_from": stored}))

    assert marks.has_picture(partial(load_picture, ROOT / "examples/memes/trolley.png"))
    assert marks.has_question(question("Is it paid?"))


def test_trying_every_account_number_does_not_single_out_the_one_that_was_asked_about():
    marks = Marks.of_questions([question("Is account 123456 open?")])

    fitting = [n for n in range(200_000) if marks.has_question(question(f"Is account {n} open?"))]

    assert 123456 in fitting and 1 < len(fitting) < 20


@pytest.mark.parametrize("stored", [None, "abc", {"pictures": "abc"}, {"pictures": [1, "", "xyz"]}])
def test_marks_that_were_damaged_by_hand_mark_nothing(stored):
    assert Marks.of_guides(Guides(about={"learned_from": stored})) == Marks()


def test_released_guides_have_no_marks():
    assert Marks.of_guides(load_guides(ROOT / "tests/formats/62681c6/guides")) == Marks()
