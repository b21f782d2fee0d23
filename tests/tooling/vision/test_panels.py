from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from tests.tooling.drawing import captioned, compressed, page, scene
from tooling.vision.panels import find_layout, find_panels, trim_margins

SCENES = [scene(seed) for seed in range(4)]


def near(boxes, corners, size=(320, 240)):
    wanted = [(x, y, x + size[0], y + size[1]) for x, y in corners]
    return len(boxes) == len(wanted) and abs(np.subtract(boxes, wanted)).max() <= 8


@pytest.mark.parametrize(("gutter", "ground"), [(0, "white"), (3, "black"), (24, "white")])
def test_a_grid_is_read_row_by_row_with_or_without_gutters(gutter, ground):
    corners = [(x, y) for y in (0, 240 + gutter) for x in (0, 320 + gutter)]
    grid = page((640 + gutter, 480 + gutter), zip(SCENES, corners, strict=True), ground)
    assert near(find_panels(compressed(grid)), corners)


def test_a_comic_drawn_in_lines_is_cut_at_its_borders():
    corners = [(10, 10), (345, 10), (680, 10)]
    comic = page((1010, 260), [])
    draw = ImageDraw.Draw(comic)
    for x, y in corners:
        draw.rectangle((x, y, x + 320, y + 240), outline="black", width=3)
        draw.ellipse((x + 90, y + 40, x + 230, y + 200), outline="black", width=3)
    assert near(find_panels(comic), corners)


def test_a_caption_bar_is_left_out():
    meme = page((320, 330), [(SCENES[0], (0, 90))], words=[("Nobody:", (9, 9)), ("Me:", (9, 45))])
    assert near(find_panels(meme), [(0, 90)])


@pytest.mark.parametrize("ground", ["white", "#15202b"])
def test_a_screenshot_gives_its_picture(ground):
    words = [("9:41", (9, 4)), ("look at this one", (60, 150)), ("12 likes    Share", (60, 470))]
    screen = page((400, 860), [(SCENES[0], (60, 200))], ground, words)
    assert near(find_panels(compressed(screen)), [(60, 200)])


@pytest.mark.parametrize(
    "picture",
    [
        captioned(SCENES[0], "ONE DOES NOT", "SIMPLY SPLIT"),
        ImageOps.expand(SCENES[0], 2, "black"),
        Image.new("RGB", (300, 300), "white"),
        page((300, 200), [], words=[("only some words here", (9, y)) for y in (20, 60, 100)]),
    ],
)
def test_a_single_panel_gives_none(picture):
    assert find_panels(picture) == []


def test_neighbouring_panels_are_also_offered_together():
    corners = [(0, 0), (330, 0)]
    screen = page((650, 700), zip(SCENES, corners, strict=False))
    assert near(find_layout(screen).groups, [(0, 0)], (650, 240))


def test_nested_margins_are_trimmed():
    framed = ImageOps.expand(ImageOps.expand(SCENES[0], 9, "black"), 20, "white")
    assert trim_margins(framed).tobytes() == SCENES[0].tobytes()


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.lists(st.tuples(st.integers(-200, 600), st.integers(-200, 600)), max_size=4),
)
def test_panels_lie_inside_the_picture_and_apart(size, corners):
    panels = find_panels(page(size, zip(SCENES, corners, strict=False)))
    for box in panels:
        assert 0 <= box.left < box.right <= size[0] and 0 <= box.top < box.bottom <= size[1]
    for a, b in combinations(panels, 2):
        assert a.right <= b.left or b.right <= a.left or a.bottom <= b.top or b.bottom <= a.top
