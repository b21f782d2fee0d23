from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from tests.tooling.drawing import captioned, compressed, page, scene
from tooling.vision.copies import find_copies
from tooling.vision.panels import find_panels

LIBRARY = {name: scene(seed) for seed, name in enumerate(["cat", "dog", "frog"])}
STRANGER = scene(50)


def search(picture, library=LIBRARY, cosine=0.4, **options):
    """Search with an embedder that cannot tell pictures apart, so that the overlay decides."""

    def nearest(pictures, k):
        return [[(id, cosine) for id in library][:k] for _ in pictures]

    return find_copies(picture, nearest=nearest, picture_of=library.__getitem__, **options)


def claims(matches):
    return [(match.id, match.region) for match in matches if match.claimed]


@pytest.mark.parametrize(
    "change",
    [
        lambda meme: meme,
        lambda meme: meme.resize((1600, 1200)),
        lambda meme: meme.resize((320, 320)),
        lambda meme: meme.crop((60, 0, 320, 240)),
        ImageOps.grayscale,
        ImageOps.mirror,
        lambda meme: Image.blend(meme, Image.new("RGB", meme.size, "red"), 0.5),
    ],
    ids=["as it is", "enlarged", "stretched", "cropped", "grey", "mirrored", "tinted"],
)
def test_a_captioned_template_is_claimed_and_comes_first(change):
    matches = search(compressed(change(captioned(LIBRARY["frog"], "IT IS", "WEDNESDAY"))))
    assert claims(matches) == [("frog", "whole picture")]
    assert [match.id for match in matches] == ["frog", "cat", "dog"]


def test_a_mirrored_first_choice_is_claimed():
    assert claims(search(ImageOps.mirror(LIBRARY["cat"]), cosine=0.7)) == [("cat", "whole picture")]


@pytest.mark.slow
def test_each_template_of_a_collage_is_placed_in_its_panel():
    placed = [(STRANGER, (0, 0)), (LIBRARY["frog"], (330, 0)), (LIBRARY["dog"], (660, 0))]
    strip = page((980, 240), placed).resize((1960, 480))
    matches = search(strip)
    assert sorted(claims(matches)) == [("dog", "panel 3"), ("frog", "panel 2")]
    frog = next(match for match in matches if match.id == "frog")
    assert abs(np.subtract(frog.box, find_panels(strip)[1])).max() < 12


def test_a_template_of_several_panels_names_them_all():
    pair = page((320, 490), [(LIBRARY["cat"], (0, 0)), (LIBRARY["dog"], (0, 250))])
    meme = page((320, 740), [(STRANGER, (0, 0)), (pair, (0, 250))])
    assert claims(search(meme, {"pair": pair})) == [("pair", "panels 2, 3")]


@pytest.mark.slow
def test_a_template_outside_any_panel_is_named_by_its_place():
    meme = scene(60, (800, 600))
    soft = Image.new("L", (320, 240))
    ImageDraw.Draw(soft).ellipse((0, 0, 320, 240), fill=255)
    meme.paste(LIBRARY["dog"], (480, 0), soft)
    assert claims(search(meme)) == [("dog", "top right")]


@pytest.mark.parametrize(
    "picture", [STRANGER, Image.new("RGB", (1, 1)), Image.new("RGB", (900, 2))]
)
def test_an_unknown_picture_is_ranked_but_not_claimed(picture):
    assert [match.claimed for match in search(picture, cosine=0.8, limit=2)] == [False, False]


def test_a_shared_caption_is_no_match():
    words = ("BOTTOM TEXT HERE", "made with a generator")
    library = {"cat": captioned(LIBRARY["cat"], *words)}
    assert claims(search(captioned(STRANGER, *words), library, cosine=0.7)) == []


def test_colour_ranks_variants_of_one_drawing():
    grey = LIBRARY["cat"].convert("L")
    library = {colour: ImageOps.colorize(grey, colour, "white") for colour in ("blue", "red")}
    assert [search(library[colour], library)[0].id for colour in library] == list(library)


def test_the_same_lines_in_other_colours_are_no_copy():
    grey = LIBRARY["cat"].convert("L")
    red, blue = (ImageOps.colorize(grey, colour, "white") for colour in ("red", "blue"))
    assert claims(search(red, {"blue": blue})) == []


def test_a_sure_cosine_claims_a_picture_too_smooth_to_align_only_with_its_colours():
    smooth = Image.radial_gradient("L")
    red, blue = (ImageOps.colorize(smooth, colour, "white") for colour in ("red", "blue"))
    assert claims(search(red, {"red": red}, cosine=0.9, sure=0.85)) == [("red", "whole picture")]
    assert claims(search(red, {"red": red}, cosine=0.9)) == []
    assert claims(search(blue, {"red": red}, cosine=0.9, sure=0.85)) == []


@pytest.mark.slow
def test_among_pictures_of_one_style_only_a_full_overlay_is_a_copy():
    crowd = LIBRARY | {f"other {seed}": scene(seed) for seed in range(10, 20)}
    part = STRANGER.copy()
    part.paste(LIBRARY["cat"].crop((90, 70, 230, 170)), (90, 70))
    assert claims(search(part, cosine=0.9, sure=0.85))[0][0] == "cat"
    assert claims(search(part, crowd, cosine=0.9, sure=0.85)) == []
    assert claims(search(LIBRARY["cat"], crowd, cosine=0.9)) == [("cat", "whole picture")]


def test_an_emptied_frame_suggests_a_template_but_cannot_claim_it():
    frame = page((700, 340), [], words=[("WHO WOULD WIN? PLACE YOUR BETS NOW", (120, 20))])
    meme = frame.copy()
    meme.paste(LIBRARY["cat"], (10, 90))
    meme.paste(LIBRARY["dog"], (370, 90))
    library = {"frame": frame, "blank": page((700, 340), [])}

    def nearest(pictures, k):
        return [[(id, 0.99) for id in library if np.mean(picture) > 240] for picture in pictures]

    matches = find_copies(meme, nearest=nearest, picture_of=library.get, sure=0.85)
    assert [(match.id, match.claimed) for match in matches] == [("frame", True), ("blank", False)]


def test_an_empty_library_gives_nothing():
    assert search(STRANGER, {}) == []


def test_threads_get_the_same_answer():
    meme = captioned(LIBRARY["dog"], "SUCH THREADS")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, [meme] * 4)) == [search(meme)] * 4
