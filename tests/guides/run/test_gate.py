from statistics import fmean

import pytest

from benchmarks.gate import decisions
from guides.run.gate import decide


def totals(values):
    return {str(number): value for number, value in enumerate(values)}


@pytest.mark.slow
def test_luck_rarely_passes_and_a_real_gain_nearly_always_does():
    useless, modest, large = (decisions(worth, trials=1000) for worth in (0.0, 0.5, 1.5))

    assert fmean(d.keep for d in useless) <= 0.12
    assert fmean(d.keep for d in modest) >= 0.68
    assert fmean(d.keep for d in large) >= 0.99 and fmean(d.passes for d in large) < 1.3


@pytest.mark.parametrize(
    ("after", "passes", "outcome"),
    [
        ([12, 3], 1, (False, True, False)),
        ([12, 3], 4, (False, False, False)),
        ([9, 8], 1, (True, False, False)),
        ([6, 5], 1, (False, False, True)),
        ([7, 7], 1, (False, False, False)),
    ],
    ids=["close", "close to the end", "a clear win", "a clear loss", "no difference at all"],
)
def test_only_a_close_result_asks_for_another_pass(after, passes, outcome):
    decision = decide(totals([7] * 20), totals(after * 10), passes=passes)

    assert (decision.keep, decision.close, decision.harmful) == outcome


def test_pairing_sees_a_small_steady_gain_among_examples_of_very_different_difficulty():
    before = [number % 15 for number in range(30)]

    assert decide(totals(before), totals(value + 0.3 for value in before)).keep


def test_a_higher_mean_within_the_noise_is_not_kept():
    decision = decide(totals([7] * 20), totals([12, 3] * 10))

    assert (decision.gain, decision.keep, decision.tested) == (0.5, False, True)


def test_below_twenty_examples_the_higher_mean_wins_and_is_called_untested():
    decision = decide(totals([7] * 18), totals([12, 3] * 9))

    assert (decision.keep, decision.tested) == (True, False)
    assert "untested" in decision.reason


@pytest.mark.parametrize("count", [3, 40])
def test_a_tie_keeps_the_old_guides(count):
    assert not decide(totals([7] * count), totals([7] * count)).keep


def test_an_unscored_example_is_left_out_on_both_sides():
    decision = decide(totals([15, 5, 5, 5, None]), totals([None, 6, 6, 6, 0]))

    assert (decision.pairs, decision.gain, decision.keep) == (3, 1, True)


def test_guides_that_leave_many_examples_unscored_do_not_win_on_the_rest():
    assert not decide(totals([5] * 4), totals([15, 15, None, None])).keep
