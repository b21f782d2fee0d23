import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tooling.vision.boxes import Box, BoxError, to_pixels

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))
scales = st.sampled_from(["thousandths", "pixels"])
corners = st.lists(st.integers(-200, 1200), min_size=4, max_size=4)


def outcome(numbers, size, scale):
    try:
        return to_pixels(numbers, size, scale)
    except BoxError:
        return None


def test_the_scale_is_given_and_never_guessed():
    assert to_pixels([500, 0, 1000, 500], (400, 200), "thousandths") == (200, 0, 400, 100)
    assert to_pixels([0, 0, 300, 200], (400, 200), "thousandths") == (0, 0, 120, 40)
    assert to_pixels([0, 0, 300, 200], (400, 200), "pixels") == (0, 0, 300, 200)


@given(corners | st.lists(st.floats(), max_size=6), sizes, scales)
def test_any_numbers_give_a_box_inside_the_picture_or_a_box_error(numbers, size, scale):
    box = outcome(numbers, size, scale)
    assert box is None or (
        0 <= box.left < box.right <= size[0] and 0 <= box.top < box.bottom <= size[1]
    )


@given(corners, sizes, scales)
def test_swapped_corners_give_the_same_box(numbers, size, scale):
    x1, y1, x2, y2 = numbers
    assert outcome([x2, y1, x1, y2], size, scale) == outcome(numbers, size, scale)
    assert outcome([x2, y2, x1, y1], size, scale) == outcome(numbers, size, scale)


@given(corners, sizes)
def test_a_box_survives_being_given_again_in_pixels(numbers, size):
    box = outcome(numbers, size, "thousandths")
    assume(box)
    assert to_pixels(box, size, "pixels") == box


@given(sizes, st.integers(0, 10**6))
def test_an_overhang_is_trimmed(size, over):
    assert to_pixels([-over, -over, 1000 + over, 1000 + over], size, "thousandths") == (0, 0, *size)


@given(st.tuples(st.integers(100, 5000), st.integers(100, 5000)), st.integers(20, 980))
def test_boxes_that_share_an_edge_tile_the_picture(size, middle):
    left = to_pixels([0, 0, middle, 1000], size, "thousandths")
    right = to_pixels([middle, 0, 1000, 1000], size, "thousandths")
    assert left.right == right.left
    assert left.area + right.area == Box(0, 0, *size).area


@pytest.mark.parametrize("numbers", [[5, 5, 5, 900], [1100, 0, 1200, 500]])
def test_an_empty_box_tells_the_model_the_range(numbers):
    with pytest.raises(BoxError, match="0 to 1000"):
        to_pixels(numbers, (400, 200), "thousandths")


@pytest.mark.parametrize("numbers", [[], [1, 2, 3], [0, 0, math.nan, 9], [0, 0, math.inf, 9]])
def test_malformed_boxes_tell_the_model_the_form(numbers):
    with pytest.raises(BoxError, match="four finite numbers"):
        to_pixels(numbers, (400, 200), "pixels")
