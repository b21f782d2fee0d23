import pytest

from tooling.vision.boxes import Box
from tooling.vision.places import Side, places_of

ROW = [Box(0, 100, 100, 200), Box(100, 100, 200, 200)]


def line(left, right, top):
    return Box(left, top, right, top + 20)


@pytest.mark.parametrize(("top", "side"), [(40, Side.ABOVE), (210, Side.BELOW)])
def test_labels_of_panels_in_a_row_go_each_to_its_panel(top, side):
    labels = [line(left, left + 90, y) for y in (top, top + 25) for left in (5, 105)]
    assert places_of(labels, ROW) == [(1, side), (2, side)] * 2


@pytest.mark.parametrize(("top", "place"), [(40, (0, Side.ABOVE)), (210, (2, Side.BELOW))])
def test_a_caption_across_a_row_keeps_its_short_last_line(top, place):
    assert places_of([line(5, 190, top), line(5, 60, top + 25)], ROW) == [place] * 2


def test_words_beside_stacked_panels_go_to_the_one_at_their_height():
    stack = [Box(0, 50, 100, 150), Box(0, 150, 100, 250)]
    words = [line(5, 190, 10), line(110, 190, 90), line(110, 190, 190)]
    assert places_of(words, stack) == [(0, Side.ABOVE), (1, Side.BESIDE), (2, Side.BESIDE)]


def test_words_without_panels_share_one_place():
    assert len({*places_of([line(0, 40, 0), line(100, 140, 90)], [])}) == 1
