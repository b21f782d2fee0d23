import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.tooling.drawing import captioned, compressed, page
from tests.tooling.library.helpers import add, write_rows
from tooling.library import Library, likeness, parts
from tooling.vision import figures
from tooling.vision.boxes import Box
from tooling.vision.figures import Figure, find_figures

CAST = {
    "fox": ("darkorange", "white", 3),
    "wolf": ("slategray", "white", 3),
    "frog": ("forestgreen", "yellow", 20),
    "pig": ("hotpink", "mistyrose", 4),
}


def animal(name, *, turned=False):
    """The same face on every body, so that only colours and ears tell them apart."""
    fur, muzzle, corners = CAST[name]
    drawing = Image.new("RGBA", (240, 240))
    pen = ImageDraw.Draw(drawing)
    turn = 30 * turned
    for x in (70, 170 - turn):
        ear = (x, 55 - turn // 3, 42)
        pen.regular_polygon(ear, corners, turn, fill=fur, outline="black", width=3)
    if not turned:
        pen.rounded_rectangle((75, 160, 165, 238), 25, fur, "black", 3)
    pen.ellipse((35, 45, 205, 195 + turn), fur, "black", 3)
    pen.ellipse((85 + turn, 120 + turn, 155 + 2 * turn, 180 + turn // 2), muzzle, "black", 2)
    for x in (88 + turn, 152 + turn // 2):
        pen.ellipse((x - 11, 92, x + 11, 116 - turn // 2), "black")
    pen.ellipse((110 + 2 * turn, 135 + turn, 130 + 2 * turn, 150 + turn), "black")
    return drawing


def on(ground, drawing, corner, size=(480, 480)):
    picture = Image.new("RGB", size, ground)
    picture.paste(drawing, corner, drawing)
    return picture


def saturation_as_patches(pictures):
    """Patches that the probe reads as a figure wherever the picture is strongly coloured."""
    weights = figures.foreground_probe()
    small = np.stack([one.convert("HSV").resize((16, 16)) for one in pictures])[..., 1]
    odds = np.where(small > 110, 4, -6) - weights[-1]
    return (odds[..., None] * weights[:-1] / (weights[:-1] ** 2).sum()).astype(np.float32)


def test_a_figure_is_cut_out_along_its_outline():
    drawing = animal("fox")
    (found,) = find_figures(on("lavender", drawing, (200, 100)), [], saturation_as_patches)

    expected = np.add(drawing.getbbox(), (200, 100) * 2)
    assert abs(found.box - expected).max() < 8
    assert found.picture.getpixel((0, found.picture.height - 1))[3] == 0


@pytest.mark.parametrize("size", [(1, 1), (900, 2), (300, 300)])
def test_a_picture_without_a_figure_is_its_own(size):
    (found,) = find_figures(Image.new("RGB", size, "white"), [], saturation_as_patches)

    assert found.box == Box(0, 0, *size)


def test_figures_that_touch_are_parted_by_their_panels():
    halves = [(Image.new("RGB", (200, 200), c), (x, 0)) for c, x in (("red", 0), ("blue", 200))]
    panels = [Box(0, 0, 200, 200), Box(200, 0, 400, 200)]
    found = find_figures(page((400, 200), halves), panels, saturation_as_patches)

    assert set(panels) <= {figure.box for figure in found}


def test_colour_decides_where_the_looks_are_all_the_same():
    def seen(name, **pose):
        figure = Figure(Box(0, 0, 240, 240), animal(name, **pose))
        return likeness.appearance(figure, np.ones(8, np.float32))

    known = [seen(name) for name in CAST]
    for place, name in enumerate(CAST):
        assert likeness.compare(seen(name, turned=True), known)[0].argmax() == place
    assert np.isfinite(likeness.compare(known[0], known[:1])[0]).all()


def test_parts_agree_only_in_the_same_colours_and_the_candidate_may_have_more():
    def striped(top, bottom):
        square = Image.new("RGBA", (20, 20), bottom)
        square.paste(top, (0, 0, 20, 10))
        return parts.parts_of(square, np.eye(4, dtype=np.float32).reshape(2, 2, 4))

    head, whole = striped("red", (0, 0, 0, 0)), striped("red", "blue")
    swapped = parts.agreement(whole, striped("blue", "red"))

    assert parts.agreement(head, whole) == pytest.approx((1, 1))
    assert parts.agreement(whole, head) == pytest.approx((0.5, 0.5))
    assert swapped.shape == pytest.approx(1) and swapped.shape_and_colour < 0.1


def test_a_lead_over_another_kind_of_picture_is_no_evidence():
    best = parts.Contender(30, 0.85, parts.Agreement(0.7, 0.55))
    rival = parts.Contender(20, 0.8, parts.Agreement(0.6, 0.4))

    assert parts.is_confident(best, [rival])
    assert not parts.is_confident(best, [rival._replace(cosine=0.5)])
    assert not parts.is_confident(best, [])
    assert parts.is_confident(best._replace(agreement=parts.Agreement(0.9, 0.8)), [])


@pytest.mark.models
def test_the_real_models_know_a_character_in_another_pose_under_a_caption(tmp_path):
    for name in CAST:
        on("white", animal(name), (0, 0), (240, 240)).save(tmp_path / f"{name}.png")
    table = write_rows(tmp_path / "cast.jsonl", *({"image": f"{n}.png", "entity": n} for n in CAST))
    small = animal("wolf", turned=True).resize((150, 150))
    meme = compressed(captioned(on("orange", small, (280, 200)), "ME ON A MONDAY", size=44), 80)
    with Library(tmp_path / "library", create=True) as library:
        add(library, table)
        hits = library.search_picture(meme, similar=True)
        words = page((480, 200), [], words=[("Nobody is in this one", (20, 80))])

        assert hits[0].entity == "wolf" and {hit.match for hit in hits} == {"similar"}
        assert [hit.entity for hit in hits if hit.confident] == ["wolf"]
        assert Box(*hits[0].box).shared(Box(280, 200, 430, 350)) > 0.8 * Box(*hits[0].box).area
        assert library.search_picture(words, similar=True) == []

        library.remove([hits[0].id])
        leads = library.search_picture(meme, similar=True)
        assert leads and not any(hit.confident for hit in leads)
