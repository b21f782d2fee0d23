"""Which version of an epoch's candidate goes to the gate."""

import pytest

from guides.format import from_files
from guides.optimizers.trials import Trials


def tried(*batches):
    trials = Trials()
    for number, (rule, points) in enumerate(batches, 2):
        trials.add(from_files({"shared.md": f"- {rule}"}), number, points)
    return trials


@pytest.mark.parametrize(
    ("batches", "chosen"),
    [
        ([("Ask.", [15, 15, 0, 0]), ("Look.", [15, 5, 0, 0])], 3),
        ([("Ask.", [15, 15, 0, 0]), ("Look.", [5, 5, 0, 0])], 2),
        ([("Ask.", [15, 15, 0, 0]), ("Look.", [15, 5, 0, 0]), ("Guess.", [0, 0, 0, 0])], 3),
        ([("Ask.", [5, 5]), ("Look.", [5, 5])], 3),
        ([("Ask.", [5, 5]), ("Look.", [None, None])], 2),
    ],
)
def test_the_latest_version_is_chosen_unless_an_earlier_did_clearly_better(batches, chosen):
    assert tried(*batches).choice().batch == chosen


def test_batches_under_the_same_guides_are_one_trial():
    (trial,) = tried(("Ask.", [15, None]), ("Ask.", [0, 0])).made

    assert (trial.batch, trial.mean) == (2, 5)


def test_there_is_no_choice_without_a_score():
    assert tried(("Ask.", [None])).choice() is None
