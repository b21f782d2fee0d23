import runpy
from pathlib import Path

import pytest
from PIL import Image, ImageChops, ImageStat

from memeagent.datasets import read_dataset
from tooling.tables import read_table

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_every_example_meme_has_a_reference():
    memes, problems = read_dataset(EXAMPLES / "memes" / "memes.jsonl")

    assert not problems
    assert {meme.image for meme in memes} == set((EXAMPLES / "memes").glob("*.png"))


def test_every_library_picture_has_a_library_entry():
    rows = read_table(EXAMPLES / "library" / "entries.jsonl", known=["id"])
    named = {row.fields["image"] for row in rows if "image" in row.fields}

    assert named == {path.name for path in (EXAMPLES / "library").glob("*.png")}


@pytest.mark.slow
def test_the_committed_pictures_are_what_the_script_draws(tmp_path):
    runpy.run_path(str(EXAMPLES / "draw.py"))["draw_all"](tmp_path)

    for path in [*EXAMPLES.glob("memes/*.png"), *EXAMPLES.glob("library/*.png")]:
        with Image.open(path) as kept, Image.open(tmp_path / path.relative_to(EXAMPLES)) as drawn:
            assert kept.size == drawn.size, path.name
            # Letters are rasterised a little differently from one platform to the next.
            difference = ImageChops.difference(kept.convert("L"), drawn.convert("L"))
            assert ImageStat.Stat(difference).mean[0] < 5, path.name
